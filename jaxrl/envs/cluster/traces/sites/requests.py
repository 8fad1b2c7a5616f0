"""What each job asks of a site's nodes, as arrays."""

import collections
from collections.abc import Collection, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Struct
from jaxrl.envs.cluster.nodes import CPU, GPU, MEMORY
from jaxrl.envs.cluster.traces.sites.site import MOST_ON_A_NODE, Node, Site
from jaxrl.envs.cluster.traces.trace import Trace, coded
from jaxrl.errors import UsageError

RESOURCES = ("nodes", "gpus", "gpu_type", "memory", "partition")
_MOST_SHAPES_BY_NODES = 2**31


class Request(NamedTuple):
    """One job, or a column per field. It runs as `parts` equal parts, each on a node of its own."""

    cpus: Array  # for one part, as the next two are
    memory: Array  # MiB
    gpus: Array
    parts: Array
    spreads: Array  # 1 if the parts are single processors, which may share nodes
    group: Array  # its row of `Layout.allowed`
    partition: Array
    user: Array
    billing: Array  # what a second of it adds to its user's usage


class Layout(Struct):
    """Attributes:
    requests: `[jobs, 9]` each job's `Request`.
    capacity: `[resources, nodes]` CPUs, memory and GPUs, less the last ones if no job needs them.
    allowed: `[groups, nodes]` where jobs may run, going by their partitions and types of GPU.
    members: `[partitions, nodes]`.
    tiers: `[partitions]` jobs in a higher one go first, whatever their priority.
    partitions: their names.
    most_cpus: of any node.
    overlap: the most partitions that share a node.
    spreads: whether any job does.
    """

    requests: Array
    capacity: Array
    allowed: Array
    members: Array
    tiers: Array
    partitions: tuple[str, ...]
    users: int
    most_cpus: int
    overlap: int
    spreads: bool

    def request(self, position: Array) -> Request:
        return Request(*jnp.asarray(self.requests).at[position].get(mode="clip").T)

    def need(self, request: Request) -> Array:
        """`[resources, ...]` of one part."""
        return jnp.stack(request[: len(self.capacity)])


def pooled(trace: Trace) -> Layout:
    """All the processors as one node."""
    return on_nodes(trace, Site([Node("", trace.processors, None, 0)]), RESOURCES)[0]


def unusable(trace: Trace, site: Site | None) -> list[str]:
    """The resources that the log has, and the site gives no way to use."""
    details = trace.details
    nodes = site.nodes if site else []
    stated = {
        "nodes": site is not None,
        "gpus": site is not None,
        "gpu_type": any(node.gpu_types for node in nodes),
        "memory": any(node.memory for node in nodes),
        "partition": site is not None and bool(site.partitions),
    }

    def tells(name: str) -> bool:
        if name in ("partition", "gpu_type"):
            return len(coded(details[name])[0]) > 1
        return bool(np.any(details[name] > 0))

    known = [
        name for name in RESOURCES if name in trace.unread or (name in details and tells(name))
    ]
    return [name for name in known if not stated[name]]


def on_nodes(trace: Trace, site: Site, ignored: Collection[str]) -> tuple[Layout, dict[int, str]]:
    """With the reason for each job that could never start, by its position."""
    details = {name: x for name, x in trace.details.items() if name not in ignored}
    if not any(node.memory for node in site.nodes):
        details.pop("memory", None)
    amounts = [(node.cpus, node.memory or MOST_ON_A_NODE, node.gpus) for node in site.nodes]
    capacity, zeros = np.array(amounts).T, np.zeros(len(trace))
    members, names = _members(site)
    group, groups = _groups(site, details, len(trace))
    allowed, partition = zip(*_places(site, members, names, groups), strict=True)
    totals = (np.maximum(details.get(name, zeros), 0) for name in ("memory", "gpus", "nodes"))
    asked = np.ceil([trace.size, *totals, group]).clip(0, 2**40).astype(np.int64).T
    if len(site.nodes) == 1 and set(RESOURCES) <= set(ignored):  # spares a long log the sorting
        shapes = np.stack([trace.size, zeros, zeros, zeros + 1, zeros], 1)
    else:
        shapes = _shapes(asked, capacity, np.array(allowed))
    misfits = {
        int(job): _why(asked[job], groups[group[job]], site)
        for job in np.flatnonzero(shapes[:, 3] == 0)
    }
    users, user = coded(trace.details.get("user", zeros))
    billing = trace.details.get("billing", zeros)
    billing = np.where(billing > 0, billing, trace.size).clip(0, 2**30)
    table = np.c_[shapes, group, np.array(partition)[group], user, billing].astype(np.int32)
    resources = max(row for row in (CPU, MEMORY, GPU) if row == CPU or table[:, row].any()) + 1
    tiers = [site.partitions[name].tier if name in site.partitions else 1 for name in names]
    arrays = (
        capacity[:resources].astype(np.int32),
        np.array(allowed),
        members,
        np.array(tiers, np.int32),
    )
    overlap = int(members[np.unique(partition)].sum(0).max())
    counts = len(users), int(capacity[CPU].max()), max(overlap, 1), bool(table[:, 4].any())
    return Layout(table, *arrays, tuple(names), *counts), misfits  # type: ignore[arg-type]


