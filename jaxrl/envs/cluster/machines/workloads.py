"""Where jobs come from: a draw for the episode, the user's own, or an endless stream."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import UsageError
from jaxrl.core.settings import is_traced
from jaxrl.envs.cluster.ledger import urgency
from jaxrl.envs.cluster.machines.fitting import TOLERANCE
from jaxrl.envs.cluster.machines.state import NONE, ClusterState, Jobs, length_of

if TYPE_CHECKING:
    from jaxrl.envs.cluster.machines.env import Cluster

_LATEST_ARRIVAL = 10**9


def episode_jobs(env: "Cluster", key: Array) -> Jobs:
    length_key, demand_key, arrival_key = jax.random.split(key, 3)
    if env.usage is None:
        usage, length = _draw(env, length_key, demand_key)
    else:
        usage = env.pack(env.usage)
        length = length_of(usage)
    if env.arrival is not None:
        arrival = jnp.asarray(env.arrival, jnp.int32)
    elif env.offline:
        arrival = jnp.zeros(env.n_jobs, jnp.int32)
    else:
        arrival = jax.random.poisson(arrival_key, env.poisson_lambda, (env.n_jobs,), jnp.int32)
        if env.workload == "original" and env.shape:
            arrival = jnp.minimum(arrival, env.ticks_ahead - 1)
    return Jobs(usage, length, arrival)


def _draw(env: "Cluster", length_key: Array, demand_key: Array) -> tuple[Array, Array]:
    """A fifth of the jobs last 10 to 15 ticks, the rest 1 to 3; none outlasts the look-ahead."""
    order, share = jax.random.uniform(length_key, (2, env.n_jobs), jnp.float32)
    endless = env.arrival_rate is not None  # where n_jobs is only a buffer's size
    is_long = order < 0.2 if endless else jnp.argsort(order) < env.n_jobs // 5
    length = jnp.where(is_long, 10 + 6 * share, 1 + 3 * share).astype(jnp.int32)
    length = jnp.minimum(length, env.ticks_ahead)
    lasts = jnp.arange(env.ticks_ahead)[:, None] < length
    return env.draw_demand(demand_key)[:, None] * lasts, length


def with_stream_arrivals(env: "Cluster", state: ClusterState) -> ClusterState:
    """This tick's arrivals take the rows of completed jobs. Those that find none are dropped."""
    assert state.stream is not None
    assert env.arrival_rate is not None
    count_key, *jobs_keys = jax.random.split(jax.random.fold_in(state.stream, state.tick), 3)
    count = jax.random.poisson(count_key, env.arrival_rate, dtype=jnp.int32)
    usage, length = _draw(env, *jobs_keys)
    rank = jnp.cumsum(state.completed) - 1
    taken = state.completed & (rank < count)
    arrived = Jobs(usage[..., rank], length[rank], state.tick)
    return state._replace(
        jobs=jax.tree.map(lambda new, old: jnp.where(taken, new, old), arrived, state.jobs),
        start=jnp.where(taken, NONE, state.start),
        machine=jnp.where(taken, NONE, state.machine),
        ledger=state.ledger.after_arrivals(count, count - taken.sum(), urgency(length).mean()),
    )


def check_jobs(env: "Cluster") -> None:
    """Refuse jobs that could never run. Traced values are exempt."""
    if env.arrival_rate is not None and not (env.usage is None and env.arrival is None):
        raise UsageError("An endless stream draws its own jobs: drop arrival_rate, or your jobs.")
    if env.arrival is not None and np.shape(env.arrival) != (env.n_jobs,):
        raise UsageError(f"arrival has shape {np.shape(env.arrival)}, but n_jobs={env.n_jobs}.")
    if env.arrival is not None and not is_traced(env.arrival):
        ticks = np.asarray(env.arrival)
        if (wrong := ticks[~((ticks >= 0) & (ticks <= _LATEST_ARRIVAL) & (ticks % 1 == 0))]).size:
            raise UsageError(f"arrival {wrong[0]} must be a whole number from 0 to 10⁹.")
    if is_traced(env.usage) or is_traced(env.capacity):
        return
    usage = np.ones((1, *env.shape)) if env.usage is None else np.asarray(env.usage, float)
    if not np.all(np.isin(usage, (0, 1)) if env.dtype is bool else usage >= 0):
        raise UsageError(f"usage must be {'0 or 1' if env.dtype is bool else 'at least 0'}.")
    with jax.ensure_compile_time_eval():
        peak, room = np.max(env.pack(usage), axis=1), np.asarray(env.machine_capacity())
    fitting = np.all(peak[:, None] <= room[:, :, None] * (1 + TOLERANCE), axis=0).any(0)
    if env.usage is None and not fitting.all():
        raise UsageError(
            "A drawn job may need a whole machine of the default capacity, and none is so large. "
            "Raise capacity, or give jobs of your own as usage."
        )
    if not fitting.all():
        raise UsageError(
            f"Job {fitting.argmin()} is larger than every machine: lower usage or raise capacity."
        )
