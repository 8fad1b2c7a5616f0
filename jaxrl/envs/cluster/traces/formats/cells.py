"""The numbers, durations and dates in a job list. What could be read two ways is refused."""

import contextlib
import dataclasses
import itertools
import math
import re
from datetime import UTC, datetime

from jaxrl.envs.cluster.traces.formats.columns import Column

UNKNOWN = -1.0
NO_VALUE = {"", "-", "unknown", "none", "null", "na", "n/a", "#n/a", "nan", "nat"}
_NO_LIMIT = {"unlimited", "partition_limit", "partition+", "invalid", "inf", "infinite"}
# No clock in seconds gets here before the year 5000, and one in milliseconds did in 1973.
_LATEST_SECONDS = 1e11

_ONE_GROUP = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,'’\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_SHORT_CLOCK = re.compile(r"(\d+):([0-5]\d(?:\.\d+)?)")
_YEAR_LAST = re.compile(r"\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}\b")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_DATE_SIGN = re.compile(r"[:/]|-\w+-|\.\d\d?\.|[A-Za-z]{3}")
_YEAR_FIRST = re.compile(r"(\d{4})[/.-](\d\d?)[/.-](\d\d?)(?:[ T]+(\d\d?)(:.*))?")


class BadCell(Exception):
    """Why a cell cannot be read, as the rest of a sentence that quotes it."""


@dataclasses.dataclass
class Cells:
    """Reads the stripped cells of one file, each as a float that is -1 where unknown.

    Attributes:
        grouping_dots: whether the file may come from a locale that writes 1234 as 1.234.
        from_sacct: whether it is laid out as sacct prints, where 12:30 is minutes and seconds.
        clock: how the file's times have been written so far.
    """

    grouping_dots: bool
    from_sacct: bool
    clock: str | None = None

    def count(self, text: str, column: Column) -> float:
        if text.isdecimal() and len(text) < 16:  # nearly every cell, so it skips the checks
            return float(text)
        if text[-1:] in ("K", "k", "M"):  # Slurm's units are binary, and rounded to two decimals
            scale = 1024**2 if text[-1] == "M" else 1024
            return round(self._number(text[:-1], "a number of processors") * scale, 0)
        if text.lower() in NO_VALUE:
            return UNKNOWN
        value = self._number(text, "a number of processors")
        if value % 1:
            raise BadCell("is not a whole number of processors.")
        return value

    def duration(self, text: str, column: Column) -> float:
        if ":" in text:
            return self._clock_duration(text)
        if text.lower() in NO_VALUE or text.lower() in _NO_LIMIT:
            return UNKNOWN
        value = self._number(text, "a duration in seconds or as [D-]HH:MM:SS")
        if column.name == "timelimit" and column.unit is None and value > 0:
            raise BadCell(
                "may be minutes, as Slurm counts them, or seconds. "
                "Name the column timelimit_minutes or timelimit_seconds."
            )
        return value * (column.unit or 1)

    def moment(self, text: str, column: Column) -> float:
        """Seconds on the file's own clock, or since 1970 for a date."""
        if text.lower() in NO_VALUE:
            return UNKNOWN
        if not text.isdigit() and _DATE_SIGN.search(text):
            date = parse_date(text)
            self._keep_to("dates with a time zone" if date.tzinfo else "dates without a time zone")
            return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()
        seconds = self._number(text, "seconds or a date like 2024-03-01T14:30:00")
        seconds *= column.unit or 1
        if seconds > _LATEST_SECONDS:
            raise BadCell(
                f"is too large for seconds. For milliseconds, name the column {column.name}_ms."
            )
        if seconds >= 0:
            self._keep_to("numbers")
        return seconds

    def _keep_to(self, clock: str) -> None:
        if self.clock not in (None, clock):
            raise BadCell(f"mixes {clock} with {self.clock}. Write all times in one way.")
        self.clock = clock

    def _clock_duration(self, text: str) -> float:
        if match := _CLOCK.fullmatch(text):
            days, hours, minutes, seconds = map(float, match.groups("0"))
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        if not (match := _SHORT_CLOCK.fullmatch(text)):
            raise BadCell("is not a duration in seconds or as [D-]HH:MM:SS.")
        if not self.from_sacct:
            raise BadCell("may be hours and minutes, or minutes and seconds. Write HH:MM:SS.")
        return float(match[1]) * 60 + float(match[2])

    def _number(self, text: str, wanted: str) -> float:
        plain = text if text.isdigit() else self._without_locale(text)
        try:
            value = float(plain)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise BadCell(f"is not {wanted}.")
        return value

    def _without_locale(self, text: str) -> str:
        if _ONE_GROUP.fullmatch(text):
            if "," in text or self.grouping_dots:
                raise BadCell(
                    f"may be {text[:-4]}{text[-3:]} or a decimal. Write numbers without thousands "
                    "separators, and decimals with a point in a comma-separated file."
                )
            return text
        if match := _GROUPED.fullmatch(text):
            return f"{match[1].replace(match[2], '')}.{match[3] or 0}"
        return text.replace(",", ".").replace("−", "-")


def parse_date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if match := _YEAR_FIRST.fullmatch(text.replace(" UTC", "Z")):
            year, month, day, hour, rest = match.groups("")
            with contextlib.suppress(ValueError):
                return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}")
    words = " ".join(re.split(r"[\s,-]+", text))
    for day, time in itertools.product(_NAMED_MONTHS, (" %H:%M:%S", " %H:%M", "")):
        with contextlib.suppress(ValueError):
            return datetime.strptime(words, day + time)
    if _YEAR_LAST.match(text):
        raise BadCell(
            "is in a form that may put the day or the month first. "
            "Write dates like 2024-03-01T14:30:00."
        )
    raise BadCell("is not seconds or a date like 2024-03-01T14:30:00.")
