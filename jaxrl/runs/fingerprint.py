"""Stand-ins for Python objects in a stored config. Code is never stored."""

import dataclasses
import inspect
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_PREFIX = "<object"


def placeholder(value: Any) -> str:
    """Text that changes with an object's fields and captured numbers, but not with its code."""
    return f"{_PREFIX} {type(value).__name__} {zlib.crc32(repr(_outline(value, ())).encode()):08x}>"


def is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX)


def _outline(value: Any, within: tuple[int, ...], captured: bool = False) -> Any:
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array) and jnp.issubdtype(
        value.dtype, np.number
    ):
        return value.shape, zlib.crc32(np.asarray(value).tobytes())
    parts: Any = ()
    if isinstance(value, tuple):
        parts = value
    elif isinstance(value, dict) and not captured:  # a captured one may be a log or a cache
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif inspect.isfunction(value):
        parts = value.__name__, *inspect.getclosurevars(value).nonlocals.values()
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    captured |= inspect.isfunction(value)
    unseen = () if id(value) in within else parts
    return type(value).__name__, [_outline(x, (*within, id(value)), captured) for x in unseen]
