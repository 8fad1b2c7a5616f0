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
    """Replace `log_prob` with the actor's own, where the sampler's arithmetic differs from it."""

    @transform
    def rescore(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch | {"log_prob": log_prob(nets["actor"], batch)}

    return rescore


def reference_policy() -> Transform:
    """Keep the actor as it was at the start, and write its `reference_log_prob` of each action.

    A recurrent reference starts each batch from the acting policy's memory.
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
    """An estimate of the KL divergence from `reference_policy()`; see `maths.kl_estimate`."""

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
    """Take `weight` times the acting policy's KL from `reference_policy()` off each reward.

    Logs `kl`, the mean over columns of their means, and `kl_weight`. With a `target` for that KL
    the weight adapts, by at most 20% per `horizon` columns (Ziegler et al. 2019).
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
    """Write a teacher's `teacher_log_prob` of each action. Its variables join the learner's state.

    It must write the same kind of `dist` as the actor. One with memory needs whole episodes.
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
    """Write an `advantage` that leads to the teacher, whatever the rewards (Agarwal et al. 2024).

    `mixture` is that of `maths.distillation`; `temperature` divides both log-probabilities.
    """

    @transform
    def distillation(batch: Batch, nets: Networks, key: Array) -> Batch:
        own, theirs = batch["log_prob"] / temperature, batch["teacher_log_prob"] / temperature
        return with_advantage(batch, weight * maths.distillation(own, theirs, mixture))

    return distillation
