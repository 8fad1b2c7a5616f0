"""Gymnasium's spaces as jaxrl's, and their members in both directions.

A tuple becomes a dict under "0", "1", …, choices start from 0 and lie in one vector, and numbers
have 32 bits. Arrays may have leading axes, and may be NumPy's or JAX's.
"""

from typing import Any

import jax
import numpy as np
from gymnasium import spaces as theirs

from jaxrl.core import PyTree, spaces
from jaxrl.errors import UsageError

_ARGUMENTS = {
    "Box": ("low", "high"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
}


def _parts(space: Any) -> dict[Any, Any] | None:
    if isinstance(space, theirs.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if isinstance(space, theirs.Dict) else None


def convert(space: Any, of_actions: bool = False) -> spaces.Space:
    if (parts := _parts(space)) is not None:
        return spaces.Dict({str(name): convert(part, of_actions) for name, part in parts.items()})
    if isinstance(space, theirs.Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, theirs.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec.ravel().tolist())
    if isinstance(space, theirs.MultiBinary):
        flat = len(space.shape) == 1
        return spaces.MultiDiscrete([2] * space.shape[0]) if flat else spaces.Box(0, 1, space.shape)
    if isinstance(space, theirs.Box):
        with np.errstate(over="ignore"):  # a bound beyond float32 is no bound
            bounds = _action_bounds(space) if of_actions else (space.low, space.high)
            return spaces.Box(*bounds, space.shape, _dtype(space))
    raise UsageError(
        f"Gymnasium's {space} has no counterpart. Wrap the env so that it uses Box, Discrete, "
        "MultiDiscrete, MultiBinary, Tuple or Dict."
    )


def _action_bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The largest number of a wide dtype stands for no bound, so no policy is scaled to it."""
    low, high = np.float64(space.low), np.float64(space.high)
    if space.dtype.kind == "f":
        limit = float(min(np.finfo(space.dtype).max, np.finfo(np.float32).max))
    else:
        limit = 2.0**31 - 1
    return np.where(low <= -limit, -np.inf, low), np.where(high >= limit, np.inf, high)


def _dtype(space: Any) -> np.dtype:
    if not isinstance(space, theirs.Box):
        return np.dtype(np.int32)
    dtype = np.dtype(space.dtype)
    return np.dtype(np.float32 if dtype.kind == "f" else jax.dtypes.canonicalize_dtype(dtype))


def examples(space: Any) -> PyTree:
    """Zeros in the simulator's own shapes, in dtypes that JAX holds."""
    if (parts := _parts(space)) is not None:
        return {str(name): examples(part) for name, part in parts.items()}
    is_grid = isinstance(space, theirs.MultiBinary) and len(space.shape) > 1
    return np.zeros(space.shape, np.float32 if is_grid else _dtype(space))


def inward(space: Any, value: Any) -> PyTree:
    """A copy, since a vector env writes its next observations over the last."""
    if (parts := _parts(space)) is not None:
        is_named = isinstance(value, dict) and isinstance(space, theirs.Tuple)
        return {str(n): inward(x, value[str(n) if is_named else n]) for n, x in parts.items()}
    own = (value - space.start if hasattr(space, "start") else value).astype(_dtype(space))
    if isinstance(space, theirs.MultiDiscrete):
        return own.reshape(*own.shape[: own.ndim - len(space.shape)], -1)
    return own


def outward(space: Any, action: PyTree) -> Any:
    """The nearest member of the space. JAX's arrays keep their dtype if the space's can hold it."""
    if (parts := _parts(space)) is not None:
        each = {name: outward(part, action[str(name)]) for name, part in parts.items()}
        return tuple(each.values()) if isinstance(space, theirs.Tuple) else each
    dtype = space.dtype
    if isinstance(action, jax.Array):
        fits = np.can_cast(action.dtype, dtype) or dtype.itemsize > 4
        is_grid = isinstance(space, theirs.MultiBinary)
        dtype = action.dtype if fits or is_grid else dtype
    if isinstance(space, theirs.MultiDiscrete):
        action = action.reshape(*action.shape[:-1], *space.shape)
    if hasattr(space, "start"):
        return (action + space.start).astype(dtype)
    if action.dtype.kind == "f" and space.dtype.kind != "f":
        action = action.round()
    if isinstance(space, theirs.MultiBinary):
        return action.clip(0, 1).astype(dtype)
    if space.dtype.kind == "b":
        return (action.astype(bool) | space.low) & space.high
    if dtype == space.dtype:  # jaxrl's bounds have 32 bits, so the space's own are applied last
        if dtype == np.float16:  # or a large action would become infinite
            action = action.clip(np.finfo(dtype).min, np.finfo(dtype).max)
        return action.clip(space.low, space.high).astype(dtype)
    return action.clip(*_bounds_within(space, np.dtype(dtype)))


def _bounds_within(space: Any, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The widest bounds in a dtype that lie within the space's."""
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        low, high = (x.astype(object).clip(limits.min, limits.max) for x in (space.low, space.high))
        return np.array(low, dtype), np.array(high, dtype)
    with np.errstate(over="ignore"):
        low, high = space.low.astype(dtype), space.high.astype(dtype)
    low = np.where(low < space.low, np.nextafter(low, dtype.type(np.inf)), low)
    return low, np.where(high > space.high, np.nextafter(high, dtype.type(-np.inf)), high)


def as_json(space: Any) -> dict[str, Any]:
    """A space's class and its constructor's arguments."""
    if isinstance(space, theirs.Dict | theirs.Tuple):
        kind = "Dict" if isinstance(space, theirs.Dict) else "Tuple"
        return {"type": kind, "spaces": [[n, as_json(x)] for n, x in (_parts(space) or {}).items()]}
    kind = next(name for name in _ARGUMENTS if isinstance(space, getattr(theirs, name)))
    # As text, since JSON has no infinity.
    own = {x: np.asarray(getattr(space, x)).astype(str).tolist() for x in _ARGUMENTS[kind]}
    return {"type": kind, "dtype": str(space.dtype)} | own


def from_json(stored: dict[str, Any]) -> Any:
    kind = stored["type"]
    if kind in ("Dict", "Tuple"):
        parts = [(name, from_json(part)) for name, part in stored["spaces"]]
        return theirs.Dict(parts) if kind == "Dict" else theirs.Tuple([x for _, x in parts])
    if kind == "Box":
        dtype = np.dtype(stored["dtype"])
        low, high = (np.array(stored[name]) for name in ("low", "high"))
        low, high = (x == "True" if dtype.kind == "b" else x.astype(dtype) for x in (low, high))
        return theirs.Box(np.asarray(low), np.asarray(high), low.shape, dtype.type)
    own = {name: np.array(stored[name]).astype(np.int64).tolist() for name in _ARGUMENTS[kind]}
    return getattr(theirs, kind)(**own)
