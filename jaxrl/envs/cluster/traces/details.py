"""What a priority function may know of a job beyond its `Queue`: its resources and its user."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import PyTree, spaces
from jaxrl.core.env import FOR_HEURISTICS
from jaxrl.envs.cluster.nodes import CPU
from jaxrl.envs.cluster.traces.sites.requests import Layout, Request
from jaxrl.envs.cluster.traces.users import Users
from jaxrl.errors import UsageError

_COLUMNS = ("nodes", "memory", "gpus", "partition", "user", "log_run", "log_ratio", "fits")


class Details(NamedTuple):
    """Columns are float32 `[slots]`, but for the int32 `partition` and `user`."""

    nodes: Array  # for a job of single processors, the fewest that could hold it
    memory: Array  # MiB in all
    gpus: Array
    partition: Array  # its place in the cluster's description
    user: Array
    fits: Array  # 1 if there is room for it now
    fair_share: Array  # Fair Tree's factor: the part of the users who have used at least as much
    usage: Array  # the user's, where the mean user's is 1
    recent_run: Array  # a geometric mean over the user's last jobs; at first the job's estimate
    recent_ratio: Array  # likewise of run time / estimate; at first 1


def observation_spaces(layout: Layout, slots: int) -> dict[str, spaces.Box]:
    columns = dict.fromkeys(_COLUMNS, spaces.Box(-np.inf, np.inf, (slots,)))
    return columns | {"usage": spaces.Box(-np.inf, np.inf, (layout.users,))}


def observe(layout: Layout, asked: Request, users: Users, fits: Array) -> dict[str, Array]:
    parts = asked.parts.astype(jnp.float32)
    largest = jnp.max(layout.members * jnp.asarray(layout.capacity)[CPU], axis=1)
    nodes = jnp.where(asked.spreads > 0, jnp.ceil(parts / largest[asked.partition]), parts)
    amounts = nodes, parts * asked.memory, parts * asked.gpus, asked.partition, asked.user
    columns = *amounts, users.log_run[asked.user], users.log_ratio[asked.user], fits
    named = {name: x.astype(jnp.float32) for name, x in zip(_COLUMNS, columns, strict=True)}
    return named | {"usage": users.usage}


def details_of(obs: PyTree) -> Details:
    exact = obs[FOR_HEURISTICS]
    if "usage" not in exact:
        raise UsageError(
            "This priority reads details, so the env must keep them: give it a cluster, or "
            "usage_half_life=604800."
        )
    partition, user = (exact[name].astype(jnp.int32) for name in ("partition", "user"))
    everyone, own = exact["usage"], exact["usage"][user]
    return Details(
        **{name: exact[name] for name in ("nodes", "memory", "gpus", "fits")},
        partition=partition,
        user=user,
        fair_share=_at_least(everyone, own) / len(everyone),
        usage=own / jnp.maximum(everyone.mean(), 1e-9),
        recent_run=jnp.where(exact["log_run"] > 0, jnp.exp(exact["log_run"]), exact["estimate"]),
        recent_ratio=jnp.exp(exact["log_ratio"]),
    )


def _at_least(everyone: Array, own: Array) -> Array:
    """How many have used at least each amount, without a slow table of users × jobs."""
    counts, _ = jax.lax.scan(
        lambda count, usage: (count + (usage >= own), None), 0 * own, everyone, unroll=16
    )
    return counts
