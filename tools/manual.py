"""A Griffe extension, with which the manual's API reference shows what an installed jaxrl has.

Griffe reads source code, where shared settings have no description and a variant has only its own
parameters. It would also list the methods and attributes that are not promised.
"""

import dataclasses
import importlib
import inspect
import re
import typing
from typing import Any

import griffe

from jaxrl.core.docstrings import described_arguments
from jaxrl.core.settings import alternatives
from tools import api


class PublicApi(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **options: Any) -> None:
        homes: dict[int, str] = {}
        for package, names in api.packages().items():
            module = pkg.modules_collection[package]
            repeated = []
            for name, value in names.items():
                home = homes.setdefault(id(value), f"{package}.{name}")
                if home != f"{package}.{name}":
                    repeated.append(f"[`{name}`][{home}]")
                elif inspect.isclass(value) or api.parameters(value) is not None:
                    _describe(_target(module[name]), value)
            module.exports = [x for x in names if homes[id(names[x])] == f"{package}.{x}"]
            about = inspect.getdoc(importlib.import_module(package)) or ""
            also = f"\n\nThese are here too: {', '.join(repeated)}." * bool(repeated)
            module.docstring = griffe.Docstring(about + also, parent=module)
            for name, member in module.members.items():
                member.public = name in module.exports


def _target(found: Any) -> Any:
    """Where a name is defined. In a package, a function may hide the module of its own name."""
    found = found.final_target if found.is_alias else found
    return _target(found[found.name]) if found.is_module else found


def _describe(found: Any, value: Any) -> None:
    if isinstance(value, property):
        return
    text, parameters = inspect.getdoc(value) or "", api.parameters(value)
    if not inspect.isclass(value):
        if not found.is_function:  # made by a call, such as `with_defaults`
            found.parent.set_member(found.name, found := griffe.Function(found.name))
        found.docstring = griffe.Docstring(text, parent=found)
        found.parameters = _parameters(parameters or [], found.docstring)
        found.returns = _annotation(inspect.signature(value).return_annotation, found.docstring)
        return
    known = dict(found.all_members)
    found.members.clear()
    found.bases = [x for x in found.bases if api.is_public_name(str(x))]
    if parameters is not None and described_arguments(value):
        text = text.replace("\nAttributes:\n", "\nArgs:\n")  # to show defaults
        init = griffe.Function("__init__")
        found.set_member("__init__", init)
        init.public = False
        init.parameters = _parameters(parameters, griffe.Docstring("", parent=found))
    found.docstring = griffe.Docstring(text, parent=found)
    for name, member in api.members(value).items():
        own = griffe.Attribute(name) if isinstance(member, property) else griffe.Function(name)
        own.docstring = griffe.Docstring(inspect.getdoc(member) or "", parent=own)
        own.labels = known[name].labels if name in known else set()
        found.set_member(name, own)
        _describe(own, member)


def _parameters(given: list[inspect.Parameter], scope: griffe.Docstring) -> griffe.Parameters:
    return griffe.Parameters(
        *(
            griffe.Parameter(
                x.name,
                annotation=_annotation(x.annotation, scope),
                kind=griffe.ParameterKind(x.kind.description),
                default=_default(x),
            )
            for x in given
        )
    )


def _default(parameter: inspect.Parameter) -> str | None:
    empty = {parameter.VAR_POSITIONAL: "()", parameter.VAR_KEYWORD: "{}"}
    if parameter.default is parameter.empty:
        return empty.get(parameter.kind)
    shown = repr(parameter.default)
    is_plain = (
        "<" not in shown and len(shown) < 40 and not dataclasses.is_dataclass(parameter.default)
    )
    return shown if is_plain else "..."


def _annotation(annotation: Any, scope: griffe.Docstring) -> Any:
    if annotation is inspect.Parameter.empty:
        return None
    return griffe.parse_docstring_annotation(_type_name(annotation), scope)


def _type_name(annotation: Any) -> str:
    """A type without its modules and its checks, such as `float | Array`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if len(options := alternatives(annotation)) > 1:
        return " | ".join(dict.fromkeys(map(_type_name, options)))
    if origin is typing.Annotated:
        return _type_name(arguments[0])
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin in (tuple, list, dict):
        return f"{origin.__name__}[{', '.join(map(_type_name, arguments))}]"
    shown = getattr(origin or annotation, "__name__", None) or str(annotation)
    return {"NoneType": "None", "Ellipsis": "..."}.get(shown, re.sub(r"\w+\.(?=\w)", "", shown))
