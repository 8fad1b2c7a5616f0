"""The optional columns of a job list: users, partitions, nodes, GPUs, memory and starts.

A replay on a pool of processors needs none of them, so one that cannot be read is only noted.
"""

import array
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrl.envs.cluster.traces.formats import amounts
from jaxrl.envs.cluster.traces.formats.cells import NO_VALUE, BadCell, Cells
from jaxrl.envs.cluster.traces.formats.columns import Column
from jaxrl.tables.text import quoted

# As in `columns.NAMES`. A column of TRES comes before these, for what it lists.
_NAMES = {
    "user": "user username userid uid owner",
    "partition": "partition partitionname queue queuename",
    "nodes": "nnodes allocnodes nodes numnodes nodecount reqnodes",
    "gpus": "gpus gpu ngpus numgpus numgpu gpunum gpucount allocgres reqgres gres",
    "gpu_type": "gputype gpumodel",
    "memory": "reqmem memory mem requestedmemory",
    "tres": "alloctres tres reqtres",
    "requested_tres": "reqtres",
}
_MEMORY_UNIT = re.compile(r"(\w+?)([kmgt])i?b")


def titled(titles: Sequence[str], names: str) -> Column | None:
    """The first of the columns with these names. That of memory may give a unit, such as GB."""
    found: dict[str, Column] = {}
    for position, title in enumerate(titles):
        name, unit = re.sub(r"[^a-z0-9]", "", title.lower()), None
        if "mem" in name and (match := _MEMORY_UNIT.fullmatch(name)):
            name, unit = match[1], amounts.MEBIBYTES[match[2]]
        found.setdefault(name, Column(position, title.strip(), name, unit))
    return next((found[name] for name in names.split() if name in found), None)


class DetailReader:
    """Is given each row. A distinct cell is parsed once, since logs repeat a few requests."""

    def __init__(self, titles: Sequence[str], start: Column | None, cells: Cells) -> None:
        found = {role: titled(titles, names) for role, names in _NAMES.items()}
        self.columns = {role: column for role, column in found.items() if column}
        self.codes = {role: array.array("i") for role in self.columns}
        self.distinct: dict[str, dict[str, tuple[int, int]]] = {role: {} for role in self.columns}
        self.start, self.starts, self.cells = start, array.array("d"), cells
        self.unread: dict[str, str] = {}

    def add(self, line: int, row: Sequence[str]) -> None:
        for role, column in self.columns.items():
            known = self.distinct[role]
            self.codes[role].append(known.setdefault(row[column.position], (len(known), line))[0])
        if self.start:
            text = row[self.start.position].strip()
            try:
                self.starts.append(self.cells.moment(text, self.start))
            except BadCell as error:
                self._note("start", self.start, line, text, error)
                self.start = None

    def details(self, size: np.ndarray) -> dict[str, np.ndarray]:
        """`Trace.details`, for every row."""
        found = {"start": np.array(self.starts)} if self.start else {}
        for name in ("user", "partition"):
            found |= self._first(name, {name: lambda x: "" if x.lower() in NO_VALUE else x})
        count = functools.partial(self.cells.count, column=Column(0, "", "", None))
        found |= self._first("nodes", {"nodes": count, "tres": _entry("node", count)})
        found |= self._first("billing", {"tres": _entry("billing", count)})
        found |= self._first("gpus", dict.fromkeys(["tres", "gpus"], _number_of_gpus))
        # An allocation names a type even where the job would have taken any.
        asked = "requested_tres" if "requested_tres" in self.columns else "tres"
        found |= self._first("gpu_type", {"gpu_type": _name, asked: _type, "gpus": _type})
        found |= self._first("others", {"tres": lambda x: ",".join(amounts.gpus(x).others)})
        column = self.columns.get("memory")
        stated = functools.partial(amounts.memory, unit=(column and column.unit) or 1.0)
        parsers: dict[str, Any] = {"tres": _entry("mem", amounts.memory), "memory": stated}
        scales = {"": 1, "c": size, "n": np.maximum(found.get("nodes", 1), 1)}
        for per, scale in scales.items():
            own = {role: _if_per(per, parse) for role, parse in parsers.items()}
            if part := self._first("memory", own):
                known = found.get("memory", 0)
                found["memory"] = np.where(known, known, part["memory"] * scale)
        return {name: x for name, x in found.items() if name not in self.unread}

    def _first(self, name: str, parsers: dict[str, Callable[[str], Any]]) -> dict[str, np.ndarray]:
        """The detail, from the first of these columns that gives it in each row."""
        found = None
        for role in (role for role in reversed(parsers) if role in self.columns):
            values = []
            for text, (_, line) in self.distinct[role].items():
                try:
                    values.append(parsers[role](text.strip()))
                except BadCell as error:
                    self._note(name, self.columns[role], line, text.strip(), error)
                    return {}
            is_text = bool(values) and isinstance(values[0], str)
            own = np.array(values, np.dtypes.StringDType() if is_text else float)
            own = own[np.array(self.codes[role], int)]
            is_given = own != "" if is_text else own > 0
            found = own if found is None else np.where(is_given, own, found)
        return {} if found is None else {name: found}

    def _note(self, name: str, column: Column, line: int, text: str, error: BadCell) -> None:
        self.unread.setdefault(name, f"line {line}: {column.title} {quoted(text)} {error}")


def _entry(name: str, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def parsed(text: str) -> Any:
        if text.endswith("+"):
            raise BadCell("is cut short. Export with sacct -P.")
        return parse(amounts.tres(text, name))

    return parsed


def _if_per(per: str, parse: Callable[[str], tuple[float, str]]) -> Callable[[str], float]:
    return lambda text: amount if (found := parse(text))[1] == per and (amount := found[0]) else 0


def _number_of_gpus(text: str) -> int:
    return amounts.gpus(text).number


def _type(text: str) -> str:
    return "|".join(amounts.gpus(text).types)


def _name(text: str) -> str:
    return "" if text.lower() in NO_VALUE else text.lower()
