"""The parts of soft actor-critic (Haarnoja et al. 2018, "SAC: Algorithms and Applications").

They use three networks. `actor` writes `dist`. `critic` writes `q` for an ensemble of critics:
`[critics]` for the input `action`, or `[critics, n]` if the actions are discrete. `temperature`
writes α as `temperature`.
"""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Named, trees
from jaxrl.core.distributions import Categorical, Distribution, TanhGaussian
from jaxrl.core.keys import derive
from jaxrl.core.settings import Scalar, checked
from jaxrl.errors import UsageError
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Figures, Term, Transform, transform


def _temperature(batch: Batch, nets: Networks) -> Array:
    return nets["temperature"](batch)["temperature"]


def _entropy(dist: Distribution, key: Array) -> Array:
    if isinstance(dist, Categorical):
        return dist.entropy()
    return -dist.log_prob(dist.sample(key))


def _soft_value(
    dist: Distribution,
    critic: Callable[..., Named],
    batch: Batch,
    alpha: Array,
    key: Array,
    pool: Callable[..., Array] = jnp.min,
) -> Array:
    """`E[min Q - α log π]`: exact over discrete actions, else from one reparameterised draw."""
    if isinstance(dist, Categorical):
        return dist.expect(pool(critic(batch)["q"], -2)) + alpha * dist.entropy()
    draw = dist.sample(key)
    return pool(critic(batch, action=dist.to_action(draw))["q"], -1) - alpha * dist.log_prob(draw)


def soft_bootstrap() -> Transform:
    """SAC's soft value `E[min Q̄(s′, a′) - α log π(a′|s′)]`, from the target critics.

    Returns:
        A transform that writes `next_value`.
    """

    @transform
    def soft_bootstrap(batch: Batch, nets: Networks, key: Array) -> Batch:
        dist, critic = nets["actor"].next(batch)["dist"], nets["critic"].target.next
        alpha = _temperature(batch, nets)
        return batch | {"next_value": _soft_value(dist, critic, batch, alpha, key)}

    return soft_bootstrap


def cross_q_loss() -> Term:
    """The soft TD error's half square, without target weights (Bhatt et al. 2024, CrossQ).

    The critics take each step and its successor in one pass, so that batch normalisation sees
    both. It is summed over the critics, and logs `q`.

    Returns:
        A term that trains `critic`.
    """

    def loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        critic, dist = nets["critic"], nets["actor"].next(batch)["dist"]
        if not trees.is_empty((critic.carry, critic.torso and critic.torso.carry)):
            raise UsageError("cross_q_loss needs critics that are not recurrent. Use sac.")
        draw = dist.sample(derive(key, 0))
        now = Batch({name: batch[name] for name in ("obs", "action", "first", "live")})
        action = dist.to_action(draw).reshape(batch["action"].shape)
        later = now | {"obs": batch["next_obs"], "action": action}
        both = jax.tree.map(lambda *x: jnp.concatenate(x), now, later)
        q, next_q = jnp.split(critic(both, action=both["action"])["q"], 2)
        next_value = next_q.min(-1) - _temperature(batch, nets) * dist.log_prob(draw)
        target = maths.td_target(batch["reward"], next_value, batch["terminated"], batch.discount)
        error = q - jax.lax.stop_gradient(target)[..., None]
        return optax.l2_loss(error).sum(-1), {"q": q.mean(-1)}

    return Term("cross_q_loss", loss, ("critic",))


@checked()
def soft_actor_loss(over_critics: Literal["min", "mean"] = "min") -> Term:
    """`E[α log π(a|s) - Q(s, a)]`, whose minimum is the policy softmax(Q / α).

    Args:
        over_critics: how the critics' values become Q.

    Returns:
        A term that trains `actor`, and reads `critic` and `temperature`.
    """
    pool = jnp.min if over_critics == "min" else jnp.mean

    def loss(batch: Batch, nets: Networks, key: Array) -> Array:
        dist = nets["actor"](batch)["dist"]
        return -_soft_value(dist, nets["critic"], batch, _temperature(batch, nets), key, pool)

    return Term("soft_actor_loss", loss, ("actor",))


def _usual_entropy(dist: Distribution) -> Array:
    if isinstance(dist, Categorical):
        legal = dist.logits.shape[-1] if dist.mask is None else dist.mask.sum(-1)
        return 0.5 * jnp.log(jnp.maximum(legal, 1).astype(jnp.float32))
    # -1 per dimension for actions in [-1, 1], moved so that the action's units do not matter.
    radius = (dist.high - dist.low) / 2 if isinstance(dist, TanhGaussian) else 1.0
    return jnp.sum(jnp.log(radius) - jnp.ones_like(dist.mode()), axis=-1)


def temperature_loss(target_entropy: Scalar | None = None) -> Term:
    """Automatic entropy tuning, `α (entropy - target)`: α falls while the entropy is too high.

    Args:
        target_entropy: by default -1 per dimension for actions in [-1, 1], or half the entropy of a
            uniform choice among the legal actions.

    Returns:
        A term that trains `temperature`, and logs `alpha` and `entropy`.
    """

    def loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        alpha, dist = _temperature(batch, nets), nets["actor"](batch)["dist"]
        entropy = _entropy(dist, key)
        target = _usual_entropy(dist) if target_entropy is None else target_entropy
        return alpha * (entropy - target), {"alpha": alpha, "entropy": entropy}

    return Term("temperature_loss", loss, ("temperature",))
