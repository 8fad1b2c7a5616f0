"""Write docs/api/, a page for each public package, from the docstrings."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tools import api

FOLDER = Path(__file__).parents[1] / "docs" / "api"
_INDEX = """# API reference

What is listed here keeps working in every later version; the package's other names and methods may
change. `make api` builds these pages from the docstrings.

| Package | What it holds |
|---|---|"""


def _shown(default: Any) -> str:
    if isinstance(default, tuple) and not hasattr(default, "_fields"):
        return f"({', '.join(map(_shown, default))}{',' * (len(default) == 1)})"
    if isinstance(default, bool | int | float | str | np.number | None) or default == {}:
        return repr(default)
    public = (item for names in api.packages().values() for item in names.items())
    return next((name for name, value in public if value is default), "…")


def _call(name: str, value: Any) -> str:
    parameters, words = api.parameters(value), []
    if parameters is None:
        return name
    for each in parameters:
        if each.kind == each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else f"={_shown(each.default)}"
        words.append(stars + each.name + default)
    if unnamed := sum(each.kind == each.POSITIONAL_ONLY for each in parameters):
        words.insert(unnamed, "/")
    return f"{name}({', '.join(words)})"


def _paragraphs(value: Any) -> Iterator[str]:
    """A docstring as Markdown. The one that Python makes up for a dataclass is left out."""
    text = inspect.cleandoc(value.__doc__ or "")
    if re.match(r"\w+\(.*\)$", text):
        return
    for paragraph in filter(None, text.split("\n\n")):
        if re.match(r"(Args|Attributes):\n", paragraph):
            entries = re.split(r"\n {4}(?=\S)", paragraph)[1:]
            lines = (" ".join(entry.split()).partition(": ") for entry in entries)
            yield "\n".join(f"- `{name}`: {meaning}" for name, _, meaning in lines)
        else:
            yield paragraph if paragraph.startswith(" ") else " ".join(paragraph.split())


def _entry(name: str, value: Any) -> str:
    is_constant = not (inspect.isclass(value) or api.parameters(value) is not None)
    parts = [f"**`{_call(name, value)}`**", *(() if is_constant else _paragraphs(value))]
    if is_constant:
        parts.append(f"A ready-made `{type(value).__name__}`.")
    if fields := api.fields(value):
        parts.append(f"jaxrl makes these. Read {', '.join(f'`{name}`' for name in fields)}.")
    for member, own in api.members(value).items():
        described = " ".join(x for x in _paragraphs(own) if not x.startswith("- "))
        parts.append(f"- `.{_call(member, own)}` {described}".strip())
    # Each name shares its line with its first paragraph, and a list has no gaps.
    text = "\n\n".join(parts).replace("**\n\n", "**<br>", 1)
    return re.sub(r"(?m)^(- .*)\n\n(?=- )", r"\1\n", text)


def pages() -> dict[str, str]:
    found, index, seen = {}, [_INDEX], {}
    for package, names in api.packages().items():
        about = next(_paragraphs(importlib.import_module(package)))
        file, entries = f"{package.removeprefix('jaxrl.')}.md", []
        for name, value in names.items():
            home = seen.setdefault(id(value), file)
            entries.append(_entry(name, value) if home == file else f"[`{name}`]({home})")
        found[file] = "\n\n".join([f"# `{package}`", about, *entries]) + "\n"
        index.append(f"| [`{package}`]({file}) | {about} |")
    return found | {"README.md": "\n".join(index) + "\n"}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
