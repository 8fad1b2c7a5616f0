"""What a step costs, and what an unfinished episode is charged.

Time passes only when the policy says so, so neither may let a policy gain by stopping the clock.
"""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxrl.envs.cluster.ledger import Ledger, urgency
from jaxrl.envs.cluster.machines.state import NONE, ClusterState

if TYPE_CHECKING:
    from jaxrl.envs.cluster.machines.env import Cluster

_FREE_ATTEMPTS = 8


def of(env: "Cluster", state: ClusterState, after: ClusterState) -> Array:
    """Of the step between these states."""
    present = state.pending | state.running
    per_tick = {
        "slowdown": jnp.sum(present * urgency(state.jobs.length)),
        "waiting": state.pending.sum(),
        "completion": present.sum(),
        "utilisation": 1 - used(env, state),
    }[env.reward]
    dropped = after.ledger.dropped - state.ledger.dropped
    stalls = after.stalled > _FREE_ATTEMPTS * env.controls.steps_per_placement
    ticks = after.tick > state.tick
    return jnp.where(ticks, per_tick + env.drop_penalty * dropped, stalls * env.n_jobs)


def used(env: "Cluster", state: ClusterState) -> Array:
    """The share of the cluster that is in use now."""
    free = state.free[:, 0].sum(dtype=jnp.float32)
    return 1 - free / jnp.maximum(env.machine_capacity().sum(dtype=jnp.float32), 1e-9)


def latest_start(state: ClusterState) -> Array:
    """When all the work that is left would be done, one job at a time."""
    return jnp.maximum(state.tick, state.jobs.arrival.max()) + jnp.sum(
        ~state.completed * state.jobs.length
    )


def final_ledger(env: "Cluster", state: ClusterState) -> Ledger:
    """If the episode ended here, with each job that is not placed waiting until `latest_start`."""
    if env.arrival_rate is not None:
        return state.ledger
    further = latest_start(state) - jnp.maximum(state.tick, state.jobs.arrival)
    wait = (state.start == NONE) * further.astype(jnp.float32)
    return state.ledger._replace(
        arrived=jnp.int32(env.n_jobs),
        wait=state.ledger.wait + wait.sum(),
        delay=state.ledger.delay + jnp.sum(wait * urgency(state.jobs.length)),
    )
