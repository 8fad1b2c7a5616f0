"""A base class whose subclasses are frozen dataclasses and pytrees."""

import builtins
import collections
import dataclasses
import functools
import inspect
import sys
import typing
from collections.abc import Callable
from typing import Annotated, Any, Self

import jax
import numpy as np
from jax import Array

from jaxrl.core.docstrings import plain_signature
from jaxrl.core.settings import alternatives, coerce, coerce_arguments
from jaxrl.errors import UsageError

PyTree = Any
# Annotates a field that holds any pytree of arrays, such as a policy.
Tree = Annotated[Any, "tree"]


@typing.dataclass_transform(frozen_default=True)
class Struct:
    """Subclass this and annotate fields, as for a dataclass.

    Fields annotated `float` or `Array` are leaves and may be traced, and a field that holds other
    structs is a subtree. All others are static. Values are coerced by annotation.
    """

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise UsageError(
                f"{cls.__name__} is a frozen dataclass, so it takes no __init__ of its own. "
                "Declare each setting as a field, such as `speed: float = 0.1`."
            )
        _prepare_defaults(cls)
        dataclasses.dataclass(frozen=True)(cls)
        annotations = field_annotations(cls)
        _check_on_init(cls, annotations)
        _register_pytree(cls, annotations)

    def replace(self, **changes: Any) -> Self:
        """Copy this with some fields changed.

        Args:
            **changes: the new values, by name.

        Returns:
            The copy.
        """
        given = {f.name: _as_given(self, f.name) for f in dataclasses.fields(self) if f.init}  # type: ignore[arg-type]
        return dataclasses.replace(self, **given | changes)  # type: ignore[type-var]


def derived(usual: Callable[[Any], Any]) -> Any:
    """Default a field to `usual(struct)`, which follows the other fields through `replace`."""
    return _Derived(usual)


class _Derived:
    def __init__(self, usual: Callable[[Any], Any]) -> None:
        self.usual = usual

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, struct: Struct, value: Any) -> None:
        vars(struct)[self.name] = value

    def __get__(self, struct: Struct | None, owner: type) -> Any:
        if struct is None:
            return None  # the default that dataclasses reads
        given = vars(struct)[self.name]
        return self.usual(struct) if given is None else given


def _as_given(struct: Struct, name: str) -> Any:
    """A field's value, with None for one that is still derived."""
    return vars(struct)[name] if name in vars(struct) else getattr(struct, name)


def field_annotations(cls: type) -> dict[str, Any]:
    """Each field's annotation, with postponed ones evaluated."""
    modules = [vars(sys.modules[c.__module__]) for c in cls.__mro__ if c.__module__ in sys.modules]
    # A name that is local to a function cannot be looked up; such a field is static and unchecked.
    unresolved: dict[str, Any] = collections.defaultdict(lambda: Any, Array=Array)
    scope = collections.ChainMap(*modules, vars(builtins), unresolved)
    annotations = {
        field.name: eval(field.type, {}, scope) if isinstance(field.type, str) else field.type
        for field in dataclasses.fields(cls)
    }
    return {name: Array if kind is np.ndarray else kind for name, kind in annotations.items()}


def _prepare_defaults(cls: type) -> None:
    own = cls.__annotations__
    # Without its annotation, a plain override of an inherited field would be ignored in silence.
    for name, field in getattr(cls, "__dataclass_fields__", {}).items():
        if name in vars(cls):
            own.setdefault(name, field.type)
    for name in own:
        default = vars(cls).get(name)
        if isinstance(default, Array | np.ndarray):  # dataclasses refuse unhashable defaults
            setattr(cls, name, dataclasses.field(default_factory=lambda a=default: a))  # type: ignore[misc]


def _check_on_init(cls: Any, annotations: dict[str, Any]) -> None:
    init = cls.__init__
    signature = inspect.signature(init)
    declared = {
        field.name: field.default
        for field in dataclasses.fields(cls)
        if field.init and field.default is not None and field.default is not dataclasses.MISSING
    }
    defaults = {name: coerce(name, value, annotations[name]) for name, value in declared.items()}

    @functools.wraps(init)
    def checked_init(*args: Any, **kwargs: Any) -> None:
        bound = coerce_arguments(cls.__name__, signature, annotations, args, kwargs)
        # An argument that is the default itself has not been coerced: `x: float = 0`, given 0.
        usual = {k: v for k, v in defaults.items() if bound.arguments.get(k) is declared[k]}
        init(**(defaults | bound.arguments | usual))

    cls.__init__ = plain_signature(checked_init)


def _is_data(annotation: Any, *, in_container: bool = False) -> bool:
    for option in alternatives(annotation):
        arguments = typing.get_args(option)
        if typing.get_origin(option) is Annotated:
            found = option == Tree or _is_data(arguments[0], in_container=in_container)
        elif typing.get_origin(option) in (tuple, dict):
            found = any(_is_data(argument, in_container=True) for argument in arguments)
        elif option is float:
            found = not in_container
        else:
            found = option is Array or (isinstance(option, type) and issubclass(option, Struct))
        if found:
            return True
    return False


def _register_pytree(cls: type, annotations: dict[str, Any]) -> None:
    data = [name for name, annotation in annotations.items() if _is_data(annotation)]
    static = [name for name in annotations if name not in data]

    def flatten(struct: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), _as_given(struct, name)) for name in data]
        return children, tuple(_as_given(struct, name) for name in static)

    def unflatten(static_values: tuple[Any, ...], children: Any) -> Any:
        # JAX rebuilds trees with placeholders for leaves, so the checks must not run here.
        struct: Any = object.__new__(cls)
        vars(struct).update(zip(static + data, [*static_values, *children], strict=True))
        return struct

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
