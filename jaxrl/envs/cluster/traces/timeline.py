"""What is free on each node from now on, going by the jobs' estimates and the reservations.

Rows are in no order, so an event changes arrays in place. A job that has outrun its estimate is
expected to end in the next second.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.loops import any_in_batch
from jaxrl.envs.cluster.traces.pool import NEVER, after
from jaxrl.envs.cluster.traces.trace import LATEST

_NO_JOB = -1
_MOST_UNROLLED = 32


class Holdings(NamedTuple):
    """`[rows, nodes]` the running jobs."""

    free: Array  # [resources, nodes] now
    job: Array  # its number in the window
    parts: Array
    due: Array  # NEVER in an empty row
    when_due: Array  # [resources, rows, nodes] free once the jobs due by then have ended

    @staticmethod
    def empty(capacity: Array, rows: int) -> "Holdings":
        shape = rows, capacity.shape[1]
        columns = (jnp.full(shape, x, jnp.int32) for x in (_NO_JOB, 0, NEVER))
        return Holdings(capacity, *columns, jnp.zeros((len(capacity), *shape), jnp.int32))  # type: ignore[call-arg]

    @property
    def is_full(self) -> Array:
        return _over_rows(jnp.minimum, self.job) != _NO_JOB

    def free_by(self, time: Array) -> Array:
        """`[resources, ..., nodes]` at `[..., 1, nodes]` times, without any reservation."""
        by_then = (jnp.where(self.due <= time, x, 0) for x in self.when_due)
        latest = (_over_rows(jnp.maximum, x) for x in by_then)
        return jnp.stack([jnp.maximum(*x) for x in zip(self.free, latest, strict=True)])

    def with_job(self, job: Array, need: Array, parts: Array, due: Array) -> "Holdings":
        """`parts` is `[nodes]`, and all zeros change nothing."""
        here, amounts = _first_row(self.job == _NO_JOB) & (parts > 0), need[:, None] * parts
        others = self.when_due - amounts[:, None] * (self.due < due)
        return Holdings(
            self.free - amounts,
            *(jnp.where(here, *x) for x in zip((job, parts, due), self[1:4], strict=True)),
            jnp.where(here, self.free_by(due)[:, None], others),
        )  # type: ignore[call-arg]

    def without(self, job: Array, need: Array, due: Array) -> "Holdings":
        here = self.job == job
        amounts = need[:, None] * _over_rows(jnp.add, here * self.parts)
        return self._replace(
            free=self.free + amounts,
            job=jnp.where(here, _NO_JOB, self.job),
            due=jnp.where(here, NEVER, self.due),
            when_due=self.when_due + amounts[:, None] * (self.due < due),
        )


class Reservations(NamedTuple):
    """`[rows, nodes]`, in the order that they were made. All begin after now."""

    begin: Array  # NEVER in an empty row
    end: Array
    amounts: Array  # [resources, rows, nodes]

    @staticmethod
    def empty(capacity: Array, rows: int) -> "Reservations":
        never = jnp.full((rows, capacity.shape[1]), NEVER, jnp.int32)
        return Reservations(never, never, jnp.zeros((len(capacity), *never.shape), jnp.int32))

    def cleared_if(self, do: Array) -> "Reservations":
        return self._replace(
            begin=jnp.where(do, NEVER, self.begin), end=jnp.where(do, NEVER, self.end)
        )

    def with_job(self, need: Array, parts: Array, begin: Array, end: Array) -> "Reservations":
        here = _first_row(self.begin == NEVER) & (parts > 0)
        new = begin, end, (need[:, None] * parts)[:, None]
        return Reservations(*(jnp.where(here, *x) for x in zip(new, self, strict=True)))

    def held_at(self, time: Array) -> Array:
        covers = (self.begin <= time) & (time < self.end)
        return jnp.stack([_over_rows(jnp.add, covers * x) for x in self.amounts])


def spare(running: Holdings, reserved: Reservations, times: Array) -> Array:
    """`[resources, times, nodes]` what nothing holds at these `[times, nodes]`."""
    return running.free_by(times[:, None]) - reserved.held_at(times[:, None])


def usable_until(free: Array, begins: Array, spare_then: Array, due: Array) -> Array:
    """`[resources, nodes]` what stays free from now to `due`. Only a reservation can lessen it."""
    if not len(begins):
        return free
    during = jnp.where(begins < due, spare_then, free[:, None])
    return jnp.minimum(free, _over_rows(jnp.minimum, during))


def earliest(
    running: Holdings,
    reserved: Reservations,
    room_in: Callable[[Array], Array],
    parts: Array,
    seconds: Array,
    now: Array,
) -> tuple[Array, Array]:
    """The first time after now at which the parts fit for so long, and each node's room then.

    Args:
        room_in: from `[resources, times, nodes]` that are free to the parts that they hold.
    """
    soon, width = after(now, jnp.int32(1)), running.due.shape[1]
    changes = jnp.concatenate([jnp.full((1, width), soon), reserved.begin, reserved.end])
    dues = jnp.where(running.due > soon, running.due, NEVER)
    at_dues = running.when_due - reserved.held_at(dues[:, None])
    times = jnp.concatenate([changes, dues])
    rooms = jnp.concatenate([room_in(spare(running, reserved, changes)), room_in(at_dues)])
    most = _over_rows(jnp.maximum, jnp.where(times < NEVER, rooms, 0))

    def tried(begin: Array) -> tuple[Array, Array, Array]:
        """With each node's room from `begin` on, and the first start that could give it more."""
        in_force = _over_rows(jnp.maximum, jnp.where(times <= begin, times, 0))
        during = (times == in_force) | ((times > begin) & (times < after(begin, seconds)))
        room = _over_rows(jnp.minimum, jnp.where(during, rooms, most))
        tightest = _over_rows(jnp.maximum, jnp.where(during & (rooms == room), times, 0))
        better = jnp.where((times > tightest) & (rooms > room), times, NEVER)
        return begin, room, _over_rows(jnp.minimum, better)

    def falls_short(trial: tuple[Array, Array, Array]) -> Array:
        return (trial[1].sum() < parts) & (trial[0] < LATEST)

    def later(trial: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        begin, room, better = trial
        hope = _when_enough(better, most - room, parts - room.sum())
        return tried(jnp.where(falls_short(trial), jnp.minimum(hope, LATEST), begin))

    return jax.lax.while_loop(lambda x: any_in_batch(falls_short(x)), later, tried(soon))[:2]


def _when_enough(times: Array, gains: Array, wanted: Array) -> Array:
    """The first of the times by which the gains add up to `wanted`; by bisection, not sorting."""
    if len(times) <= _MOST_UNROLLED:
        by_then = _over_rows(jnp.add, (times[:, None] <= times) * gains[:, None])
        return jnp.min(jnp.where(by_then >= wanted, times, NEVER))

    def narrowed(bounds: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, probe, high = bounds
        early = times <= probe
        is_enough = jnp.sum(early * gains) >= wanted
        high = jnp.where(is_enough, jnp.max(early * times), high)
        low = jnp.where(is_enough, low, jnp.min(jnp.where(early, high, times)))
        return low, low + (high - low) // 2, high

    first = times.min(), times.min(), jnp.max(jnp.where(times < NEVER, times, times.min()))
    return jax.lax.while_loop(lambda x: any_in_batch(x[0] < x[2]), narrowed, first)[2]


def _over_rows(operation: Any, x: Array) -> Array:
    """Reduce the axis before the nodes. A CPU is quicker to combine a few long rows one by one."""
    if x.shape[-2] > _MOST_UNROLLED or x.shape[-1] == 1 or not x.shape[-2]:
        return operation.reduce(x, axis=-2)
    return functools.reduce(operation, jnp.unstack(x, axis=-2))


def _first_row(flags: Array) -> Array:
    rows = jnp.arange(len(flags), dtype=jnp.int32)[:, None]
    return rows == _over_rows(jnp.minimum, jnp.where(flags, rows, len(flags)))
