"""Staying near a reference policy, and moving towards a teacher."""

import jax.numpy as jnp
from jax import Array

from jaxrl.core import Policy, Variables, trees
from jaxrl.core.masked import masked_count, masked_mean
from jaxrl.core.settings import Fraction, NonNegative, Positive, checked
from jaxrl.errors import UsageError
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.episodes import column_mean, require_episodes, with_advantage
from jaxrl.objectives.networks import BoundNetwork, Networks
from jaxrl.objectives.parts import Term, Transform, Transformed, term, transform
from jaxrl.objectives.policy.losses import log_prob, log_ratio


def rescore() -> Transform:
    """Recompute log π_old with the actor, where the sampler's arithmetic differs from it.

    Returns:
        A transform that rewrites `log_prob`.
    """

    @transform
    def rescore(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch | {"log_prob": log_prob(nets["actor"], batch)}

    return rescore


def reference_policy() -> Transform:
    """Keep the actor as it was at the start, as the reference of a KL term.

    A recurrent reference starts each batch from the acting policy's recurrent state.

    Returns:
        A transform that writes `reference_log_prob`.
    """

    def init(nets: Networks) -> Variables:
        return nets["actor"].variables._replace(frozen=())

    def apply(kept: Variables, batch: Batch, nets: Networks, key: Array) -> tuple[Variables, Batch]:
        actor = nets["actor"]
        variables = kept._replace(frozen=actor.variables.frozen)
        reference = BoundNetwork(actor.agent, variables, actor.key, actor.carry)
        return kept, batch | {"reference_log_prob": log_prob(reference, batch)}

    return Transform("reference_policy", apply, init)


@checked()
def kl_loss(weight: NonNegative = 0.001, estimator: maths.KLEstimator = "k3") -> Term:
    """An estimate of the KL divergence from the reference policy, as a loss.

    Args:
        weight: its coefficient.
        estimator: as in `maths.kl_estimate`.

    Returns:
        A term that trains `actor`, and needs `reference_policy()`.
    """

    @term("actor", weight=weight)
    def kl_loss(batch: Batch, nets: Networks, key: Array) -> Array:
        gap = log_prob(nets["actor"], batch) - batch["reference_log_prob"]
        drift = log_ratio(batch, nets) if "log_prob" in batch else None
        return maths.kl_estimate(jnp.where(batch["mask"], gap, 0), estimator, drift)

    return kl_loss


@checked()
def kl_penalty(
    weight: NonNegative = 0.001,
    estimator: maths.KLEstimator = "k1",
    *,
    target: Positive | None = None,
    horizon: Positive = 10_000.0,
) -> Transform:
    """Subtract the acting policy's KL divergence from the reference from each reward.

    Args:
        weight: the coefficient, or its first value if it adapts.
        estimator: as in `maths.kl_estimate`.
        target: adapt the coefficient to hold the KL here (Ziegler et al. 2019).
        horizon: it then changes by at most 20% in this many sequences.

    Returns:
        A transform that needs `reference_policy()`. It logs `kl_weight`, and `kl`, which is the
        mean over sequences of their means.
    """

    def apply(now: Array, batch: Batch, nets: Networks, key: Array) -> tuple[Array, Transformed]:
        now = jnp.asarray(weight, jnp.float32) if target is None else now
        gap = jnp.where(batch["mask"], batch["log_prob"] - batch["reference_log_prob"], 0)
        estimates = maths.kl_estimate(gap, estimator)
        kl = masked_mean(column_mean(estimates, batch["mask"]), batch.keep)
        result = batch | {"reward": batch["reward"] - now * estimates}, {"kl": kl, "kl_weight": now}
        if target is None:
            return now, result
        error = jnp.clip(kl / target - 1, -0.2, 0.2)
        return (now * (1 + error * masked_count(batch.keep) / horizon)).astype(now.dtype), result

    return Transform("kl_penalty", apply, lambda nets: jnp.asarray(weight, jnp.float32))


@checked()
def teacher_policy(teacher: Policy) -> Transform:
    """Score each action under a teacher, whose variables join the learner's state.

    Args:
        teacher: a policy with the actor's kind of `dist`. A recurrent one needs whole episodes.

    Returns:
        A transform that writes `teacher_log_prob`.
    """

    def apply(own: Variables, batch: Batch, nets: Networks, key: Array) -> tuple[Variables, Batch]:
        if not trees.is_empty(own.initial_carry):
            require_episodes(batch)
        network = BoundNetwork(
            teacher.agent, own, key, trees.repeat(own.initial_carry, batch.width)
        )
        theirs, ours = (type(net(batch).get("dist")) for net in (network, nets["actor"]))
        if theirs is not ours:
            raise UsageError(
                f"The teacher must give its actions' probabilities as the actor does, as a "
                f"{ours.__name__}. Use a policy from ppo or grpo, or imitate it with sft."
            )
        return own, batch | {"teacher_log_prob": log_prob(network, batch)}

    return Transform("teacher_policy", apply, lambda nets: teacher.variables)


@checked()
def distillation(
    weight: NonNegative = 1.0, mixture: Fraction = 0.0, temperature: Positive = 1.0
) -> Transform:
    """On-policy distillation (Agarwal et al. 2024): follow the teacher, whatever the rewards.

    Args:
        weight: a factor on the advantage.
        mixture: 0 gives the reverse KL, 1 the forward KL, and others a Jensen-Shannon divergence.
        temperature: it divides both log-probabilities.

    Returns:
        A transform that needs `teacher_policy`, and writes `advantage`.
    """

    @transform
    def distillation(batch: Batch, nets: Networks, key: Array) -> Batch:
        own, theirs = batch["log_prob"] / temperature, batch["teacher_log_prob"] / temperature
        return with_advantage(batch, weight * maths.distillation(own, theirs, mixture))

    return distillation
