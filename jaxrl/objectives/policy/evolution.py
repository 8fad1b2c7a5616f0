"""Evolution strategies: the policy gradient, with an actor's parameters as the action.

In a population's batch a column is one member and a row is one episode, the same for all members.
"""

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl.core.settings import NonNegative, checked
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Term, Transform, term, transform


def centered_ranks() -> Transform:
    """Rank a population's members by mean reward (fitness shaping, Salimans et al. 2017).

    Equal members share a rank, and one whose reward is NaN comes last.

    Returns:
        A transform that writes `advantage`, from -0.5 to 0.5.
    """

    @transform
    def centered_ranks(batch: Batch, nets: Networks, key: Array) -> Batch:
        fitness = jnp.nan_to_num(batch["reward"].mean(0), nan=-jnp.inf)
        ordered, last = jnp.sort(fitness), fitness.size - 1
        below, up_to = (jnp.searchsorted(ordered, fitness, side) for side in ("left", "right"))
        rank = (below + up_to - 1).astype(jnp.float32) / (2 * last) - 0.5
        return batch | {"advantage": jnp.broadcast_to(rank, batch["reward"].shape)}

    return centered_ranks


def search_gradient() -> Term:
    """`-A log N(member; θ, σ²)` up to a constant, whose gradient is `-A ε / σ` for the noise ε.

    Returns:
        A term that trains `actor` in a `Population`, and needs `advantage`.
    """

    @term("actor")
    def search_gradient(batch: Batch, nets: Networks, key: Array) -> Array:
        noise = (batch["member"] - ravel_pytree(nets["actor"].params)[0]) / batch["sigma"]
        return batch["advantage"] * 0.5 * jnp.sum(jnp.square(noise), axis=-1)

    return search_gradient


@checked()
def weight_penalty(weight: NonNegative, network: str = "actor") -> Term:
    """The L2 penalty `½ Σ θ²`.

    Args:
        weight: its coefficient.
        network: the network whose parameters count.

    Returns:
        A term that trains that network.
    """

    @term(network, weight=weight)
    def weight_penalty(batch: Batch, nets: Networks, key: Array) -> Array:
        size = 0.5 * jnp.sum(jnp.square(ravel_pytree(nets[network].params)[0]))
        return jnp.broadcast_to(size, batch["mask"].shape)

    return weight_penalty