def _members(site: Site) -> tuple[np.ndarray, list[str]]:
    """Jobs that name no partition go to the default one, or else to one of all the nodes."""
    has_default = any(partition.is_default for partition in site.partitions.values())
    names = [*site.partitions, *([] if has_default else [""])]
    rows = [[not name or name in node.partitions for node in site.nodes] for name in names]
    return np.array(rows), names


def _groups(
    site: Site, details: dict[str, np.ndarray], jobs: int
) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Each job's group, and each group's partitions and types of GPU as the log has them."""
    matters = {"partition": site.partitions, "gpu_type": any(x.gpu_types for x in site.nodes)}
    (partitions, first), (types, second) = (
        coded(details[name]) if name in details and used else ([""], np.zeros(jobs, int))
        for name, used in matters.items()
    )
    pairs, group = np.unique(first * len(types) + second, return_inverse=True)
    return group, [(partitions[x // len(types)].lower(), types[x % len(types)]) for x in pairs]


def _places(
    site: Site, members: np.ndarray, names: list[str], groups: list[tuple[str, str]]
) -> Iterator[tuple[np.ndarray, int]]:
    """Each group's nodes, and its partition. Of several, the first gives its priority."""
    default = ["", *(name for name, own in site.partitions.items() if own.is_default)][-1]
    for listed, types in groups:
        wanted = _partitions(listed) or [default]
        rows = [names.index(name) for name in wanted if name in names]
        kinds = set(types.lower().split("|")) - {""}
        has_type = [not kinds or not kinds.isdisjoint(x.gpu_types or kinds) for x in site.nodes]
        yield np.logical_and(members[rows].any(0), has_type), rows[0] if rows else 0


def _partitions(listed: str) -> list[str]:
    return [name for part in listed.split(",") if (name := part.strip().rstrip("*"))]


def _shapes(asked: np.ndarray, capacity: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """`[jobs, 5]` the first fields of each `Request`, with 0 parts for a job that fits nowhere."""
    distinct, job = np.unique(asked, axis=0, return_inverse=True)
    kinds, kind = np.unique(capacity.T, axis=0, return_inverse=True)
    if len(distinct) * len(kinds) > _MOST_SHAPES_BY_NODES:
        raise UsageError("There are too many kinds of job and of node. Round their memory.")
    counts = np.array([np.bincount(kind.ravel(), row, len(kinds)) for row in allowed], np.int64)
    shapes = np.zeros((len(distinct), 5), np.int64)
    for shape in _candidates(distinct, int(capacity.shape[1])):
        rows = np.flatnonzero((shapes[:, 3] == 0) & (shape[:, 3] > 0))
        room = np.zeros(len(rows), np.int64)
        for own, count in zip(kinds, counts.T, strict=True):
            need = shape[rows, :3]
            times = np.where(need > 0, own // np.maximum(need, 1), MOST_ON_A_NODE).min(1)
            room += np.where(shape[rows, 4], times, times > 0) * count[distinct[rows, 4]]
        fitting = rows[room >= shape[rows, 3]]
        shapes[fitting] = shape[fitting]
        if shapes[:, 3].all():
            break
    return shapes[job.ravel()]


def _candidates(asked: np.ndarray, most_nodes: int) -> Iterator[np.ndarray]:
    """Ways to split the jobs, best first. A way that does not suit a job has 0 parts."""
    cpus, _, gpus, nodes, _ = asked.T

    def split(parts: np.ndarray, suits: np.ndarray, spreads: int = 0) -> np.ndarray:
        need = -(-asked[:, :3] // np.maximum(parts, 1)[:, None])
        return np.c_[need, parts * suits, np.full(len(asked), spreads)]

    yield split(nodes, (gpus > 0) | (cpus % np.maximum(nodes, 1) == 0))
    yield split(cpus, (gpus == 0) & (nodes != 1), spreads=1)
    unstated = (gpus > 0) & (nodes == 0)
    for parts in range(1, min(most_nodes, np.max(gpus * unstated)) + 1):
        yield split(np.full(len(asked), parts), unstated & (parts <= gpus))


def _why(asked: np.ndarray, group: tuple[str, str], site: Site) -> str:
    listed, types = group
    if _partitions(listed) and site.partitions.keys().isdisjoint(_partitions(listed)):
        known = ", ".join(site.partitions)
        return f"is in the unknown partition {listed!r} (the cluster has {known})"
    cpus, memory, gpus, nodes, _ = asked
    amounts = {"CPUs": cpus, "MiB": memory, f"{types} GPUs".strip(): gpus, "nodes": nodes}
    wanted = ", ".join(f"{amount:,} {name}" for name, amount in amounts.items() if amount)
    where = f" of {listed}" if listed else ""
    return f"fits no {'nodes' if nodes > 1 else 'node'}{where}: it asks for {wanted}"


def misfit_report(trace: Trace, misfits: dict[int, str]) -> tuple[str, dict[str, int]]:
    """A sentence that names the first job of each cause, and how many jobs each cause has."""
    causes = {
        job: "an unknown partition" if why.startswith("is in") else "no node that fits"
        for job, why in misfits.items()
    }
    firsts = sorted({cause: job for job, cause in reversed(causes.items())}.values())
    named = " ".join(f"Job {trace.ids[job]} {misfits[job]}." for job in firsts)
    return named, dict(collections.Counter(causes.values()))
