"""DeepRM's two observations. Every value lies in [0, 1]."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxrl.envs.cluster.deeprm.state import (
    LARGEST_DEMAND,
    LONGEST_JOB,
    NONE,
    RESOURCES,
    DeepRMState,
)
from jaxrl.envs.cluster.ledger import urgency

if TYPE_CHECKING:
    from jaxrl.envs.cluster.deeprm.env import DeepRM

JOB_COLUMNS = ("present", "length", "urgency", "demand_0", "demand_1", "starts_now", "delay")
STATUS_ENTRIES = ("elapsed", "arrivals_over", "backlog")
_LONGEST_GAP_SHOWN = 10


def shapes(env: "DeepRM") -> dict[str, tuple[int, ...]]:
    if env.observation == "image":
        width = RESOURCES * (env.capacity + env.slots * LARGEST_DEMAND) + _backlog_width(env) + 1
        return {"image": (env.horizon, width)}
    return {
        "jobs": (env.slots, len(JOB_COLUMNS)),
        "free": (env.horizon, RESOURCES),
        "status": (len(STATUS_ENTRIES),),
    }


def compact(env: "DeepRM", state: DeepRMState) -> dict[str, Array]:
    """A row of `JOB_COLUMNS` per slot, the free share of each resource over time, and status."""
    length, demand = state.waiting
    delay = jnp.where(state.offsets == NONE, env.horizon, state.offsets) * (length > 0)
    columns = [
        length > 0,
        length / LONGEST_JOB,
        urgency(length),
        *(demand.T / env.capacity),
        state.offsets == 0,
        delay / env.horizon,
    ]
    status = [
        jnp.minimum(state.tick / env.ticks, 1) if env.ticks else 0,
        state.tick >= env.ticks if env.ticks else 0,
        state.in_backlog.sum() / max(env.backlog, 1),
    ]
    return {
        "jobs": jnp.stack(columns, axis=1, dtype=jnp.float32),
        "free": (state.free / env.capacity).astype(jnp.float32),
        "status": jnp.stack(status, dtype=jnp.float32),
    }


def image(env: "DeepRM", state: DeepRMState) -> dict[str, Array]:
    """The paper's picture, with time running down. Occupied units are 1, whichever job has them."""
    length, demand = state.waiting
    rows = jnp.arange(env.horizon)
    blocks = []
    for resource in range(RESOURCES):
        used = env.capacity - state.free[:, resource]
        blocks.append(jnp.arange(env.capacity) < used[:, None])
        lasts = rows[:, None] < length
        needs = jnp.arange(LARGEST_DEMAND) < demand[:, resource, None]
        blocks.append((lasts[:, :, None] & needs).reshape(env.horizon, -1))
    cells = jnp.arange(env.horizon * _backlog_width(env)).reshape(env.horizon, _backlog_width(env))
    blocks.append(cells < state.in_backlog.sum())
    gap = jnp.minimum(state.tick - state.last_arrival, _LONGEST_GAP_SHOWN) / _LONGEST_GAP_SHOWN
    blocks.append(jnp.full((env.horizon, 1), gap))
    return {"image": jnp.concatenate(blocks, axis=1, dtype=jnp.float32)}


def _backlog_width(env: "DeepRM") -> int:
    return -(-env.backlog // env.horizon)
