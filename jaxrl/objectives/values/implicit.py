"""The parts of implicit Q-learning (Kostrikov et al. 2022), which values only recorded actions.

They use three networks: `actor` writes `dist`, `critic` writes `q`, and `value` writes `value`.
"""

import jax.numpy as jnp
from jax import Array

from jaxrl.core.settings import Fraction, NonNegative, Positive, checked
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Figures, Term, Transform, term, transform
from jaxrl.objectives.policy.losses import log_prob
from jaxrl.objectives.values.temporal_difference import taken_q


def value_bootstrap() -> Transform:
    """Bootstrap from the `value` network, as IQL does.

    Returns:
        A transform that writes `next_value`, and the mask `bootstrapped`, which is false where the
        data set lacks the next observation.
    """

    @transform
    def value_bootstrap(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch | {
            "next_value": nets["value"].next(batch)["value"],
            "bootstrapped": batch["mask"] & batch.get("has_next", True),
        }

    return value_bootstrap


def q_advantage() -> Transform:
    """The advantage `min Q̄(s, a) - V(s)`, from the target critics and the `value` network.

    Returns:
        A transform that writes `advantage`, and the first of those terms as `target_q`.
    """

    @transform
    def q_advantage(batch: Batch, nets: Networks, key: Array) -> Batch:
        q = taken_q(nets["critic"].target, batch).min(-1)
        return batch | {"target_q": q, "advantage": q - nets["value"](batch)["value"]}

    return q_advantage


@checked()
def expectile_loss(expectile: Fraction = 0.7) -> Term:
    """Expectile regression, `|τ - 1(u < 0)| u²` for `u = Q̄ - V` (Kostrikov et al. 2022, eq. 5).

    Args:
        expectile: τ. At 0.5, V is the mean over the data's actions; towards 1 it nears their best.

    Returns:
        A term that trains `value`, needs `target_q`, and logs `value`.
    """

    @term("value")
    def expectile_loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        value = nets["value"](batch)["value"]
        gap = batch["target_q"] - value
        return jnp.where(gap < 0, 1 - expectile, expectile) * jnp.square(gap), {"value": value}

    return expectile_loss


@checked()
def weighted_imitation_loss(beta: NonNegative = 3.0, most: Positive = 100.0) -> Term:
    """Advantage-weighted regression, `-exp(β A) log π(a|s)` (Kostrikov et al. 2022, eq. 7).

    Args:
        beta: β, the inverse temperature.
        most: the largest weight.

    Returns:
        A term that trains `actor`, needs `advantage`, and logs `weight`.
    """

    @term("actor")
    def weighted_imitation_loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        weight = jnp.exp(jnp.minimum(beta * batch["advantage"], jnp.log(most)))
        return -weight * log_prob(nets["actor"], batch), {"weight": weight}

    return weighted_imitation_loss
