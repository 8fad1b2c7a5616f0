"""Batches of observations and actions as JSON: an array is a list with an entry for each copy."""

from typing import Any

import numpy as np

from jaxrl.core import PyTree, spaces


def as_json(batch: PyTree) -> Any:
    if isinstance(batch, dict):
        return {name: as_json(part) for name, part in batch.items()}
    return np.asarray(batch).tolist()


def from_json(name: str, given: Any, space: Any, copies: int) -> PyTree:
    """`[copies, ...]` arrays in the shapes of a space. Anything else raises a ValueError."""
    if isinstance(space, spaces.Dict):
        if not isinstance(given, dict) or space.keys() - given.keys():
            raise ValueError(f"{name} must be an object with a list for each of {list(space)}.")
        return {n: from_json(f"{name}.{n}", given[n], part, copies) for n, part in space.items()}
    return numbers(name, given, (copies, *space.shape), space.dtype)


def numbers(name: str, given: Any, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError:  # its lists differ in length
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numbers, in lists of the shape {list(shape)}.")
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {list(array.shape)}, not {list(shape)}.")
    if array.dtype == dtype and array.dtype.kind != "f":
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        held = array.astype(dtype)
    if not (np.isfinite(held) if held.dtype.kind == "f" else held == array).all():
        raise ValueError(f"{name} has a number that is not finite, or is no {held.dtype}.")
    return held
