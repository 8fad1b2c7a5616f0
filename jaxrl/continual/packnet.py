"""PackNet (Mallya and Lazebnik 2018): each task owns some of one network's weights."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.continual.method import Method, Place, Recipe, Resumed, count_weights
from jaxrl.core import Env, Named, Policy, PyTree, Variables
from jaxrl.core.settings import checked
from jaxrl.errors import UsageError
from jaxrl.learners import Learner

_FREE = jnp.iinfo(jnp.int32).max


class Masked(Resumed):
    """Only some weights train. `frozen` holds which, the others' values, and the agent's own."""

    def inner(self, variables: Variables) -> Variables:
        trains, fixed, own = variables.frozen
        params = jax.tree.map(jnp.where, trains, variables.params, fixed)
        return variables._replace(params=params, frozen=own)


def _is_shared(weights: Array) -> bool:
    """Vectors, such as biases, are few: each task has its own."""
    return weights.ndim > 1


class PackNet(Method):
    """It keeps, for each weight, the number of the task that owns it."""

    share: Any
    retraining: Any

    @property
    def phases(self) -> Mapping[str, float]:
        return {"": 1 - self.retraining, "_pruned": self.retraining}

    def check(self, learner: Learner, tasks: int) -> None:
        if self.share and self.share * tasks > 1:
            raise UsageError(f"share={self.share:g} leaves no weights for some of {tasks} tasks.")

    def learner(self, place: Place, recipe: Recipe, env: Env) -> Learner:
        if place.latest is None:
            return recipe(env)
        agent, variables = place.latest
        owner = place.task if place.phase else _FREE
        trains = jax.tree.map(lambda x: (x == owner) | (not _is_shared(x)), place.kept)
        start = variables._replace(frozen=(trains, variables.params, variables.frozen))
        return recipe(env).with_network("actor", agent=Masked(agent, start))

    def remember(self, place: Place, actor: Policy, measured: Named) -> tuple[Policy, PyTree]:
        (agent, variables), owners = super().remember(place, actor, measured)
        if place.phase:
            return Policy(agent, variables), owners

        def claim(weights: Array, owner: Array) -> Array:
            count = max(int(weights.size * (self.share or 1 / place.tasks)), 1)
            is_free = owner == _FREE
            order = jnp.argsort(jnp.where(is_free, -jnp.abs(weights), 1).ravel())
            largest = jnp.zeros(weights.size, bool).at[order[:count]].set(True)
            return jnp.where(largest.reshape(weights.shape) & is_free, place.task, owner)

        owners = owners or jax.tree.map(lambda x: jnp.full(x.shape, _FREE), variables.params)
        owners = jax.tree.map(claim, variables.params, owners)
        params = _owned(place.task, owners, variables.params, variables.params)
        return Policy(agent, variables._replace(params=params)), owners

    def network(self, place: Place, task: int) -> Policy:
        agent, own = place.networks[task]
        params = _owned(task, place.kept, place.latest.variables.params, own.params)
        return Policy(agent, own._replace(params=params))

    def size(self, place: Place) -> Array | int:
        vectors = sum(x.size for x in jax.tree.leaves(place.kept) if not _is_shared(x))
        return count_weights(place.latest) + (place.task - 1) * vectors


def _owned(task: int, owners: PyTree, shared: PyTree, own: PyTree) -> PyTree:
    """The shared weights of a task and those before it, with its own vectors."""

    def choose(owner: Array, shared: Array, own: Array) -> Array:
        return jnp.where(owner <= task, shared, 0) if _is_shared(own) else own

    return jax.tree.map(choose, owners, shared, own)


@checked()
def packnet(*, share: float | None = None, retraining: float = 0.3) -> Method:
    """PackNet (Mallya and Lazebnik 2018): prune, retrain and freeze a part of the weights per task.

    Each task trains the free weights, keeps the largest of them, and retrains those.

    Args:
        share: the share of each layer's weights that a task gets; by default an equal part.
        retraining: the share of a task's steps that come after the pruning.

    Returns:
        The method.
    """
    for name, value in {"share": 0.5 if share is None else share, "retraining": retraining}.items():
        if not 0 < value < 1:
            raise UsageError(f"{name}={value:g} must be between 0 and 1.")
    return PackNet(share, retraining)
