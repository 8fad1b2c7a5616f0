"""The errors and warnings that callers meet. Imports no JAX, so that commands start quickly."""

import contextlib
import difflib
import errno
import importlib
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

logger = logging.getLogger("jaxrl")
_MOST_NAMES_LISTED = 30


class UsageError(ValueError):
    """A mistake in what was asked for. The message names the value and the fix."""


class TooLargeError(UsageError):
    """An input is past a stated limit of size."""


class SimulatorError(RuntimeError):
    """An outside simulator crashed, or gave a number that is not finite."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a `name` that is not among `known`, with its nearest match."""
    by_lower_case = {option.lower(): option for option in known}
    typed = str(name).lower()
    nearest = difflib.get_close_matches(typed, by_lower_case, n=1, cutoff=0.7)
    nearest += [option for option in by_lower_case if len(typed) > 1 and typed in option]
    nearest += difflib.get_close_matches(typed, by_lower_case, n=1, cutoff=0.5)
    if nearest:
        hint = f"Did you mean {by_lower_case[nearest[0]]!r}?"
    elif len(by_lower_case) > _MOST_NAMES_LISTED:
        hint = "`jaxrl list` shows the choices."
    else:
        hint = f"The choices are: {', '.join(by_lower_case.values()) or 'none'}."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


@contextlib.contextmanager
def blaming(place: str, before_lines: str = ": ") -> Iterator[None]:
    """Say where a mistake lies, in front of its message."""
    try:
        yield
    except UsageError as error:
        joint = before_lines if str(error).startswith(("line ", "row ")) else ": "
        raise UsageError(f"{place}{joint}{error}") from None


@contextlib.contextmanager
def best_effort(what: object) -> Iterator[None]:
    """For a picture or a report, whose failure must not stop a run."""
    try:
        yield
    except Exception as error:
        logger.warning("%s could not be written, and the run goes on: %s", what, error)


@contextlib.contextmanager
def writing(path: object, advice: str = "") -> Iterator[None]:
    """Name the path if the disk is full, which the system's error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        message = f"Could not write to {path} ({os.strerror(error.errno)}). {advice}"
        raise OSError(message.strip()) from error


def require_format(subject: object, written: object, newest: int, field: str = "format") -> None:
    """Refuse what a later release has stored."""
    if written not in range(1, newest + 1):
        raise UsageError(
            f"{subject} has {field} {written!r}, and this jaxrl reads up to format {newest}. "
            "Upgrade jaxrl."
        )


def import_extra(module: str, extra: str) -> Any:
    """A module that comes with one of jaxrl's extras."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(str(error.name), extra) from error


def missing_extra(package: str, extra: str) -> UsageError:
    return UsageError(
        f"This needs {package}, from the extra jaxrl[{extra}]. "
        f"In jaxrl's clone, run: pip install '.[{extra}]'"
    )
