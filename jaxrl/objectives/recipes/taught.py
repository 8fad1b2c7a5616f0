"""Recipes that learn from a teacher, an expert or preferences."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxrl import objectives as obj
from jaxrl.core import Policy, Trajectory
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Fraction, NonNegative, Positive, Scalar, checked, with_defaults
from jaxrl.objectives.objective import Objective
from jaxrl.objectives.policy.supervised import Emphasis, Share
from jaxrl.objectives.recipes.arguments import SETTINGS
from jaxrl.objectives.recipes.shared import USUAL_KL, KLWeight, clipped, regularized


@checked()
def distill(
    teacher: Policy,
    *,
    weight: NonNegative = 1.0,
    mixture: Fraction = 0.0,
    temperature: Positive = 1.0,
) -> Objective:
    """On-policy distillation from a teacher, on the student's episodes (Agarwal et al. 2024).

    Args:
        teacher: a policy with the actor's kind of distribution.
        weight: a factor on the advantage.
        mixture: 0 gives the reverse KL, 1 the forward KL, and others a Jensen-Shannon divergence.
        temperature: it divides both log-probabilities.

    Returns:
        The objective.
    """
    advantage = obj.distillation(weight, mixture, temperature)
    return obj.chain(obj.teacher_policy(teacher), advantage, clipped(0.2, 0.2))


jsd = with_defaults(distill, "jsd", "`distill` by the Jensen-Shannon divergence.", mixture=0.5)


@shares_arguments(SETTINGS)
@checked()
def sft(expert: Trajectory | None = None, *, emphasis: Emphasis | None = None) -> Objective:
    """Supervised fine-tuning, or behaviour cloning.

    Args:
        expert: episodes from `jaxrl.record` to imitate; by default the batch that `update` is
            given.

    Returns:
        The objective.
    """
    loss = obj.imitation_loss(emphasis=emphasis)
    if expert is None:
        return obj.chain(loss)
    return obj.chain(obj.expert_episodes(expert, 1.0), loss.replace(among=("expert",)))


@checked()
def raft(*, threshold: Scalar = 1.0) -> Objective:
    """RAFT: imitate the policy's own good episodes (rejection sampling, Dong et al. 2023).

    Args:
        threshold: the least return of an episode that is imitated.

    Returns:
        The objective.
    """
    return obj.chain(obj.filter_reward(threshold), obj.imitation_loss())


@checked()
def dpo(
    *, beta: Positive = 0.1, label_smoothing: Fraction = 0.0, kl_weight: NonNegative = USUAL_KL
) -> Objective:
    """DPO: prefer the better of each pair of episodes (Rafailov et al. 2023).

    Args:
        beta: the scale of the implicit reward, β (log π - log π_ref).
        label_smoothing: the probability that a pair's order is wrong.
        kl_weight: the coefficient of a `k2` KL loss against the starting policy.

    Returns:
        The objective.
    """
    losses = obj.preference_loss(beta, label_smoothing), obj.kl_loss(kl_weight, "k2")
    return obj.chain(obj.rank_pairs(), obj.reference_policy(), *losses)


@shares_arguments(SETTINGS)
@checked()
def mix(
    expert: Trajectory | None = None,
    *,
    share: Share = 0.5,
    peak: Fraction = 0.1,
    valley: Fraction | None = None,
    warmup: NonNegative = 0.0,
    decay: NonNegative = 0.0,
    emphasis: Emphasis | None = None,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Mix `1 - μ` of GRPO's loss with μ of imitating an expert. μ is logged as `expert_weight`.

    Args:
        expert: episodes from `jaxrl.record`. A language learner brings its own.
        share: their share of each batch.
        peak: the highest μ.
        valley: the final μ; by default `peak`.
        warmup: the iterations over which μ rises from 0 to `peak`.
        decay: the further iterations over which it falls along a cosine to `valley`.

    Returns:
        The objective.
    """
    weight = _rise_and_fall(peak, peak if valley is None else valley, warmup, decay)
    own = clipped(low, high).replace(weight=lambda batch: 1 - batch["expert_weight"])
    copied = obj.imitation_loss(emphasis=emphasis).replace(
        weight=lambda batch: batch["expert_weight"], among=("expert",)
    )
    data = [] if expert is None else [obj.expert_episodes(expert, share)]
    core = obj.chain(
        *data, obj.schedule("expert_weight", weight), obj.group_relative(), own, copied
    )
    return regularized(core, kl_weight, entropy_weight, "expert")


chord = with_defaults(
    mix,
    "chord",
    "CHORD: `mix`, imitating most where the policy is unsure (Zhang et al. 2025).",
    emphasis="uncertain",
)


def _rise_and_fall(
    peak: Scalar, valley: Scalar, warmup: Scalar, decay: Scalar
) -> Callable[[Array], Array]:
    def value_at(count: Array) -> Array:
        fallen = jnp.where(count >= warmup + decay, 1, (count - warmup) / jnp.maximum(decay, 1e-9))
        falling = valley + (peak - valley) * (1 + jnp.cos(jnp.pi * fallen)) / 2
        return jnp.where(count < warmup, peak * count / jnp.maximum(warmup, 1e-9), falling)

    return value_at
