"""Loops and branches, written in the form of the device that they are traced for."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import metrics, trees
from jaxrl.core.derivatives import Staged, in_two_forms
from jaxrl.core.devices import tuning
from jaxrl.core.devices.packing import Packed, pack
from jaxrl.core.metrics import MetricSums
from jaxrl.core.struct import PyTree

State = TypeVar("State")

_LARGEST_PACKED = 2**15  # elements; copying more than this costs about as much as a launch


def scan(
    step: Callable[[State, PyTree], tuple[State, PyTree]], state: State, inputs: PyTree
) -> tuple[State, PyTree]:
    """`jax.lax.scan`, for a step that does little work on many small arrays."""
    largest = _LARGEST_PACKED if tuning.form().packs else 0

    def packed_step(carry: Packed, inputs: PyTree) -> tuple[Packed, Packed]:
        state, row = step(carry.unpack(), inputs)
        return carry.holding(state), pack(row, largest)

    # XLA drops a loop of one pass. It would drop the packing too, and then copy every array.
    carry = pack(state, largest)
    carry = jax.lax.optimization_barrier(carry) if largest else carry
    carry, rows = jax.lax.scan(packed_step, carry, inputs, unroll=tuning.form().unroll)
    return carry.unpack(), rows.unpack()


def repeat(
    count: int,
    step: Callable[[Array, State], tuple[State, MetricSums]],
    state: State,
    due: Array | None = None,
) -> tuple[State, MetricSums]:
    """Apply `step(index, state)` `count` times, or not at all unless `due`, and add up its sums.

    With `due`, a GPU's host waits before every step.
    """
    first, last = np.int32(0), np.int32(count)
    if count == 1 and due is None:
        return step(jnp.asarray(first), state)
    step = jax.jit(step)  # traced once, for its shapes and for the loop
    start = pack(state, 1 if tuning.form().packs else 0), zero_sums(step, first, state)

    def accumulate(index: Array, sofar: tuple[Packed, Packed]) -> tuple[Packed, Packed]:
        carry, totals = sofar
        state, sums = step(jnp.int32(index), carry.unpack())
        return carry.holding(state), metrics.add(totals, totals.holding(sums))

    def of_traced_length(body: Callable[..., PyTree], start: PyTree, due: Array) -> PyTree:
        return jax.lax.fori_loop(first, due * last, body, start)

    def in_a_branch(body: Staged, start: PyTree, due: Array) -> PyTree:  # for reverse mode
        loop = functools.partial(jax.lax.fori_loop, first, last, body.exact())
        return jax.lax.cond(due, loop, lambda start: start, start)

    if due is None:
        carry, totals = jax.lax.fori_loop(first, last, accumulate, start)
    else:
        forms = of_traced_length, in_a_branch
        carry, totals = in_two_forms(accumulate, (first, start), *forms, start, due)
    return carry.unpack(), totals.unpack()


@tuning.per_platform
def while_loop(
    goes_on: Callable[[State], Array], step: Callable[[State], State], state: State, limit: int
) -> State:
    """`jax.lax.while_loop`, for a condition that fails after `limit` steps, if not before.

    It may be tested only now and then, so further steps must do no harm. None passes the limit.
    """
    block = max(n for n in range(1, tuning.form().steps_per_wait + 1) if limit % n == 0)

    def several(state: State) -> State:
        return jax.lax.fori_loop(0, block, lambda _, state: step(state), state)

    return jax.lax.while_loop(goes_on, step if block == 1 else several, state)


def when(
    due: Array, step: Callable[[State], tuple[State, MetricSums]], state: State
) -> tuple[State, MetricSums]:
    """`step(state)` if `due`, else the same state and empty sums.

    Derive `due` from the clock alone. If it differs between the runs of a sweep, `vmap` turns the
    branch into a select, and the step is paid for every time.
    """
    step = jax.jit(step)  # traced once, for its shapes and for the branch
    nothing = zero_sums(step, state)

    def taken(state: State) -> tuple[State, Packed]:
        state, sums = step(state)
        return state, nothing.holding(sums)

    state, sums = jax.lax.cond(due, taken, lambda state: (state, nothing), state)
    return state, sums.unpack()


def kept_if(
    due: Array | None, result: tuple[State, MetricSums], state: State
) -> tuple[State, MetricSums]:
    """What `when` gives, for a step that has been taken whether or not it was due."""
    if due is None:
        return result
    return trees.where(due, result, (state, trees.zeros_like(result[1])))


@jax.custom_batching.custom_vmap
def any_in_batch(flags: Array) -> Array:
    """`any`, over every enclosing `vmap` too.

    A branch or loop on a batched condition selects among whole copies of its state. On this one
    it does not, so its body must leave alone the members that did not ask for it.
    """
    return flags.any()


any_in_batch.def_vmap(lambda size, is_batched, flags: (any_in_batch(flags), False))


def zero_sums(step: Callable[..., tuple[PyTree, MetricSums]], *args: PyTree) -> Packed:
    """Zeros in place of the metric sums that `step(*args)` gives."""
    return trees.zeros_like(jax.eval_shape(lambda: metrics.packed(step(*args)[1])))
