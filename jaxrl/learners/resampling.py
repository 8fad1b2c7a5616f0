"""Collect again to replace the groups that an objective's filters drop."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.trajectory import Trajectory
from jaxrl.learners.learner import Learner, LearnerState, initial_carries
from jaxrl.learners.optimization import bind
from jaxrl.objectives import Objective

_Search = tuple[Array, Trajectory, Array, Array]


def kept_groups(
    learner: Learner, group_size: int, state: LearnerState, trajectory: Trajectory, key: Array
) -> Array:
    """Which groups survive the transforms up to the last one that asks for more rounds."""
    transforms = learner.objective.transforms
    count = 1 + max(index for index, part in enumerate(transforms) if part.needs.rounds > 1)
    carries = initial_carries(state.networks, learner.num_envs)
    nets = bind(learner.networks, state.networks, carries, key)
    filters, batch = Objective(tuple(transforms[:count])), learner.batch_of(trajectory)
    return (
        filters.prepare(state.objective[:count], batch, nets, key)[1]
        .keep.reshape(-1, group_size)
        .any(1)
    )


def resample(
    learner: Learner, group_size: int, state: LearnerState, first: Trajectory
) -> tuple[LearnerState, Trajectory, Array]:
    """As many kept groups as the objective's `rounds` find, and the number of rounds added."""
    survivors = functools.partial(kept_groups, learner, group_size, state)

    def lacking(search: _Search) -> Array:
        _, _, kept, added = search
        return ~kept.all() & (added + 1 < learner.objective.needs.rounds)

    def one_more_round(search: _Search) -> _Search:
        key, best, kept, added = search
        after, fresh = learner.collect(state._replace(key=key))
        kept = jnp.concatenate([kept, survivors(fresh, after.key)])
        groups = jnp.argsort(~kept, stable=True)[: kept.size // 2]
        columns = (groups[:, None] * group_size + jnp.arange(group_size)).ravel()
        return after.key, _columns_of_both(best, fresh, columns), kept[groups], added + 1

    start = state.key, first, survivors(first, state.key), jnp.zeros((), jnp.int32)
    key, trajectory, _, added = jax.lax.while_loop(lacking, one_more_round, start)
    return state._replace(key=key), trajectory, added


def _columns_of_both(old: Trajectory, new: Trajectory, columns: Array) -> Trajectory:
    """Every episode starts from the initial carry, and a group is labelled by where it lies."""
    pair = old._replace(carry=()), new._replace(carry=())
    merged = jax.tree.map(lambda *both: jnp.concatenate(both, 1)[:, columns], *pair)
    return merged._replace(carry=old.carry, extras=merged.extras | {"group": old.extras["group"]})
