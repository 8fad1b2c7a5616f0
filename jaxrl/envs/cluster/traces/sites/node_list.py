"""A table with a row for each node, or for each group of like nodes."""

import re
from collections.abc import Mapping
from pathlib import Path

from jaxrl.envs.cluster.traces.formats import amounts
from jaxrl.envs.cluster.traces.formats.cells import BadCell
from jaxrl.envs.cluster.traces.formats.columns import Column
from jaxrl.envs.cluster.traces.formats.details import titled
from jaxrl.envs.cluster.traces.sites.conf_lines import STYLE
from jaxrl.envs.cluster.traces.sites.site import Node, Partition, Site, host_list, require_few
from jaxrl.errors import UsageError, blaming
from jaxrl.tables import delimited
from jaxrl.tables.text import quoted

_NAMES = {
    "name": "name node nodename nodelist hostname hostnames host id",
    "count": "count nodes numnodes",
    "cpus": "cpus cpu cores processors ncpus numcpus",
    "memory": "memory mem realmemory",
    "gpus": "gpus gpu gres ngpus numgpus",
    "gpu_type": "gputype gpumodel model",
    "partitions": "partition partitions queue",
}


def find_header(head: list[str]) -> delimited.Header | None:
    def merit(titles: list[str]) -> tuple[int, bool]:
        return len(found := _columns(titles)), "cpus" in found

    return delimited.find_header(head, STYLE, merit)


def site_of(path: Path, header: delimited.Header) -> tuple[Site, list[str]]:
    """With the titles of the columns that were not read.

    As in the output of `sinfo -N`, a node may have a row for each of its partitions.
    """
    columns = _columns(header.titles)
    if "cpus" not in columns:
        shown = ", ".join(map(quoted, header.titles[:12]))
        raise UsageError(f"No column gives the nodes' cpus. The columns are {shown}.")
    nodes, partitions = dict[str, Node](), dict[str, Partition]()
    for number, row in delimited.rows(path, STYLE, header):
        cells = {role: row[column.position].strip() for role, column in columns.items()}
        with blaming(f"line {number}"):
            named = re.findall(r"[^\s,;|]+", cells.get("partitions", "").lower())
            own = frozenset(name.rstrip("*") for name in named)
            partitions |= {x: Partition() for x in sorted(own - partitions.keys())}
            partitions |= {x[:-1]: Partition(is_default=True) for x in named if x.endswith("*")}
            for name in _names(cells, columns, len(nodes)):
                node = _node(name, cells, columns)
                known = nodes.get(name, node)
                if known[:-1] != node[:-1]:
                    raise UsageError(f"The node {name} is described twice, and not alike.")
                nodes[name] = node._replace(partitions=known.partitions | own)
            require_few(len(nodes))
    read = {column.position for column in columns.values()}
    unread = [x.strip() for at, x in enumerate(header.titles) if x.strip() and at not in read]
    return Site(list(nodes.values()), partitions), unread


def _columns(titles: list[str]) -> dict[str, Column]:
    return {role: column for role, names in _NAMES.items() if (column := titled(titles, names))}


def _names(cells: Mapping[str, str], columns: Mapping[str, Column], before: int) -> list[str]:
    names = host_list(cells.get("name", ""))
    count = _whole("count", cells, columns) if cells.get("count") else max(len(names), 1)
    require_few(before + count)
    if len(names) > 1 and count != len(names):
        raise UsageError(f"{quoted(cells['name'])} are {len(names)} nodes, not {count}.")
    if count == len(names):
        return names
    return [f"{names[0]}-{n + 1}" if names else f"node-{before + n + 1}" for n in range(count)]


def _node(name: str, cells: Mapping[str, str], columns: Mapping[str, Column]) -> Node:
    role = "memory"
    try:
        unit = columns[role].unit if role in columns else None
        memory = int(amounts.memory(cells.get(role, ""), unit or 1.0)[0])
        gpus = amounts.gpus(cells.get(role := "gpus", ""))
    except BadCell as error:
        raise UsageError(f"{columns[role].title} {quoted(cells[role])} {error}") from None
    types = (cells["gpu_type"].lower(),) if cells.get("gpu_type") else gpus.types
    return Node(name, _whole("cpus", cells, columns), memory or None, gpus.number, types)


def _whole(role: str, cells: Mapping[str, str], columns: Mapping[str, Column]) -> int:
    if not (match := re.fullmatch(r"(\d{1,12})([.,]0)?", cells[role])):
        raise UsageError(f"{columns[role].title} {quoted(cells[role])} is not a whole number.")
    return int(match[1])
