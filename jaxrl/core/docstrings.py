"""What `help()` shows: short signatures, and arguments that are described only once."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

_WIDTH = 96
_ARGUMENTS = re.compile(r"^(?:Args|Attributes):\n((?: {4}.*\n?)+)", re.MULTILINE)
_LATER_SECTION = re.compile(r"^(?:Returns|Raises|Examples):$|\Z", re.MULTILINE)


class _PlainSignature(inspect.Signature):
    """Keeps the annotations, which check the arguments, but prints only names and defaults."""

    def format(self, **options: Any) -> str:  # what pydoc calls from Python 3.13 on
        return str(self)

    def __str__(self) -> str:
        plain = [x.replace(annotation=x.empty) for x in self.parameters.values()]
        line = str(inspect.Signature(plain))
        return _wrapped(line, _WIDTH - 16)


def plain_signature(function: Documented) -> Documented:
    """Decorate a function or a class whose annotations would fill the screen in `help()`."""
    called = vars(function)["__init__"] if inspect.isclass(function) else function
    full = inspect.signature(called)
    vars(called)["__signature__"] = _PlainSignature(
        list(full.parameters.values()), return_annotation=full.return_annotation
    )
    return function


def described_arguments(documented: object) -> dict[str, str]:
    """The entries under `Args:` or `Attributes:` in a Google-style docstring."""
    section = _ARGUMENTS.search(inspect.cleandoc(documented.__doc__ or ""))
    entries = re.split(r"^ {4}(?=\S)", section[1], flags=re.MULTILINE)[1:] if section else []
    parts = (" ".join(entry.split()).partition(": ") for entry in entries)
    return {name.lstrip("*"): text for name, _, text in parts}


def shares_arguments(source: Mapping[str, str] | object) -> Callable[[Documented], Documented]:
    """Decorate a function or a class, to complete its docstring's list of arguments.

    Args:
        source: descriptions by name, or another function or class whose docstring has them.
    """
    shared = source if isinstance(source, Mapping) else described_arguments(source)

    def decorate(documented: Documented) -> Documented:
        known = {**shared, **described_arguments(documented)}
        entries = [
            f"    {_starred(parameter)}: {known[name]}"
            for name, parameter in inspect.signature(documented).parameters.items()
            if name in known
        ]
        if documented.__doc__ and entries:  # `python -OO` drops docstrings
            title = "Attributes:" if inspect.isclass(documented) else "Args:"
            lines = (_wrapped(x, _WIDTH) for x in entries)
            documented.__doc__ = _with_section(documented.__doc__, "\n".join([title, *lines]))
        return plain_signature(documented)

    return decorate


def _wrapped(line: str, width: int) -> str:
    return textwrap.fill(line, width, subsequent_indent=" " * 8, break_on_hyphens=False)


def _starred(parameter: inspect.Parameter) -> str:
    return str(parameter.replace(annotation=parameter.empty, default=parameter.empty))


def _with_section(docstring: str, section: str) -> str:
    rest = _ARGUMENTS.sub("", inspect.cleandoc(docstring))
    cut = next(_LATER_SECTION.finditer(rest)).start()
    return "\n\n".join([rest[:cut].strip(), section, rest[cut:]]).strip()
