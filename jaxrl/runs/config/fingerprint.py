"""Stand-ins for Python objects in a stored config. Code is never stored."""

import dataclasses
import functools
import inspect
import platform
import zlib
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_PREFIX = "<object"
_LIBRARIES = ("jax", "flax", "optax", "gymnax", "brax", "orbax-checkpoint")


def placeholder(value: Any) -> str:
    """Text that changes with an object's fields and captured numbers, but not with its code."""
    fields = zlib.crc32(repr(_outline(value, ())).encode())
    return f"{_PREFIX} {name_of(value)} {fields:08x} by {_maker():08x}>"


def name_of(value: Any) -> str:
    """A function's name, an object's type, or either from its placeholder. A name is itself."""
    if isinstance(value, str):
        return value.split()[1] if is_placeholder(value) else value
    if isinstance(value, functools.partial):
        return name_of(value.func)
    return value.__name__ if inspect.isfunction(value) else type(value).__name__


def is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX)


def differ(stored: Any, now: Any) -> bool:
    """Whether two values of a config are known to differ.

    An object's fields include private ones, which any upgrade may rearrange. So placeholders are
    compared only if the same code made both.
    """
    if is_placeholder(stored) and is_placeholder(now):
        return stored != now and stored.split()[-1] == now.split()[-1]
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return any(map(differ, stored, now))
    if isinstance(stored, dict) and isinstance(now, dict) and stored.keys() == now.keys():
        return any(differ(stored[name], now[name]) for name in stored)
    return stored != now


def library_versions() -> dict[str, str]:
    return {x.name.lower(): x.version for name in _LIBRARIES for x in distributions(name=name)}


@functools.cache
def _maker() -> int:
    """Changes with jaxrl's source, the libraries and Python."""
    source = b"".join(x.read_bytes() for x in sorted(Path(__file__).parents[2].rglob("*.py")))
    return zlib.crc32(source + f"{library_versions()} {platform.python_version()}".encode())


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
    elif isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    captured |= inspect.isfunction(value)
    unseen = () if id(value) in within else parts
    return type(value).__name__, [_outline(x, (*within, id(value)), captured) for x in unseen]
