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


def add_up(stacked: Tallies) -> Tallies:
    """Combine tallies that a scan has stacked."""
    return jax.tree.map(lambda x: x.sum(0, dtype=x.dtype), stacked)


def zeros_like(tallies: Tallies) -> Tallies:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), tallies)


def repeat(
    count: Array | int, step: Callable[[Array, State], tuple[State, Tallies]], state: State
) -> tuple[State, Tallies]:
    """Apply `step(index, state)` `count` times, and add up its tallies."""
    step = jax.jit(step)  # traced once, for its shapes and for the loop
    first = jnp.zeros((), jnp.int32)

    def accumulate(index: Array, sofar: tuple[State, Tallies]) -> tuple[State, Tallies]:
        state, tallies = step(index, sofar[0])
        return state, add(sofar[1], tallies)

    nothing = zeros_like(jax.eval_shape(step, first, state)[1])
    return jax.lax.fori_loop(first, jnp.int32(count), accumulate, (state, nothing))


def resolve(tallies: Tallies) -> Metrics:
    """Finish the means. A mean of nothing, such as the return before any episode ends, is NaN."""

    def finish(mean: Mean) -> Array:
        return jnp.where(mean.weight > 0, mean.total / jnp.maximum(mean.weight, 1), jnp.nan)

    return {name: finish(x) if isinstance(x, Mean) else x for name, x in tallies.items()}
