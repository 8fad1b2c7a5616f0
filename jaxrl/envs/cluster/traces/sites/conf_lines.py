"""The lines of a `slurm.conf`: `Key=value` pairs, with comments, continuations and includes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxrl.errors import UsageError, blaming
from jaxrl.tables import text

STYLE = text.Style(longest_line=2**20, most_lines=200_000, is_log=True)
MOST_INCLUDES = 256
_PAIR = re.compile(r'\s*([\w.]+)\s*=\s*("[^"]*"|\S*)')
_RECORDS = ("nodename", "partitionname", "nodeset", "downnodes")  # each has a line to itself


class Line(NamedTuple):
    place: str  # such as "slurm.conf, line 3"
    pairs: dict[str, str]  # by key in lower case; none if the line is not made of pairs
    written: dict[str, str]  # each pair as the file has it; under "" what is not one

    @property
    def kind(self) -> str:
        return next(iter(self.pairs), "")

    def whole(self, key: str, default: int) -> int:
        value = self.pairs.get(key, str(default))
        if not (value.isdecimal() and len(value) < 12):
            raise UsageError(f"{text.quoted(self.written[key])} must be a whole number.")
        return int(value)


def read_lines(path: Path, opened: list[Path] | None = None) -> Iterator[Line]:
    """A record, such as a partition, or else one setting at a time."""
    opened = [] if opened is None else opened
    opened.append(path)
    if len(opened) > MOST_INCLUDES:
        raise UsageError(f"{path.name}: Over {MOST_INCLUDES} files are included. Is one in itself?")
    with blaming(str(path), ", "):
        if not path.is_file():
            raise UsageError("There is no such file.")
        lines = [re.split(r"(?<!\\)#", line)[0].strip() for line in text.lines(path, STYLE)]
    begun: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        begun.append(line.removesuffix("\\"))
        if line.endswith("\\"):
            continue
        place, line, begun = f"{path.name}, line {number + 1 - len(begun)}", " ".join(begun), []
        if included := re.fullmatch(r"include\s+(\S+)\s*", line, re.IGNORECASE):
            # A copy of a cluster's folder still names the files by their paths there.
            named, beside = path.parent / included[1], path.parent / Path(included[1]).name
            if named.is_file() or beside.is_file():
                yield from read_lines(beside if beside.is_file() else named, opened)
            else:
                yield Line(place, {}, {"": f"{line} (no such file)"})
        elif line.strip():
            yield from _parsed(place, line)


def _parsed(place: str, line: str) -> Iterator[Line]:
    found, position = [], 0
    while match := _PAIR.match(line, position):
        found.append(match)
        position = match.end()
    pairs = {x[1].lower(): x[2].strip('"') for x in found}
    written = {x[1].lower(): x[0].strip() for x in found}
    rest = {"": line[position:].strip()} if line[position:].strip() else {}
    if not found or found[0][1].lower() in _RECORDS:
        yield Line(place, pairs, written | rest)
    else:
        yield from (Line(place, {key: pairs[key]}, {key: written[key]} | rest) for key in pairs)
