"""Replay chosen windows of a trace, and keep every job's start."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Agent, Policy, PyTree
from jaxrl.core.policy import as_policy
from jaxrl.envs.cluster.schedule import Schedule, most_at_once
from jaxrl.envs.cluster.traces import pool
from jaxrl.envs.cluster.traces.env import WEEK, TraceReplay
from jaxrl.envs.cluster.traces.priorities import ByPriority
from jaxrl.envs.cluster.traces.state import ReplayState
from jaxrl.envs.cluster.traces.trace import LATEST
from jaxrl.errors import UsageError, logger

_FIRST_RUNNING_SLOTS = 128
_FIRST_NODE_SLOTS = 8
_GROWTH = 4
_JOBS_PER_STRETCH = 1024


class _Sizes(NamedTuple):
    slots: int
    running_slots: int
    node_slots: int


def replay(
    env: TraceReplay, policy: Policy | Agent, firsts: Sequence[int] | None = None
) -> list[Schedule]:
    """Replay windows of a trace under a greedy policy.

    A priority function gets as long a queue as it needs. Any other policy keeps `env.slots`, and
    `Schedule.overflows` says how often that was reached. It runs on the CPU, whatever the default
    device is, with a copy of the policy's variables.

    Args:
        env: as `trace_replay` gives it.
        policy: a trained policy, or an agent such as a heuristic.
        firsts: the position of each window's first job; by default `env.start` alone.

    Returns:
        A schedule for each window. `Schedule.job` is a job's position in the trace.
    """
    device, schedules = _cpu_device(), []

    @functools.cache
    def sized(sizes: _Sizes) -> TraceReplay:
        return jax.device_put(env.replace(**sizes._asdict()), device)

    agent = policy.agent if isinstance(policy, Policy) else policy
    if isinstance(agent, ByPriority) and agent.reads_details:
        lives = agent.usage_half_life, env.half_life, WEEK
        env = env.replace(usage_half_life=next(life for life in lives if life is not None))
    with jax.default_device(device):
        on_cpu = jax.device_put(as_policy(policy, env), device)
        for first in [env.start] if firsts is None else firsts:
            env.replace(start=first, count=env.window)  # refuses a window that leaves the trace
            schedules.append(_schedule(env, _play_window(sized, env.slots, on_cpu, first)))
    return schedules


def _cpu_device() -> Any:
    """An accelerator would wait for the host at each event, as no loop's length is known."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        logger.warning(
            "A replay belongs on the CPU, which JAX_PLATFORMS leaves out. Add it, as in cuda,cpu."
        )
        return jax.local_devices()[0]


def _play_window(
    sized: Callable[[_Sizes], TraceReplay], least_slots: int, policy: Policy, first: int
) -> ReplayState:
    """A pick costs as much as the tables are long, so they grow and shrink with the need.

    A stretch that fills one is played again with a longer one.
    """
    elastic = isinstance(policy.agent, ByPriority)
    sizes = _Sizes(least_slots, _FIRST_RUNNING_SLOTS, _FIRST_NODE_SLOTS)
    if sized(sizes).cluster is None:
        sizes = sizes._replace(node_slots=_FIRST_RUNNING_SLOTS)  # the pool is one node
    else:  # each size takes seconds to compile, so skip those that the log shows to be too small
        submit, run = np.asarray(sized(sizes).table)[first:][: sized(sizes).window, :2].T
        while sizes.running_slots < min(
            most_at_once(submit, submit + run), sized(sizes).processors
        ):
            sizes = sizes._replace(running_slots=sizes.running_slots * _GROWTH)
    state, carry = None, policy.initial_carry
    while True:
        env = sized(sizes)
        if state is None:
            after, carry_after = _begin(env, first), carry
        else:
            after, carry_after = _play_stretch(env, policy, _fitted(state, env), carry, elastic)
        after = jax.device_get(after)
        if after.running_filled:
            sizes = sizes._replace(running_slots=sizes.running_slots * _GROWTH)
        elif after.nodes_filled:
            sizes = sizes._replace(node_slots=sizes.node_slots * 2)
        elif after.queue_filled and elastic:
            sizes = sizes._replace(slots=sizes.slots * _GROWTH)
        elif after.totals.jobs == env.window:
            return after
        else:
            state, carry = after, carry_after
            while sizes.slots > least_slots and 2 * _GROWTH * after.pool.queued < sizes.slots:
                sizes = sizes._replace(slots=sizes.slots // _GROWTH)


def _fitted(state: ReplayState, env: TraceReplay) -> ReplayState:
    """With empty rows added to its tables or taken from them, on the host."""

    def fitted(old: np.ndarray, blank: Array) -> np.ndarray:
        if old.shape == blank.shape:
            return old
        new, shared = np.array(blank), tuple(map(slice, np.minimum(old.shape, blank.shape)))
        new[shared] = old[shared]
        return new

    return jax.tree.map(fitted, state, _empty(env))


@jax.jit
def _empty(env: TraceReplay) -> ReplayState:
    return env.empty_at(0, record=True)


@jax.jit
def _begin(env: TraceReplay, first: Array) -> ReplayState:
    return env.reset_at(first, record=True)[0]


@functools.partial(jax.jit, static_argnums=4)
def _play_stretch(
    env: TraceReplay, policy: Policy, state: ReplayState, carry: PyTree, elastic: bool
) -> tuple[ReplayState, PyTree]:
    """Stops early at the window's end, or once a table that can grow is full."""
    goal = jnp.minimum(state.totals.jobs + _JOBS_PER_STRETCH, env.window)

    def goes_on(now: tuple[ReplayState, PyTree]) -> Array:
        full = now[0].running_filled + now[0].nodes_filled + elastic * now[0].queue_filled
        return (now[0].totals.jobs < goal) & (full == 0)

    def pick(now: tuple[ReplayState, PyTree]) -> tuple[ReplayState, PyTree]:
        state, carry = now
        key = jax.random.fold_in(jax.random.key(0), state.totals.jobs + state.pool.now)
        carry, action = policy.act(carry, env.observe(state), key)
        after, _ = env.step(key, state, jnp.asarray(action, jnp.int32))
        return after._replace(cost=state.cost), carry

    return jax.lax.while_loop(goes_on, pick, (state, carry))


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
        machine=np.asarray(state.nodes.first_nodes) if state.nodes and env.cluster else None,
        shortest_run=pool.SHORTEST_COUNTED_RUN,
        overflows=int(state.queue_filled),
    )
