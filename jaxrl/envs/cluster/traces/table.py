"""Find a job list's header, and cut its lines into cells."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxrl.envs.cluster.traces import columns
from jaxrl.envs.cluster.traces.text import LONGEST_LINE, line_error

MOST_TITLE_LINES = 100
_SEPARATORS = ",;|\t "
_TOTALS = ("total", "totals", "grand total")
_RULE = re.compile(r" *-+( +-+)+ *")

Row = tuple[int, list[str]]  # its line's number, and its cells


class Header(NamedTuple):
    line: int
    titles: list[str]
    separator: str
    quoting: bool = True
    spans: Sequence[tuple[int, int]] = ()  # of a fixed-width table's columns

    @property
    def from_sacct(self) -> bool:
        return self.separator == "|" or bool(self.spans)


def find_header(lines: Sequence[str]) -> Header | None:
    """The first line that names every needed column, or else the one that comes closest."""
    best, most = None, 0
    for index, line in enumerate(lines[: MOST_TITLE_LINES + 1]):
        below = lines[index + 1] if index + 1 < len(lines) else ""
        for header in _readings(index + 1, line, below):
            found = columns.find(header.titles)
            if not columns.missing(found):
                return header
            # A sentence splits at its spaces too, and may hold a word such as "job".
            if len(found) > max(most, header.separator == " "):
                best, most = header, len(found)
    return best


def _readings(number: int, line: str, below: str) -> Iterator[Header]:
    if _RULE.fullmatch(below):
        spans = [dashes.span() for dashes in re.finditer("-+", below)]
        yield Header(number, [line[start:end] for start, end in spans], " ", spans=spans)
    for separator in _SEPARATORS:
        # sacct never quotes, so a quotation mark in a job's name is only a character.
        quoting = separator != "|" or '"' in line
        if separator != " " or not any(other in line for other in _SEPARATORS[:-1]):
            titles = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            yield Header(number, titles, separator, quoting)


def rows(blocks: Iterable[tuple[int, str]], header: Header) -> Iterator[Row]:
    """The rows under the header, without a last one that holds a spreadsheet's totals."""
    last = None
    for row in _filled_rows(blocks, header):
        if last:
            yield last
        last = row
    if last and last[1][0].strip(": ").lower() not in _TOTALS:
        yield last


def _filled_rows(blocks: Iterable[tuple[int, str]], header: Header) -> Iterator[Row]:
    """Leaves out empty rows, rules, comments and repeats of the header."""
    lines = (line for _, text in blocks for line in text.removesuffix("\n").split("\n"))
    below = itertools.islice(lines, header.line, None)
    width = max(position for position, title in enumerate(header.titles, 1) if title.strip())
    for number, cells in (_fixed_width if header.spans else _separated)(below, header):
        if not "".join(cells).strip("-=: \t\xa0") or cells == header.titles:
            continue
        if len(cells) < width or "".join(cells[len(header.titles) :]).strip():
            if cells[0].startswith("#"):
                continue
            raise line_error(
                number,
                f"The header has {width} columns, but this row has {len(cells)}. "
                f"Look for a missing value, or a {header.separator!r} inside one.",
            )
        yield number, cells


def _fixed_width(lines: Iterable[str], header: Header) -> Iterator[Row]:
    for number, line in enumerate(lines, header.line + 1):
        if any(line[end : end + 1].strip() for _, end in header.spans):
            raise line_error(number, "It is out of line with the dashes. Export with sacct -P.")
        yield number, [line[start:end] for start, end in header.spans]


def _separated(lines: Iterable[str], header: Header) -> Iterator[Row]:
    number, length = header.line + 1, 0

    def within_limit() -> Iterator[str]:  # quotes let one row run over any number of lines
        nonlocal length
        for line in lines:
            length += len(line)
            if length > LONGEST_LINE:
                raise csv.Error(f"the row is over the limit of {LONGEST_LINE:,} characters")
            yield line + "\n"

    reader = csv.reader(
        within_limit(),
        delimiter=header.separator,
        quoting=csv.QUOTE_MINIMAL if header.quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
            yield number, cells
            number, length = header.line + reader.line_num + 1, 0
    except csv.Error as error:
        raise line_error(number, f"A quotation mark is unclosed or misplaced ({error}).") from None
