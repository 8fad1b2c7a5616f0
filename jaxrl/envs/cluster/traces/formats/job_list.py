"""Job lists with named columns, from a spreadsheet, Slurm's `sacct` or Batsim."""

import array
import collections
import dataclasses
import functools
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl.envs.cluster.traces.formats import columns
from jaxrl.envs.cluster.traces.formats.cells import UNKNOWN, BadCell, Cells
from jaxrl.envs.cluster.traces.formats.columns import Column
from jaxrl.envs.cluster.traces.formats.details import DetailReader
from jaxrl.envs.cluster.traces.formats.jobs import JOB_LOG, SAME_JOB, Jobs
from jaxrl.errors import UsageError
from jaxrl.tables import delimited
from jaxrl.tables.text import UNDECODED, line_error, quoted

# What a row's state says of it. An interrupted run has ended, but its job goes on in another row.
_ENDED, _INTERRUPTED, _UNFINISHED, _REJECTED, _REVOKED = range(5)
_STATES = {
    **dict.fromkeys(["pending", "running", "suspended", "queued"], _UNFINISHED),
    **dict.fromkeys(["requeued", "resizing", "preempted", "node_fail"], _INTERRUPTED),
    "rejected": _REJECTED,
    "revoked": _REVOKED,
}
_CAUSES = {_UNFINISHED: "no end yet", _REJECTED: "state REJECTED", _REVOKED: "state REVOKED"}
_STEP = re.compile(r"(\d+(?:[_+]\d+)?)\.(\S*)")
_STEP_NAMES = ("batch", "extern", "interactive")
# The years 2000 to 2100 as a spreadsheet stores them, in days since 1900.
_SPREADSHEET_DAYS = (36526, 73051)

Parser = Callable[[str, Column], float]


class _Rows(NamedTuple):
    ids: list[str]  # empty if the file has none
    states: np.ndarray
    identities: np.ndarray  # a hash of the cells in which two records of one run agree
    values: dict[str, np.ndarray]  # by role
    doubts: list[str]


def read(path: Path, header: delimited.Header) -> Jobs:
    chosen = columns.choose(header.titles, header.line)
    slurm_size = _name(chosen, "size") in ("ncpus", "alloccpus")
    if header.from_sacct and "id" not in chosen and slurm_size:
        raise line_error(
            header.line,
            "Without JobID, jobs cannot be told from their steps. "
            f"Export with: {columns.SACCT_COMMAND}",
        )
    from_slurm = slurm_size or _name(chosen, "requested") == "reqcpus"
    lines = delimited.rows(path, JOB_LOG, header)
    cells = Cells(grouping_dots=header.separator in ";|\t", from_sacct=header.from_sacct)
    further = DetailReader(header.titles, chosen.get("start"), dataclasses.replace(cells))
    rows = _parse(lines, chosen, _parsers(cells, chosen), from_slurm, further)
    values, count = rows.values, len(rows.states)
    if "run" not in values:  # Slurm's Elapsed also leaves out the time suspended
        ran = values["end"] - values["start"] - np.maximum(values.get("suspended", 0), 0)
        values["run"] = np.where(values["start"] < 0, UNKNOWN, ran)
    # Strings of their own lengths, so that one long id does not widen them all.
    ids = np.array(rows.ids, np.dtypes.StringDType()) if rows.ids else np.arange(1, count + 1)
    known = set(rows.ids)
    kept = ~_steps(rows.ids, known) if known else np.ones(count, bool)
    ids_recur = len(known) < len(rows.ids)
    faults = {SAME_JOB: _repeats(ids, rows)} if ids_recur else {}
    faults |= {cause: rows.states == state for state, cause in _CAUSES.items()}
    dropped = {}
    for cause, unusable in faults.items():
        if number := int(np.sum(kept & unusable)):
            dropped[cause] = number
        kept &= ~unusable
    ended = kept & (rows.states == _ENDED)
    doubts = rows.doubts + (_namesakes(ids[ended], values["submit"][ended]) if ids_recur else [])
    size = np.max([values[role] for role in ("size", "requested") if role in values], axis=0)
    details = {name: column[kept] for name, column in further.details(size).items()}
    if further.cells.clock not in (None, cells.clock) and details.pop("start", None) is not None:
        further.unread["start"] = f"It has {further.cells.clock}, but submit has {cells.clock}."
    values = {role: column[kept] for role, column in values.items()}
    submit = values["submit"]
    _refuse_spreadsheet_days(submit, chosen["submit"])
    _refuse_compact_dates(submit, chosen["submit"])
    return Jobs(
        ids=ids[kept],
        # A hold, a dependency or --begin keeps a job out of the queue until it is eligible.
        submit=np.maximum(submit, values.get("eligible", submit)),
        run=values["run"],
        size=size[kept],
        estimate=values.get("estimate"),
        dropped=dropped,
        doubts=doubts,
        details=details,
        unread=further.unread,
        epoch=None if cells.clock == "numbers" else 0,
    )


def _name(chosen: Mapping[str, Column], role: str) -> str | None:
    return chosen[role].name if role in chosen else None


def _parsers(cells: Cells, chosen: Mapping[str, Column]) -> dict[str, Parser]:
    parsers: dict[str, Parser] = {"submit": cells.moment, "estimate": cells.duration}
    parsers |= {"size": cells.count, "requested": cells.count, "eligible": cells.moment}
    # A stated run time comes first: end - start is an hour out when the clocks change.
    if "run" in chosen:
        parsers["run"] = cells.duration
    else:
        parsers |= {"start": cells.moment, "end": cells.moment, "suspended": cells.duration}
    return {role: parser for role, parser in parsers.items() if role in chosen}


