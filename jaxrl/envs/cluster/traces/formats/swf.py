"""The Standard Workload Format: `;` comments, then a job on each line, in 18 numbers."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from jaxrl.envs.cluster.traces.formats.jobs import SAME_JOB, Jobs
from jaxrl.tables.text import line_error, quoted

FIELDS = (
    "id",
    "submit time",
    "wait",
    "run time",
    "processors allocated",
    "CPU time",
    "memory used",
    "processors requested",
    "time requested",
    "memory requested",
    "status",
    "user",
    "group",
    "program",
    "queue",
    "partition",
    "preceding job",
    "think time",
)
_USED = [0, 1, 3, 4, 7, 8, 10, 2, 6, 9, 11, 15]
_CONTINUED, _LAST_PARTS = 2, (3, 4)  # the statuses of partial executions
# Integers parse five times as fast, and the fields that are only checked nearly always hold them.
_LAYOUTS = [
    [(name, float if at in decimal else np.int64) for at, name in enumerate(FIELDS)]
    for decimal in ([*_USED[:6], FIELDS.index("CPU time")], range(len(FIELDS)))
]
# The sizes of partitions may follow the total, in parentheses.
_CLUSTER = re.compile(
    r"[ \t]*;[ \t]*(MaxProcs|MaxNodes)[ \t]*:[ \t]*([^\s(]*(?:[ \t]+\d+\b)*)", re.IGNORECASE
)
_EPOCH = re.compile(r"^[ \t]*;[ \t]*UnixStartTime[ \t]*:[ \t]*(\d{1,10})\b", re.I | re.M)
_NOT_A_JOB = re.compile(r"[\s,]*(;|$)")


def is_job(line: str) -> bool:
    fields = _fields(line)[: len(FIELDS)]
    return len(fields) == len(FIELDS) and all(map(_is_number, fields))


def read(blocks: Iterable[tuple[int, str]]) -> Jobs:
    tables, stated = [np.empty((0, len(_USED)))], dict[str, list[int]]()
    first_job: list[str] = []
    epoch = None
    for first, text in blocks:
        lines = text.split("\n")
        if first == 1:
            titles = _count_titles(lines)
            first, lines = first + titles, lines[titles:]
        if ";" in text:
            epoch = epoch or _EPOCH.search(text)
            for name, value in _cluster(lines, first):
                stated.setdefault(name, []).append(value)
        first_job = first_job or next((_fields(x) for x in lines if not _NOT_A_JOB.match(x)), [])
        tables.append(_table(lines, first, first_job[len(FIELDS) :])[:, _USED])
    records = np.concatenate(tables)
    whole, doubts = _whole_jobs(records)
    ids, submit, run, allocated, requested, estimate, _, *further = whole.T
    if np.all((ids % 1 == 0) & (np.abs(ids) < 2**53)):
        ids = ids.astype(np.int64)
    size, nodes = np.maximum(allocated, requested), stated.get("MaxNodes", [None])[0]
    processors = stated.get("MaxProcs", [nodes])[0]
    dropped = {SAME_JOB: len(records) - len(ids)} if len(ids) < len(records) else {}
    doubts += [
        f"{name} is given as {values[0]} and as {other}. The first counts; to state the cluster's "
        "size, give processors=N or --processors N."
        for name, values in stated.items()
        if (other := next((value for value in values if value != values[0]), None))
    ]
    jobs = Jobs(ids, submit, run, size, estimate, processors, nodes, dropped, doubts)
    began = int(epoch[1]) if epoch else 0
    return jobs._replace(details=_details(submit, size, *further), epoch=began or None)


def _details(submit: np.ndarray, size: np.ndarray, *fields: np.ndarray) -> dict[str, np.ndarray]:
    wait, used, requested, user, partition = fields
    each = np.where(requested > 0, requested, used)  # KiB for each processor
    start, memory = (
        np.where(wait < 0, -1, submit + wait),
        np.where(each > 0, each * size / 1024, -1),
    )
    details = {"start": start, "memory": memory, "user": user, "partition": partition}
    return {name: column for name, column in details.items() if np.any(column >= 0)}


def _whole_jobs(records: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """One record for a job that ran in parts: its summary line, or else the parts added up.

    Also gives a warning if jobs share an id, whose records are then left as they are.
    """
    ids, status = records[:, 0], records[:, 6]
    is_last = np.isin(status, _LAST_PARTS)
    is_part = is_last | (status == _CONTINUED)
    if not is_part.any():
        return records, []
    is_summary = ~is_part & np.isin(ids, ids[is_part])
    counted = (np.unique(ids[ends], return_counts=True) for ends in (is_last, is_summary))
    shared = np.concatenate([names[counts > 1] for names, counts in counted])
    is_part &= ~np.isin(ids, shared)
    doubts = [
        f"Several jobs have the id {name:.15g}, so their partial executions (status 2, 3 or 4) "
        "cannot be told apart. Each record of such an id is replayed as a job."
        for name in shared[:1]
    ]
    parts = np.flatnonzero(is_part & ~np.isin(ids, ids[is_summary]))
    _, firsts, job = np.unique(ids[parts], return_index=True, return_inverse=True)
    whole, runs = records[parts[firsts]], records[parts, 2]
    np.maximum.at(whole[:, 3:6], job, records[parts, 3:6])  # the sizes and the estimate
    whole[:, 2] = np.where(np.bincount(job, runs < 0), -1, np.bincount(job, runs))
    records[parts[firsts]], is_part[parts[firsts]] = whole, False
    return records[~is_part], doubts


def _count_titles(lines: Sequence[str]) -> int:
    """The lines above the first comment, unless one of them may be a job."""
    for count, line in enumerate(lines):
        if line.lstrip().startswith(";"):
            return count
        if sum(map(_is_number, line.split())) >= len(FIELDS) // 3:
            break
    return 0


def _cluster(lines: Sequence[str], first: int) -> Iterator[tuple[str, int]]:
    """Each known value of MaxProcs and MaxNodes."""
    for number, line in enumerate(lines, first):
        if match := _CLUSTER.match(line):
            name = "Max" + match[1][3:].capitalize()
            for value in match[2].split():
                if re.fullmatch(r"0*[1-9]\d{0,17}", value):
                    yield name, int(value)
                elif value.lower() not in ("-1", "0", "unknown"):
                    raise line_error(
                        number, f"{name} is {quoted(match[2])}. Write it in digits alone, or as -1."
                    )


def _table(lines: Sequence[str], first: int, further: Sequence[str]) -> np.ndarray:
    """`[jobs, 18]`. NumPy is fast but cannot name a line, so a block that it refuses is reread.

    `further` is what follows the standard fields in the file's first job.
    """
    if not all(map(_NOT_A_JOB.match, lines)):  # loadtxt warns of a block without data
        skipped = [("further", "U1", (len(further),))] if further else []
        for layout in _LAYOUTS:
            with contextlib.suppress(ValueError):
                records = np.loadtxt(lines, np.dtype([*layout, *skipped]), comments=";", ndmin=1)
                standard = records[list(FIELDS)] if further else records
                table = structured_to_unstructured(standard, np.dtype(float))
                if np.isfinite(table).all():
                    return table
    numbered = ((n, line) for n, line in enumerate(lines, first) if not _NOT_A_JOB.match(line))
    return np.array([_job(line, n, further) for n, line in numbered]).reshape(-1, len(FIELDS))


def _job(line: str, number: int, further: Sequence[str]) -> list[float]:
    fields, count = _fields(line), len(FIELDS)
    if len(fields) < count:
        raise line_error(
            number,
            f"An SWF job has {count} fields, but {quoted(line.strip())} has {len(fields)}. "
            "Write -1 for an unknown value, and start a comment with ';'.",
        )
    for position, (name, field) in enumerate(zip(FIELDS, fields, strict=False), 1):
        if not _is_number(field):
            raise line_error(
                number, f"Field {position} ({name}) is {quoted(field)}, which is not a number."
            )
    # A 19th number on only some lines may be a shifted field, or the start of a second job.
    if any(map(_is_number, fields[count:][:1])) != any(map(_is_number, further[:1])):
        raise line_error(
            number,
            f"This job has {len(fields)} fields, but the first has {count + len(further)}. "
            "Look for a missing value or line end, or a space inside a number.",
        )
    return [float(field) for field in fields[:count]]


def _fields(line: str) -> list[str]:
    return line.partition(";")[0].split()


def _is_number(field: str) -> bool:
    try:
        return math.isfinite(float(field))
    except ValueError:
        return False
