"""The two observations: the original's arrays, and a row of features for each action."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import spaces
from jaxrl.envs.cluster.ledger import urgency
from jaxrl.envs.cluster.machines.state import COMPLETED, NONE, NOT_CREATED, ClusterState

if TYPE_CHECKING:
    from jaxrl.envs.cluster.machines.env import Cluster

_MOST_TICKS = 2**31 - 1


def original_spaces(env: "Cluster") -> dict[str, spaces.Space]:
    high = 1 if env.dtype is bool else np.inf
    machines = spaces.Box(0, high, (env.n_machines, *env.shape), env.dtype)
    entries: dict[str, spaces.Space] = {
        "machines": spaces.Box(-np.inf, np.inf, env.kernel + env.shape) if env.kernel else machines,
        "jobs_usage": spaces.Box(0, high, (env.n_jobs, *env.shape), env.dtype),
        "jobs_status": spaces.Box(NOT_CREATED, COMPLETED, (env.n_jobs,), jnp.int32),
        "current_tick": spaces.Box(0, _MOST_TICKS, (1,), jnp.int32),
    }
    if env.shows_arrivals:
        entries["arrival_time"] = spaces.Box(0, _MOST_TICKS, (env.n_jobs,), jnp.int32)
    return entries | env.controls.cursor_spaces()


def original(env: "Cluster", state: ClusterState) -> dict[str, Array]:
    machines, usage = env.unpack(env.controls.view(state)), state.shown_usage
    entries = {
        "machines": machines.reshape(env.kernel + env.shape) if env.kernel else machines,
        "jobs_usage": env.unpack(state.jobs.usage) if usage is None else usage,
        "jobs_status": state.status,
        "current_tick": state.tick[None],
    }
    if env.shows_arrivals:
        entries["arrival_time"] = state.jobs.arrival
    return entries | env.controls.show_cursor(state)


def compact_spaces(env: "Cluster") -> dict[str, spaces.Space]:
    return {
        "jobs": spaces.Box(-np.inf, np.inf, (env.controls.size, 6 + 3 * env.resources)),
        "status": spaces.Box(0, 1, (3,)),
    }


def compact(env: "Cluster", state: ClusterState, mask: Array) -> dict[str, Array]:
    """A row per action, so that one small network scores them all. Illegal ones are zeros.

    The columns are: legal, is the tick, has a pending job, has a machine; that job's 1 / length,
    wait and demand for each resource; and what the machine has free now and on average.
    """
    job, shown = env.controls.candidates(state)
    jobs, free = state.jobs, env.by_resource(env.controls.view(state))
    wait = jnp.log1p(jnp.maximum(state.tick - jobs.arrival, 0).astype(jnp.float32)) / 3
    demand = env.by_resource(jobs.usage).max(1)
    of_job = state.pending * jnp.vstack([state.pending, urgency(jobs.length), wait, demand])
    of_machine = jnp.vstack([jnp.ones(free.shape[-1]), free[:, 0], free.mean(1)])
    columns = [
        mask,
        jnp.arange(mask.size) == 0,
        (job != NONE) * of_job[:, job],
        (shown != NONE) * of_machine[:, shown],
    ]
    status = [state.pending.mean(), state.running.mean(), state.completed.mean()]
    return {
        "jobs": (mask * jnp.vstack(columns)).T.astype(jnp.float32),
        "status": jnp.stack(status, dtype=jnp.float32),
    }