def _parse(
    rows: Iterable[delimited.Row],
    chosen: Mapping[str, Column],
    parsers: Mapping[str, Parser],
    from_slurm: bool,
    further: DetailReader,
) -> _Rows:
    ids, states, identities = [], array.array("b"), array.array("q")
    values = {role: array.array("d") for role in parsers}
    plan = [(chosen[role], parser, values[role].append) for role, parser in parsers.items()]
    id_column, state_column, end = map(chosen.get, ("id", "state", "end"))
    # Slurm tells runs apart by these. Elsewhere any cell might, such as a task's number.
    roles = ("id", "cluster", "submit", "start", "size", "requested")
    identity = operator.itemgetter(*(chosen[role].position for role in roles if role in chosen))
    doubts: list[str] = []
    for number, cells in rows:
        state = _state(cells[state_column.position]) if state_column else _ENDED
        # sacct gives a running job the time that it has had so far.
        has_no_end = end is not None and cells[end.position].strip().lower() == "unknown"
        states.append(_UNFINISHED if has_no_end else state)
        if id_column:
            ids.append(_id(cells[id_column.position].strip(), number))
            by_roles = from_slurm and state != _INTERRUPTED
            identities.append(hash(identity(cells) if by_roles else tuple(cells)))
        further.add(number, cells)
        for column, parser, append in plan:
            text = cells[column.position].strip()
            try:
                append(parser(text, column))
            except BadCell as error:
                cause = "is cut short. Export with sacct -P." if text.endswith("+") else error
                fault = line_error(number, f"{column.title} {quoted(text)} {cause}")
                # Release 0.1.0 passed over this column, and its runs must still open.
                if column is not chosen.get("eligible"):
                    raise fault from None
                append(UNKNOWN)
                doubts = doubts or [f"{fault} Every such job waits from its submit time."]
    numbers = {role: np.array(column) for role, column in values.items()}
    return _Rows(ids, np.array(states), np.array(identities), numbers, doubts)


@functools.lru_cache(256)
def _state(cell: str) -> int:
    word = cell.strip().lower().partition(" ")[0]  # as in "CANCELLED by 12"
    if word.endswith("+") and len(word) > 1:  # cut short to its column's width
        word = next((name for name in _STATES if name.startswith(word[:-1])), word)
    return _STATES.get(word, _ENDED)


def _id(text: str, number: int) -> str:
    if text.endswith("+") and re.fullmatch(r"[\d_+]+", text):
        raise line_error(
            number,
            f"The id {quoted(text)} is cut short, so it may be a job or a step. "
            "Export with sacct -P.",
        )
    if UNDECODED.search(text):
        raise line_error(number, f"The id {quoted(text)} is not UTF-8. Save the file as CSV UTF-8.")
    return text


def _steps(ids: Sequence[str], known: set[str]) -> np.ndarray:
    """Which rows are Slurm's job steps. Without a job 12, other schedulers' 12.0 is a job."""
    matches = map(_STEP.fullmatch, ids)
    return np.array([bool(m and (m[1] in known or m[2] in _STEP_NAMES)) for m in matches], bool)


def _repeats(ids: np.ndarray, rows: _Rows) -> np.ndarray:
    """Rows that overlapping exports repeat. Of each set, the one that saw the most of it stays."""
    order = np.lexsort((-rows.values["run"], rows.states, rows.identities))
    alike = rows.identities[order[1:]] == rows.identities[order[:-1]]
    earlier, later = order[:-1][alike], order[1:][alike]
    repeats = np.zeros(len(ids), bool)
    repeats[later] = (ids[later] == ids[earlier]) & (ids[later] != "")
    return repeats


def _namesakes(ids: np.ndarray, submit: np.ndarray) -> list[str]:
    """A warning if rows that differ may still be one job, as with `sacct --truncate`."""
    counts = collections.Counter(zip(ids.tolist(), submit.tolist(), strict=True))
    names = [name for (name, _), count in counts.items() if name and count > 1]
    if not names:
        return []
    return [
        f"{len(names)} ids, such as {quoted(names[0])}, have rows with one submit time that differ "
        "elsewhere. Each row is replayed as a job, so remove any that repeat another."
    ]


def _refuse_spreadsheet_days(submit: np.ndarray, column: Column) -> None:
    known, (low, high) = submit[submit >= 0], _SPREADSHEET_DAYS
    if column.unit is None and np.any(known % 1) and np.all((low <= known) & (known < high)):
        raise UsageError(
            f"{column.title} has values such as {known[0]}, which may be seconds or a "
            f"spreadsheet's dates. Name the column {column.name}_seconds or {column.name}_days."
        )


def _refuse_compact_dates(submit: np.ndarray, column: Column) -> None:
    known = submit[submit >= 0]
    year, month, day = known // 10_000, known // 100 % 100, known % 100
    dates = (abs(year - 2025) <= 50) & np.isin(month, range(1, 13)) & np.isin(day, range(1, 32))
    if column.unit is None and known.size and dates.all():
        raise UsageError(
            f"{column.title} has values such as {known[0]:.0f}, which may be seconds or dates. "
            f"Write dates as 2024-03-01, or name the column {column.name}_seconds."
        )
