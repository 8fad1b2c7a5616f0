"""Which column of a job list holds what, going by its name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxrl.tables.text import line_error, quoted

SACCT_COMMAND = (
    "sacct -a -X -D -P -S START -o JobID,Submit,Eligible,ElapsedRaw,NCPUS,Timelimit,State,"
    "Start,User,Partition,NNodes,AllocTRES,ReqTRES"
)

# Names are in lower case, without spaces or punctuation. Of two for one role, the first wins.
NAMES = {
    "id": "jobid id job jobidraw jobnumber jobno",
    "submit": "submit submittime submitted submittedat submitdate submission submissiontime "
    "timesubmit arrival arrivaltime",
    "eligible": "eligible eligibletime timeeligible",
    "run": "elapsedraw run runtime elapsed elapsedtime duration executiontime",
    "start": "start starttime startingtime started startedat timestart",
    "end": "end endtime ended endedat timeend finish finishtime finished finishedat",
    "suspended": "suspended",
    "size": "ncpus alloccpus cpus processors procs cores cpu nprocs ncores numcpus numprocs "
    "numprocessors numcores cpucount allocatedcpus allocatedprocessors size",
    "requested": "reqcpus reqprocs requestedcpus requestedprocessors requestedcores "
    "requestednumberofprocessors requestednumberofresources",
    "estimate": "estimate estimatedruntime estimatedtime runtimeestimate requestedtime reqtime "
    "timerequested requestedwalltime timelimitraw timelimit walltime reqwalltime "
    "wallclocklimit walltimelimit estimatedduration est",
    "state": "state status jobstate finalstate",
    "cluster": "cluster workloadname",  # ids are unique only within one
}
UNITS = {
    "ms milliseconds": 1e-3,
    "s sec secs seconds": 1.0,
    "min mins minute minutes": 60.0,
    "h hr hrs hour hours": 3600.0,
    "days": 86400.0,
}
_TIMES = ("submit", "eligible", "run", "start", "end", "suspended", "estimate")
_ROLES = {
    name: (role, rank) for role, names in NAMES.items() for rank, name in enumerate(names.split())
}
_SECONDS = {name: seconds for names, seconds in UNITS.items() for name in names.split()}


class Column(NamedTuple):
    position: int
    title: str  # as the file has it
    name: str  # as NAMES has it
    unit: float | None  # seconds in a plain number's unit, if the title says


def find(titles: Sequence[str]) -> dict[str, list[Column]]:
    """The columns that could fill each role, best first."""
    found: dict[str, list[Column]] = {}
    known = filter(None, (_column(position, title) for position, title in enumerate(titles)))
    for column in sorted(known, key=lambda column: _ROLES[column.name]):
        found.setdefault(_ROLES[column.name][0], []).append(column)
    return found


def _column(position: int, title: str) -> Column | None:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())
    name, stem = "".join(words), "".join(words[:-1])
    if name in _ROLES:
        return Column(position, title.strip(), name, 60.0 if name == "timelimitraw" else None)
    if stem in _ROLES and _ROLES[stem][0] in _TIMES and words[-1] in _SECONDS:
        return Column(position, title.strip(), stem, _SECONDS[words[-1]])
    return None


def merit(titles: Sequence[str]) -> tuple[int, bool]:
    """How many roles a line would fill as the header, and whether that is all that is needed."""
    found = find(titles)
    return len(found), not missing(found)


def missing(found: dict[str, list[Column]]) -> list[str]:
    """What a replay needs and the columns lack."""
    needs = {
        "the submit time (submit or arrival)": "submit" in found,
        "the run time (run, elapsed, or start and end)": (
            "run" in found or {"start", "end"} <= set(found)
        ),
        "the size (size, processors, cpus or cores)": "size" in found or "requested" in found,
    }
    return [need for need, met in needs.items() if not met]


def choose(titles: Sequence[str], line: int) -> dict[str, Column]:
    """One column for each role that the header on `line` names."""
    found = find(titles)
    if lacking := missing(found):
        shown = ", ".join(quoted(title.strip()) for title in titles[:20])
        raise line_error(
            line,
            f"No column gives {' or '.join(lacking)}. The columns are {shown}. "
            f"Rename one or, from Slurm, export with: {SACCT_COMMAND}",
        )
    for best, *others in found.values():
        if others and (others[0].name, others[0].unit) == (best.name, best.unit):
            raise line_error(line, f"Two columns are named {quoted(best.title)}. Remove one.")
    names = {column.name for candidates in found.values() for column in candidates}
    if "submissiontime" in names and any(name.startswith("requestednumberof") for name in names):
        # This is Batsim's layout, where allocated_processors lists ids and is no count.
        found["size"] = [x for x in found.get("size", []) if x.name != "allocatedprocessors"]
    return {role: candidates[0] for role, candidates in found.items() if candidates}
