"""Coerce and check settings by their annotations, so each constructor checks itself."""

import collections
import dataclasses
import functools
import inspect
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

import jax
import numpy as np
from jax import Array

from jaxrl.core.discontinuities import refusing_derivative
from jaxrl.core.docstrings import plain_signature, shares_arguments
from jaxrl.errors import UsageError, unknown_name

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SHOWN = 60
_HOW_TO_MAKE = {
    "Env": (
        " Build one with jaxrl.make(name), call your Env class, or adapt another suite's env, as "
        "with jaxrl.from_gymnax(env, params)."
    ),
    "Agent": " Build one from jaxrl.agents, as in agents.gru(64) or agents.from_flax(module).",
    "Policy": " learner.policy(state) and jaxrl.load(folder) give one.",
    "Objective": " Join parts with objectives.chain(…), or call a recipe: recipes.dapo().",
}


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a number may take, for use in `Annotated`. Traced values are exempt."""

    low: float
    high: float = math.inf
    open_low: bool = False

    def holds(self, value: Any) -> bool:
        value = np.asarray(value, float)
        above = value > self.low if self.open_low else value >= self.low
        return bool(np.all(above & (value <= self.high)))

    def __str__(self) -> str:
        low = f"above {self.low:g}" if self.open_low else f"at least {self.low:g}"
        return low if self.high == math.inf else f"{low} and at most {self.high:g}"


THRESHOLD = "threshold"  # marks a number that only decides between cases, and has no derivative

Scalar = float | Array
Fraction = Annotated[Scalar, Range(0, 1)]
NonNegative = Annotated[Scalar, Range(0)]
Positive = Annotated[Scalar, Range(0, open_low=True)]
FractionThreshold = Annotated[Fraction, THRESHOLD]
Threshold = Annotated[NonNegative, THRESHOLD]
SignedThreshold = Annotated[Scalar, THRESHOLD]
Count = Annotated[int, Range(1)]
Several = Annotated[int, Range(2)]
Whole = Annotated[int, Range(0)]


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the annotation alone."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return typing.get_args(annotation)
    return (annotation,)


def admits(annotation: Any, kind: type) -> bool:
    """Whether a type is among those that an annotation allows."""
    return any(
        admits(option.__origin__, kind) if hasattr(option, "__metadata__") else option is kind
        for option in alternatives(annotation)
    )


def coerce(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type (5 as 5.0, a list as a tuple), or a `UsageError`."""
    options = alternatives(annotation)
    if len(options) > 1:
        return _coerce_to_any(name, value, options)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        value = coerce(name, value, arguments[0])
        for allowed in arguments[1:]:
            if isinstance(allowed, Range) and not is_traced(value) and not allowed.holds(value):
                shown = f"{value:g}" if isinstance(value, float) else value
                raise UsageError(f"{name}={shown} is out of range: it must be {allowed}.")
        is_threshold = THRESHOLD in arguments[1:] and is_traced(value)
        return refusing_derivative(name, value) if is_threshold else value
    if origin is Literal and value not in arguments:
        raise unknown_name(name, value, map(str, arguments))
    if (origin or annotation) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        item_type = arguments[0] if arguments[1:] == (...,) else Any
        return tuple(coerce(name, item, item_type) for item in items)
    if annotation in (float, int, Array):
        return _coerce_number(name, value, annotation)
    kind = origin or annotation
    checkable = isinstance(kind, type) and kind is not Any and not typing.is_typeddict(kind)
    if checkable and not getattr(kind, "_is_protocol", False) and not isinstance(value, kind):
        wanted = {bool: "true or false", str: "text"}.get(kind, f"of type {kind.__name__}")
        how = _HOW_TO_MAKE.get(kind.__name__, "")
        raise UsageError(f"{name}={_briefly(value)} must be {wanted}.{how}")
    return value


def _briefly(value: Any) -> str:
    shown = " ".join(repr(value).split())
    return shown if len(shown) <= _MOST_SHOWN else f"{shown[:_MOST_SHOWN]}…"


def _coerce_to_any(name: str, value: Any, options: tuple[Any, ...]) -> Any:
    if type(value) in options:
        options = (type(value),)
    elif float in options:
        options = tuple(option for option in options if option is not Array)
    errors = []
    for option in options:
        try:
            return coerce(name, value, option)
        except UsageError as error:
            errors.append(error)
    raise errors[0]


