"""Metrics that add up over minibatches and iterations, so that loops can reduce them in place."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.masked import masked_count, masked_sum

State = TypeVar("State")


class Mean(NamedTuple):
    """A mean in the making."""

    total: Array
    weight: Array

    @staticmethod
    def of(x: Array, mask: Array | None = None) -> "Mean":
        x = jnp.asarray(x, jnp.float32)
        mask = jnp.ones(x.shape, bool) if mask is None else mask
        return Mean(masked_sum(x, mask), masked_count(mask))


Tallies = dict[str, Mean | Array]  # a plain array is a count
Metrics = dict[str, Array]


def add(a: Tallies, b: Tallies) -> Tallies:
    return jax.tree.map(jnp.add, a, b)


def zeros_like(tallies: Tallies) -> Tallies:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), tallies)


def repeat(
    count: Array | int, step: Callable[[Array, State], tuple[State, Tallies]], state: State
) -> tuple[State, Tallies]:
    """Apply `step(index, state)` `count` times, and add up its tallies."""
    step = jax.jit(step)  # traced once, for its shapes and for the loop
    first = jnp.zeros((), jnp.int32)
    shapes, structure = jax.tree.flatten(jax.eval_shape(step, first, state)[1])
    # One vector for each dtype: every array that a loop carries is a kernel to compile and run.
    kinds = {x.dtype.name: [n for n, y in enumerate(shapes) if y.dtype == x.dtype] for x in shapes}

    def accumulate(index: Array, sofar: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, tallies = step(index, sofar[0])
        leaves = jax.tree.leaves(tallies)
        return state, {k: x + jnp.stack([leaves[n] for n in kinds[k]]) for k, x in sofar[1].items()}

    nothing = {kind: jnp.zeros(len(places), kind) for kind, places in kinds.items()}
    state, totals = jax.lax.fori_loop(first, jnp.int32(count), accumulate, (state, nothing))
    found = {n: totals[kind][i] for kind in kinds for i, n in enumerate(kinds[kind])}
    return state, jax.tree.unflatten(structure, [found[n] for n in sorted(found)])


def resolve(tallies: Tallies) -> Metrics:
    """Finish the means. A mean of nothing, such as the return before any episode ends, is NaN."""

    def finish(mean: Mean) -> Array:
        return jnp.where(mean.weight > 0, mean.total / jnp.maximum(mean.weight, 1), jnp.nan)

    return {name: finish(x) if isinstance(x, Mean) else x for name, x in tallies.items()}
