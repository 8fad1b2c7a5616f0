"""Methods that pull the actor's weights back to where the last task left them."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl import objectives as obj
from jaxrl.continual.method import Method, Place, Recipe, Trained, visited, writes_for
from jaxrl.core import Env, Named, Policy, PyTree
from jaxrl.core.distributions import Deterministic, Distribution, Gaussian, Greedy
from jaxrl.core.settings import Count, NonNegative, Scalar, checked
from jaxrl.errors import UsageError
from jaxrl.learners import Learner

_LEAST_IMPORTANCE, _LEAST_VARIANCE, _LEAST_NOISE = 1e-5, 1e-6, 0.01
_STATES_AT_ONCE = 64


def drift(anchor: PyTree, importance: Scalar, weight: Scalar) -> obj.Term:
    """`Σ importance (θ - anchor)²` over the actor's weights, whatever the sample."""

    @obj.term("actor", weight=weight)
    def drift(batch: obj.Batch, nets: obj.Networks, key: Array) -> Array:
        change = ravel_pytree(nets["actor"].params)[0] - ravel_pytree(anchor)[0]
        return jnp.full(batch["mask"].shape, jnp.sum(importance * jnp.square(change)))

    return drift


class L2(Method):
    weight: NonNegative

    def learner(self, place: Place, recipe: Recipe, env: Env) -> Learner:
        learner = super().learner(place, recipe, env)
        if place.latest is None:
            return learner
        importance = 1.0 if place.kept is None else place.kept
        pull = drift(place.latest.variables.params, importance, self.weight)
        return learner.with_parts(pull)


class EWC(L2):
    """It keeps the sum of the tasks' Fisher information."""

    states: int

    def measure(self, place: Place, learner: Learner, trained: Trained, key: Array) -> Named:
        actor = Policy(learner.networks["actor"].agent, trained["actor"])
        return {"fisher": fisher(actor, visited(learner, trained, key, self.states))}

    def remember(self, place: Place, actor: Policy, measured: Named) -> tuple[Policy, PyTree]:
        network, before = super().remember(place, actor, measured)
        return network, measured["fisher"] + (0 if before is None else before)


def fisher(network: Policy, states: PyTree) -> Array:
    """`[weights]` the diagonal of the policy's Fisher information, as a mean over the states."""
    flat, unravel = ravel_pytree(network.variables.params)

    def whitened(flat: Array, obs: PyTree) -> Array:
        variables = network.variables._replace(params=unravel(flat))
        return _whitened(writes_for(network._replace(variables=variables), obs)["dist"])

    def add_chunk(total: Array, chunk: Array) -> tuple[Array, None]:
        obs = jax.tree.map(lambda x: x[jnp.minimum(chunk, count - 1)], states)
        slopes = jax.vmap(jax.jacrev(whitened), (None, 0))(flat, obs)
        each = jnp.maximum(jnp.square(slopes).sum(1), _LEAST_IMPORTANCE)
        return total + each.sum(0, where=chunk[:, None] < count), None

    count = len(jax.tree.leaves(states)[0])
    chunks = jnp.arange(count + -count % _STATES_AT_ONCE).reshape(-1, _STATES_AT_ONCE)
    return jax.lax.scan(add_chunk, jnp.zeros_like(flat), chunks)[0] / count


def _whitened(dist: Distribution) -> Array:
    """Numbers whose squared slopes add up to the Fisher information."""
    fixed = jax.lax.stop_gradient
    if isinstance(dist, Gaussian):
        std = jnp.exp(dist.log_std)
        scale = jax.lax.rsqrt(fixed(std) ** 2 + _LEAST_VARIANCE)
        return jnp.concatenate([dist.mean * scale, jnp.sqrt(2.0) * std * scale])
    if isinstance(dist, Deterministic):  # as the Gaussian that it explores with
        return 2 * dist.action / (dist.high - dist.low) / jnp.maximum(dist.noise, _LEAST_NOISE)
    if isinstance(dist, Greedy):
        return dist.logits
    choices = dist.stacked() if hasattr(dist, "stacked") else dist
    if not hasattr(choices, "log_probs"):
        raise UsageError(f"ewc does not know the Fisher information of a {type(dist).__name__}.")
    log_probs = choices.log_probs
    return jnp.ravel(fixed(jnp.exp(log_probs / 2)) * log_probs)


@checked()
def l2(weight: NonNegative = 1.0) -> Method:
    """Fine-tune, with `weight Σ (θ - θ*)²` added to the actor's loss; θ* ended the last task.

    Args:
        weight: the coefficient of the penalty.

    Returns:
        The method.
    """
    return L2(weight)


@checked()
def ewc(weight: NonNegative = 1.0, *, states: Count = 2048) -> Method:
    """Elastic weight consolidation (Kirkpatrick et al. 2017).

    It adds `weight Σ F (θ - θ*)²` to the actor's loss, where F is the tasks' summed Fisher
    information and θ* ended the last task.

    Args:
        weight: the coefficient of the penalty.
        states: the number of visited states from which F is estimated.

    Returns:
        The method.
    """
    return EWC(weight, states)
