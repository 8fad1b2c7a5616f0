"""What the readers share: a file's lines, within limits, and the jobs that they find there."""

import gzip
import io
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from jaxrl.core.errors import UsageError

MOST_BYTES = 2 * 2**30  # after decompression
MOST_LINES = 10_000_000  # and so the most jobs
LONGEST_LINE = 2**16  # characters

_GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_QUOTE = 40


class Jobs(NamedTuple):
    """A file's `[jobs]` columns before cleaning, with -1 for unknown, and its cluster if stated."""

    ids: np.ndarray | None
    submit: np.ndarray
    run: np.ndarray
    size: np.ndarray
    estimate: np.ndarray | None
    processors: int | None = None
    nodes: int | None = None
    dropped: Mapping[str, int] = {}


def line_error(number: int, cause: str) -> UsageError:
    return UsageError(f"line {number}: {cause}")


def quoted(value: str) -> str:
    """Text from a file, short enough for a message."""
    return repr(value if len(value) <= _LONGEST_QUOTE else value[:_LONGEST_QUOTE] + "…")


def check_limits(path: Path) -> None:
    """Pass over the file without parsing it, so that a gzip bomb is refused quickly."""
    if not sum(not text.isspace() for _, text in blocks(path)):
        raise UsageError("The file is empty.")


def blocks(path: Path) -> Generator[tuple[int, str], None, None]:
    """The text in runs of whole lines, each with the number of its first line."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(_GZIP_MAGIC)
            stream = gzip.GzipFile(fileobj=file) if packed else file
            # Comments and job names come in any encoding, and none of them is used.
            with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as decoded:
                yield from _within_limits(decoded, stream.tell)
    except EOFError:
        raise UsageError("The gzip data is cut short. Download or copy the file again.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"The gzip data is damaged ({error}). Get the file again.") from None
    except OSError as error:
        raise UsageError(f"The file cannot be read: {error.strerror}.") from None


def _within_limits(file: TextIO, bytes_read: Callable[[], int]) -> Iterator[tuple[int, str]]:
    number = 1
    while text := file.read(LONGEST_LINE):
        # Only the last line of a block of this size can be too long.
        start = text.rfind("\n") + 1
        text += file.readline(LONGEST_LINE + 1)
        last = number + text.count("\n", 0, start)
        if "\0" in text:
            raise UsageError(
                "This is not UTF-8 text, plain or gzipped. Unpack an archive, and save a "
                "spreadsheet or UTF-16 text as CSV UTF-8."
            )
        if len(text) - start - text.endswith("\n") > LONGEST_LINE:
            raise line_error(last, f"It is over the limit of {LONGEST_LINE:,} characters.")
        if last - (start == len(text)) > MOST_LINES:
            raise UsageError(f"The file is over the limit of {MOST_LINES:,} lines. Split it.")
        if bytes_read() > MOST_BYTES:
            raise UsageError(f"The text is over the limit of {MOST_BYTES:,} bytes. Split it.")
        yield number, text
        number = last + 1
