"""The rows of a JSON Lines, CSV or Parquet file, each with where it stands."""

import csv
import itertools
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from jaxrl.core.errors import UsageError, import_extra

MOST_BYTES = 2 * 2**30
MOST_ROWS = 5_000_000
LONGEST_ROW = 2**24  # characters
_MOST_TITLE_LINES = 20
_SEPARATORS = ",;\t|"

Row = tuple[str, dict[str, Any]]  # such as "line 3", and its cells by column


def column_key(name: object) -> str:
    """Column names match in any letter case, and with spaces or hyphens for underscores."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def read_rows(path: Path, known_columns: Collection[str]) -> Iterator[Row]:
    """A CSV file's header is its first line that has one of the known columns."""
    readers = {
        **dict.fromkeys([".jsonl", ".ndjson", ".json"], json_lines),
        **dict.fromkeys([".csv", ".tsv"], lambda path: _csv_rows(path, known_columns)),
        ".parquet": _parquet_rows,
    }
    if path.suffix.lower() not in readers:
        raise UsageError(f"The name must end in one of {', '.join(readers)}.")
    for count, (place, cells) in enumerate(readers[path.suffix.lower()](path), 1):
        if count > MOST_ROWS:
            raise UsageError(f"The file is over the limit of {MOST_ROWS:,} rows. Split it.")
        yield place, _by_key(place, cells)


def _by_key(place: str, cells: dict[str, Any]) -> dict[str, Any]:
    keyed = {column_key(name): value for name, value in cells.items()}
    if len(keyed) < len(cells):
        raise UsageError(f"{place}: Two of the columns {list(cells)} have one name.")
    return keyed


def _require_size(size: int) -> None:
    if size > MOST_BYTES:
        raise UsageError(f"The data is over the limit of {MOST_BYTES:,} bytes. Split it.")


def _lines(path: Path) -> Iterator[str]:
    try:
        _require_size(path.stat().st_size)
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_ROW + 1), ""), 1):
                if len(line) > LONGEST_ROW:
                    raise UsageError(f"line {number}: It is over {LONGEST_ROW:,} characters.")
                if re.search("[\0\udc80-\udcff]", line):
                    raise UsageError(f"line {number}: This is not UTF-8 text. Save it as UTF-8.")
                yield line
    except OSError as error:
        raise UsageError(f"The file cannot be read: {error.strerror}.") from None


def json_lines(path: Path) -> Iterator[Row]:
    for number, line in enumerate(_lines(path), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except RecursionError:
            raise UsageError(f"line {number}: It nests too deeply.") from None
        except ValueError as error:
            cause = getattr(error, "msg", error)
            cause = "a JSON array must become an object per line" if line.strip() == "[" else cause
            raise UsageError(f"line {number}: It is not one whole JSON object ({cause}).") from None
        if not isinstance(row, dict):
            raise UsageError(f"line {number}: Each line must be one JSON object, in braces.")
        yield f"line {number}", row


def _csv_rows(path: Path, known_columns: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    above, separator = _find_header(path, known_columns)
    lines = itertools.islice(_lines(path), above, None)
    reader, number = (
        csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True),
        above + 1,
    )
    try:
        header = next(reader, [])
        titles = {index: title for index, title in enumerate(header) if title.strip()}
        if len(set(titles.values())) < len(titles):
            raise UsageError(f"line {number}: Two of the columns {header} have one name.")
        number = above + reader.line_num + 1
        for cells in reader:
            if "".join(cells).strip() and cells != header:
                if len(cells) <= max(titles, default=0) or "".join(cells[len(header) :]).strip():
                    raise UsageError(
                        f"line {number}: The header has {len(header)} columns, but this row has "
                        f"{len(cells)}. Put quotation marks around text with a {separator!r}."
                    )
                yield f"line {number}", {title: cells[index] for index, title in titles.items()}
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"line {number}: A quotation mark is misplaced ({error}).") from None


def _find_header(path: Path, known_columns: Collection[str]) -> tuple[int, str]:
    """The number of lines above it, and its separator."""
    lines = list(itertools.islice(_lines(path), _MOST_TITLE_LINES + 1))

    def merit(reading: tuple[int, str]) -> tuple[int, int]:
        titles = next(csv.reader([lines[reading[0]]], delimiter=reading[1]), [])
        return len(set(map(column_key, titles)) & set(known_columns)), -reading[0]

    return max(itertools.product(range(len(lines)), _SEPARATORS), key=merit, default=(0, ","))


def _parquet_rows(path: Path) -> Iterator[Row]:
    arrow, parquet = (import_extra(name, "language") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path) as file:
            # The stated size spares unpacking a bomb; repeated values count only once read.
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _require_size(sum(group.total_byte_size for group in groups))
            number = size = 0
            for batch in file.iter_batches(256):
                size += batch.nbytes
                _require_size(size)
                for row in batch.to_pylist():
                    number += 1
                    yield f"row {number}", row
    except (OSError, arrow.ArrowException) as error:
        raise UsageError(f"It cannot be read as Parquet: {error}") from None
