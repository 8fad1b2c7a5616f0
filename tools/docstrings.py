"""Check that every public function and class documents its arguments and its result."""

import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

from jaxrl.core.docstrings import described_arguments
from tools import api


def public() -> dict[str, Any]:
    """Each public function, class, method and property, under the first of its names."""
    found: dict[int, tuple[str, Any]] = {}
    for package, names in api.packages().items():
        for name, value in names.items():
            if inspect.isclass(value) or api.parameters(value) is not None:
                members = {f"{package}.{name}.{k}": x for k, x in api.members(value).items()}
                for path, each in {f"{package}.{name}": value, **members}.items():
                    found.setdefault(id(each), (path, each))
    return dict(found.values())


def faults(value: Any) -> Iterator[str]:
    text = inspect.cleandoc(value.__doc__ or "")
    if not text or re.fullmatch(r"\w+\(.*\)", text):  # a dataclass makes one up
        yield "has no docstring"
        return
    names = [x.name for x in api.parameters(value) or ()] + api.fields(value)
    described = described_arguments(value)
    yield from (f"does not describe {name}" for name in names if not described.get(name))
    if inspect.isroutine(value):
        yield from (f"describes {name}, which it lacks" for name in described if name not in names)
        gives_something = inspect.signature(value).return_annotation not in (None, "None")
        if gives_something and "\nReturns:\n" not in text:
            yield "does not say what it returns"
    if re.search(r"\w\.md\b", text):
        yield "points to a page that an installed jaxrl lacks"


if __name__ == "__main__":
    listed = [f"{name} {fault}" for name, value in public().items() for fault in faults(value)]
    sys.exit("\n".join(listed) or None)