def _coerce_number(name: str, value: Any, kind: type) -> Any:
    if is_traced(value):
        if kind is int:
            raise UsageError(
                f"{name} sets a shape or a count, so it cannot be traced: pass a Python integer."
            )
        return value.astype(float) if kind is float and value.dtype.kind != "f" else value
    if isinstance(value, Array) and kind is Array:
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        raise UsageError(f"{name}={value!r} has rows of unequal lengths.") from None
    if kind is Array and array.dtype.kind in "biuf":
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if isinstance(value, numbers.Real | Array | np.ndarray) and array.dtype.kind in "iuf":
        if kind is float and not np.isnan(array).any():
            return array.astype(np.float32) if array.ndim else float(array)
        if kind is int and array.ndim == 0 and float(array).is_integer():
            return int(array)
    wanted = {int: "a whole number", float: "a number"}.get(kind, "an array of numbers")
    message = f"{name}={_briefly(value)} must be {wanted}."
    if name == "learning_rate" and callable(value):
        message += " A schedule goes in the optimiser: optimizer=optax.adam(schedule)."
    elif isinstance(value, str) and "," in value:
        message += " `jaxrl sweep` tries several values."
    raise UsageError(message)


def coerce_arguments(
    owner: str,
    signature: inspect.Signature,
    annotations: Mapping[str, Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> inspect.BoundArguments:
    """Bind a call, refusing unknown names and coercing the values that were given."""
    takes_any = any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values())
    for name in kwargs:
        if name not in signature.parameters and not takes_any:
            known = [x for x in signature.parameters if x != "self"]
            raise unknown_name(f"{owner} setting", name, known)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(f"{owner}: {error}.") from None
    for name, value in bound.arguments.items():
        if value is not signature.parameters[name].default:
            bound.arguments[name] = coerce(name, value, annotations.get(name, Any))
    return bound


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """With postponed annotations evaluated, and `Any` for those that are missing."""
    signature, module = inspect.signature(function), inspect.getmodule(function)
    scopes = getattr(inspect.unwrap(function), "__globals__", vars(module) if module else {})

    def annotated(x: inspect.Parameter) -> inspect.Parameter:
        given = Any if x.annotation is x.empty else x.annotation
        return x.replace(annotation=evaluated(given, scopes))

    return signature.replace(parameters=[annotated(x) for x in signature.parameters.values()])


def evaluated(annotation: Any, *scopes: dict[str, Any]) -> Any:
    """A postponed annotation's meaning. It is `Any` if it has a name that cannot be looked up."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, {}, collections.ChainMap(*scopes, {"Array": Array}))
    except NameError:
        return Any


def checked(**long_forms: tuple[str, ...]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a constructor so that its arguments are coerced and checked by annotation.

    Args:
        **long_forms: for each long form, the shorthands that it replaces. A call that gives both
            is refused. The mapping stays on the function as `long_forms`.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = signature_of(function)
        annotations = {name: x.annotation for name, x in signature.parameters.items()}

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            bound = coerce_arguments(function.__name__, signature, annotations, args, kwargs)
            for long_form, shorthands in long_forms.items():
                clashes = [name for name in shorthands if name in bound.arguments]
                if clashes and bound.arguments.get(long_form) is not None:
                    raise UsageError(
                        f"{clashes[0]} is a shorthand for building {long_form}, which was given "
                        f"too. Drop {clashes[0]} and set it inside your {long_form}."
                    )
            return function(*bound.args, **bound.kwargs)

        vars(call)["long_forms"] = long_forms
        return plain_signature(call)

    return decorate


def with_defaults(recipe: Callable[P, R], name: str, doc: str, **defaults: Any) -> Callable[P, R]:
    """A `checked` constructor under another name, with other defaults for keyword arguments."""
    plain = inspect.unwrap(recipe)
    variant: Any = functools.partial(plain, **defaults)
    vars(variant).update(__name__=name, __qualname__=name, __doc__=doc, __module__=plain.__module__)
    variant.__annotations__ = plain.__annotations__
    variant.__doc__ += "".join((inspect.getdoc(recipe) or "").partition("\n\nReturns:")[1:])
    return shares_arguments(recipe)(checked(**vars(recipe)["long_forms"])(variant))


def require_divisible(total: int, total_name: str, parts: int, parts_name: str) -> None:
    """Refuse a split that would drop or repeat samples, and suggest the nearest that fits."""
    if total % parts:
        small = [n for n in range(1, math.isqrt(total) + 1) if total % n == 0]
        nearest = min(small + [total // n for n in small], key=lambda n: abs(n - parts))
        raise UsageError(
            f"{parts_name}={parts} does not divide {total_name} = {total}. "
            f"Use a divisor, such as {parts_name}={nearest}."
        )
