"""Metrics that add up over minibatches and iterations, so that loops can reduce them in place."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.derivatives import sparse_jvp
from jaxrl.core.devices import tuning
from jaxrl.core.devices.packing import Packed, pack
from jaxrl.core.masked import masked_count, masked_sum
from jaxrl.core.settings import is_traced
from jaxrl.core.struct import PyTree

# On a CPU, a kernel with several sums adds their terms one by one, so rounding builds up.
_MOST_ADDED_IN_TURN = 4096


def missing(xp: Any = jnp) -> np.float32:
    """A metric that has no value is NaN, but 0 where `jax.debug_nans` would take it for a fault."""
    return np.float32(0 if xp is jnp and jax.debug_nans.value else np.nan)


class Mean(NamedTuple):
    """A running sum and count."""

    total: Array
    weight: Array

    @property
    def value(self) -> Array:
        xp = jnp if isinstance(self.total, Array) else np
        return xp.where(self.weight > 0, self.total / xp.maximum(self.weight, 1), missing(xp))

    @staticmethod
    def of(x: Array, mask: Array | None = None) -> "Mean":
        x = jnp.asarray(x, jnp.float32)
        mask = jnp.ones(x.shape, bool) if mask is None else mask
        return Mean(masked_sum(x, mask), masked_count(mask))

    @staticmethod
    def summands(x: Array, mask: Array) -> "Mean":
        """What each sample adds to the total and to the weight: for `sums` to finish."""
        if jnp.shape(x) != mask.shape:
            return Mean.of(x, mask)
        return Mean(jnp.where(mask, jnp.asarray(x, jnp.float32), 0), mask.astype(jnp.float32))


MetricSums = dict[str, Mean | Array]  # a plain array is a count
Metrics = dict[str, Array]


def sums(arrays: PyTree) -> PyTree:
    """The sum of each array in a tree, with one kernel for all those of a shape."""
    leaves, structure = jax.tree.flatten(arrays)
    for shape in dict.fromkeys(x.shape for x in leaves if x.shape):
        alike = {index: x for index, x in enumerate(leaves) if x.shape == shape}
        if tuning.form().packs or math.prod(shape) <= _MOST_ADDED_IN_TURN:
            totals = _summed_together(alike)
        else:
            totals = _summed_apart(alike)
        leaves = [totals.get(index, x) for index, x in enumerate(leaves)]
    return jax.tree.unflatten(structure, leaves)


def _summed_apart(alike: dict[int, Array]) -> dict[int, Array]:
    return {index: x.sum(dtype=x.dtype) for index, x in alike.items()}


@jax.custom_jvp
def _summed_together(alike: dict[int, Array]) -> dict[int, Array]:
    zeros = {index: np.zeros((), x.dtype) for index, x in alike.items()}
    return jax.lax.reduce(alike, zeros, add, range(next(iter(alike.values())).ndim))


_summed_together.defjvp(functools.partial(sparse_jvp, _summed_apart), symbolic_zeros=True)


def packed(metric_sums: Mapping[str, Mean | Array]) -> Packed:
    """As loops and programs hand them on: each array that they give is a kernel to compile."""
    return pack(metric_sums, largest=1)


def joined(figures: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """An env's figures beside other values. One whose name is taken becomes `info/<name>`."""
    renamed = dict(figures)
    for name in [name for name in figures if name in own]:
        free = name
        while free in own or free in renamed:
            free = f"info/{free}"
        renamed[free] = renamed.pop(name)
    return renamed | dict(own)


def add(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, a, b)


def resolve(metric_sums: MetricSums) -> Metrics:
    """Finish the means. A mean of nothing, such as the return before any episode ends, is NaN."""
    means = {name: x for name, x in metric_sums.items() if isinstance(x, Mean)}
    if means and all(map(is_traced, jax.tree.leaves(metric_sums))):
        # By way of one array, so that one kernel writes all the sums and one reads them.
        means = jax.lax.optimization_barrier(packed(means)).unpack()
    return {
        name: means[name].value if isinstance(x, Mean) else x for name, x in metric_sums.items()
    }
