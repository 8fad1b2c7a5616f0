"""Replay chosen windows of a trace, and keep every job's start."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.agent import Agent
from jaxrl.core.errors import UsageError
from jaxrl.core.policy import Policy, as_policy
from jaxrl.core.struct import PyTree
from jaxrl.envs.cluster.schedule import Schedule
from jaxrl.envs.cluster.traces.env import TraceReplay
from jaxrl.envs.cluster.traces.pool import SHORTEST_COUNTED_RUN
from jaxrl.envs.cluster.traces.priorities import ByPriority
from jaxrl.envs.cluster.traces.state import ReplayState
from jaxrl.envs.cluster.traces.trace import LATEST

_FIRST_RUNNING_SLOTS = 128
_GROWTH = 4


def replay(
    env: TraceReplay, policy: Policy | Agent, firsts: Sequence[int] | None = None
) -> list[Schedule]:
    """The greedy schedule of each window. `Schedule.job` is a job's position in the trace.

    A priority function gets as long a queue as it needs. Any other policy keeps `env.slots`, and
    `Schedule.overflows` says how often that was reached.

    Args:
        firsts: the position of each window's first job; by default `env.start` alone.
    """
    policy = as_policy(policy, env)
    env = env.replace(running_slots=_FIRST_RUNNING_SLOTS)
    grows_queue, schedules = isinstance(policy.agent, ByPriority), []
    for first in [env.start] if firsts is None else firsts:
        env.replace(start=first, count=env.window)  # refuses a window that leaves the trace
        while True:
            state = jax.device_get(_play(env, policy, first, grows_queue))
            if state.running_filled:
                env = env.replace(running_slots=_GROWTH * (env.running_slots or 0))
            elif state.queue_filled and grows_queue:
                env = env.replace(slots=_GROWTH * env.slots)
            else:
                break
        schedules.append(_schedule(env, state))
    return schedules


@functools.partial(jax.jit, static_argnums=3)
def _play(env: TraceReplay, policy: Policy, first: Array, grows_queue: bool) -> ReplayState:
    """To the window's end, or until a table that can grow is full."""

    def goes_on(now: tuple[ReplayState, PyTree, PyTree]) -> Array:
        full = now[0].running_filled + grows_queue * now[0].queue_filled
        return (now[0].totals.jobs < env.window) & (full == 0)

    def pick(now: tuple[ReplayState, PyTree, PyTree]) -> tuple[ReplayState, PyTree, PyTree]:
        state, obs, carry = now
        key = jax.random.fold_in(jax.random.key(0), state.totals.jobs + state.pool.now)
        carry, action = policy.act(carry, obs, key)
        after, step = env.step(key, state, jnp.asarray(action, jnp.int32))
        return after._replace(cost=state.cost), step.obs, carry

    begun = *env.reset_at(first, record=True), policy.initial_carry
    return jax.lax.while_loop(goes_on, pick, begun)[0]


def _schedule(env: TraceReplay, state: ReplayState) -> Schedule:
    if state.totals.last_finish >= LATEST:
        raise UsageError(
            "The schedule runs over 68 years past the first submission, which is the limit. "
            "Replay fewer jobs, or check processors."
        )
    positions = np.arange(env.window) + int(state.first)
    submit, run, size, _ = np.asarray(env.table)[positions].T.astype(np.int64)
    return Schedule(
        job=positions,
        submit=submit + env.origin,
        start=np.asarray(state.starts, np.int64) + env.origin,
        run=run,
        share=size / env.processors,
        started=np.ones(env.window, bool),
        shortest_run=SHORTEST_COUNTED_RUN,
        overflows=int(state.queue_filled),
    )
