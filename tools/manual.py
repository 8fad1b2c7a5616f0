"""A Griffe extension, with which the manual's API reference shows what an installed jaxrl has.

Griffe reads source code, where shared settings have no description and a variant has only its own
parameters. It would also list the methods and attributes that are not promised.
"""

import dataclasses
import importlib
import inspect
import re
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import griffe

from jaxrl.core.docstrings import described_arguments
from jaxrl.core.settings import alternatives
from tools import api

_ONE_RESULT: Any = {"returns_named_value": False, "returns_multiple_items": False}


class PublicApi(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **options: Any) -> None:
        homes: dict[int, str] = {}
        modules = {package: pkg.modules_collection[package] for package in api.packages()}
        defined = {
            (package, name): _target(modules[package][name])
            for package, names in api.packages().items()
            for name in names
        }
        for package, names in api.packages().items():
            module, repeated = modules[package], []
            for member in module.members.values():
                member.public = False
            for name, value in names.items():
                home = homes.setdefault(id(value), f"{package}.{name}")
                if home != f"{package}.{name}":
                    repeated.append(f"[`{name}`][{home}]")
                    continue
                found = _described(defined[package, name], value)
                if found.parent is not module:
                    found = griffe.Alias(name, found, parent=module)
                found.public, module.members[name] = True, found
            about = inspect.getdoc(importlib.import_module(package)) or ""
            also = f"\n\nThese are here too: {', '.join(repeated)}." * bool(repeated)
            module.docstring = _docstring(about + also, module)


def _docstring(text: str, parent: Any) -> griffe.Docstring:
    return griffe.Docstring(text, parent=parent, parser="google", parser_options=_ONE_RESULT)


def _target(found: Any) -> Any:
    """Where a name is defined. In a package, a function may hide the module of its own name."""
    found = found.final_target if found.is_alias else found
    return _target(found[found.name]) if found.is_module else found


def _described(found: Any, value: Any) -> Any:
    text, parameters = inspect.getdoc(value) or "", api.parameters(value)
    if not inspect.isclass(value):
        if parameters is None:  # a constant or a property
            return found
        function = griffe.Function(found.name, parent=found.parent)
        function.labels, function.docstring = (
            found.labels - {"module-attribute"},
            _docstring(text, function),
        )
        function.parameters = _parameters(parameters, function.docstring)
        function.returns = _annotation(
            inspect.signature(value).return_annotation, function.docstring
        )
        return function
    known = dict(found.all_members)
    found.members.clear()
    found.bases = [x for x in found.bases if api.is_public_name(str(x))]
    if parameters is not None and described_arguments(value):
        text = text.replace("\nAttributes:\n", "\nArgs:\n")  # to show defaults
        init = griffe.Function("__init__")
        found.set_member("__init__", init)
        init.public = False
        init.parameters = _parameters(parameters, _docstring("", found))
    found.docstring = _docstring(text, found)
    for name, member in api.members(value).items():
        own = griffe.Attribute(name, parent=found)
        own.docstring = _docstring(inspect.getdoc(member) or "", own)
        own.labels = known[name].labels if name in known else set()
        found.set_member(name, _described(own, member))
    return found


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
    if origin in (tuple, list, dict, Sequence, Mapping):
        return f"{origin.__name__}[{', '.join(map(_type_name, arguments))}]"
    shown = getattr(origin or annotation, "__name__", None) or str(annotation)
    return {"NoneType": "None", "Ellipsis": "..."}.get(shown, re.sub(r"\w+\.(?=\w)", "", shown))
