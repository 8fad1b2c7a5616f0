"""Named objectives, for `jaxrl.grpo(env, objective=recipes.dapo())` or `objective=dapo`.

Each is a short chain of parts: copy one to change more than its arguments. Shared arguments:
    kl_weight: of `kl_loss` against the starting policy. None keeps no such policy.
    entropy_weight: of `entropy_bonus`.
    low, high: the ratio is clipped to `[1 - low, 1 + high]`.
"""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxrl import objectives as obj
from jaxrl.core.policy import Policy
from jaxrl.core.settings import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Scalar,
    checked,
    with_defaults,
)
from jaxrl.core.trajectory import Trajectory
from jaxrl.objectives.objective import Objective
from jaxrl.objectives.parts import Term
from jaxrl.objectives.policy_losses import Per
from jaxrl.objectives.supervised import Emphasis, Share

__all__ = [
    "asymre",
    "chord",
    "cispo",
    "clip_b",
    "clip_v",
    "dapo",
    "distill",
    "dpo",
    "dr_grpo",
    "gigpo",
    "grpo",
    "gspo",
    "jsd",
    "mix",
    "multi_step_grpo",
    "opmd",
    "ppo",
    "raft",
    "rec",
    "reinforce_plus_plus",
    "remax",
    "rloo",
    "sapo",
    "sft",
    "sppo",
    "topr",
]

KLWeight = NonNegative | None
_KL = 0.001


def _regularized(
    core: Objective, kl_weight: Scalar | None, entropy_weight: Scalar, *kl_also_among: str
) -> Objective:
    terms = *core.terms.values(), obj.entropy_bonus(entropy_weight)
    if kl_weight is None:
        return obj.chain(*core.transforms, *terms)
    kl = obj.kl_loss(kl_weight, "k2").replace(among=("keep", *kl_also_among))
    return obj.chain(*core.transforms, obj.reference_policy(), *terms, kl)


def _clipped(low: Scalar, high: Scalar) -> Term:
    return obj.clipped_surrogate(low, high, dual_clip=3.0)


@checked()
def grpo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Returns standardised within each group (Shao et al. 2024)."""
    core = obj.chain(obj.group_relative(), _clipped(low, high))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def dr_grpo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    length: Positive | None = None,
    kl_weight: KLWeight = None,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO that divides neither by the std nor by an episode's length (Liu et al. 2025)."""
    loss = obj.clipped_surrogate(low, high).replace(aggregation=obj.slot_mean(length))
    core = obj.chain(obj.group_relative(scale=None), loss)
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def dapo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.28,
    rounds: Count = 3,
    length_weight: NonNegative = 1.0,
    length_limit: Positive | None = None,
    length_zone: Positive | None = None,
    mask_cut: bool = True,
    kl_weight: KLWeight = None,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """A wider upper clip, on groups of mixed success that end in time (Yu et al. 2025).

    Where `rollout_length` cuts every episode, as in an endless env, set `mask_cut=False`.
    """
    core = obj.chain(
        obj.dynamic_sampling(rounds),
        obj.length_penalty(length_weight, length_limit, length_zone),
        *([obj.mask_truncated(time_limits=False)] if mask_cut else []),
        obj.group_relative(),
        obj.clipped_surrogate(low, high),
    )
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def gspo(
    *,
    low: Fraction = 3e-4,
    high: NonNegative = 4e-4,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO with one ratio for each whole episode (Zheng et al. 2025)."""
    loss = obj.clipped_surrogate(low, high, per="sequence").replace(aggregation=obj.sequence_mean)
    core = obj.chain(obj.group_relative(), loss)
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def cispo(
    *,
    low: Fraction = 1.0,
    high: NonNegative = 0.28,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO that clips each sample's weight rather than its update (MiniMax 2025)."""
    core = obj.chain(obj.group_relative(), obj.policy_gradient((obj.importance(low, high),)))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def sapo(
    *,
    positive: Positive = 1.0,
    negative: Positive = 1.05,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO with a smooth gate for a clip (Gao et al. 2025)."""
    core = obj.chain(obj.group_relative(), obj.gated_surrogate(positive, negative))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def rloo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """The baseline is the mean of the group's other episodes (Ahmadian et al. 2024)."""
    core = obj.chain(obj.leave_one_out(), _clipped(low, high))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def remax(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """The baseline is the greedy policy's return (Li et al. 2024)."""
    core = obj.chain(obj.returns(), obj.greedy_baseline(), _clipped(low, high))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def reinforce_plus_plus(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Rewards to go, standardised over the whole batch (Hu 2025)."""
    core = obj.chain(obj.returns(), obj.normalize_advantages(), _clipped(low, high))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def ppo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    lam: Fraction = 1.0,
    value_clip: Positive | None = 0.5,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """PPO with a critic, in the form that is usual for language models."""
    core = obj.chain(
        obj.gae(lam),
        obj.normalize_advantages(),
        _clipped(low, high),
        obj.value_loss(1.0, value_clip),
    )
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def opmd(
    *,
    tau: NonNegative = 1.0,
    temperature: Positive | None = None,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Online policy mirror descent (Kimi Team 2025). A `temperature` makes the baseline soft."""
    centre = (
        obj.group_relative(scale=None) if temperature is None else obj.soft_baseline(temperature)
    )
    core = obj.chain(centre, obj.policy_gradient(weight=1 / (1 + tau)))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def asymre(
    *,
    shift: Scalar = -0.1,
    tau: NonNegative = 1.0,
    kl_weight: KLWeight = None,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """A baseline below the mean, which leans towards successes (Arnal et al. 2025)."""
    core = obj.chain(
        obj.group_relative(scale=None, shift=shift), obj.policy_gradient(weight=1 / (1 + tau))
    )
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def sppo(
    *, epsilon: NonNegative = 0.3, kl_weight: KLWeight = None, entropy_weight: NonNegative = 0.0
) -> Objective:
    """The policy gradient, for ratios within a factor `1 + ε` of 1 (Vaswani et al. 2022)."""
    region = obj.trust_region(epsilon / (1 + epsilon), epsilon, "both")
    core = obj.chain(obj.group_relative(scale=None), obj.policy_gradient((region,), relative=True))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def topr(
    *, threshold: Scalar = 0.0, kl_weight: KLWeight = _KL, entropy_weight: NonNegative = 0.0
) -> Objective:
    """No baseline, and tapered failures (Le Roux et al. 2025). Failures must earn less than 0."""
    core = obj.chain(obj.episode_score(), obj.policy_gradient((obj.tapered_importance(threshold),)))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def rec(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    sides: Literal["one", "both", "ring"] | None = None,
    importance: bool = False,
    per: Per = "step",
    scale: Literal["group"] | None = None,
    balance: bool = False,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Group-relative REINFORCE, with clipping and importance apart (Yao et al. 2025)."""
    factors = [obj.importance(per=per)] if importance else []
    if sides == "ring":
        factors.append(obj.trust_ring(low, high))
    elif sides is not None:
        factors.append(obj.trust_region(low, high, sides, per))
    aggregation = obj.sample_mean if per == "step" else obj.sequence_mean
    loss = obj.policy_gradient(tuple(factors)).replace(aggregation=aggregation)
    core = obj.chain(obj.group_relative(scale=scale, ddof=0, balance=balance), loss)
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def clip_b(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    deviations: NonNegative = 2.5,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO without the samples that lower the entropy most, by the batch's standard."""
    masks = obj.policy_entropy(), obj.batch_entropy_mask(deviations)
    core = obj.chain(obj.group_relative(), *masks, _clipped(low, high))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def clip_v(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    deviations: NonNegative = 8.5,
    most: Fraction = 1e-4,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO without the samples that lower the entropy most, by the policy's own standard."""
    masks = obj.policy_entropy(), obj.policy_entropy_mask(deviations, most)
    core = obj.chain(obj.group_relative(), *masks, _clipped(low, high))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def multi_step_grpo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    per_step: bool = False,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO on each episode's last reward alone; `per_step` shares it out among the steps."""
    sharing = [obj.divide_by_length()] if per_step else []
    core = obj.chain(obj.last_reward(), obj.group_relative(), *sharing, _clipped(low, high))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def gigpo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    step_weight: NonNegative = 1.0,
    scale: Literal["group"] | None = None,
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Also compares the steps that were taken in the same state (Feng et al. 2025)."""
    core = obj.chain(obj.group_in_group(step_weight, scale=scale), _clipped(low, high))
    return _regularized(core, kl_weight, entropy_weight)


@checked()
def distill(
    teacher: Policy,
    *,
    weight: NonNegative = 1.0,
    mixture: Fraction = 0.0,
    temperature: Positive = 1.0,
) -> Objective:
    """Follow a teacher's probabilities on the student's own episodes (Agarwal et al. 2024)."""
    advantage = obj.distillation(weight, mixture, temperature)
    return obj.chain(obj.teacher_policy(teacher), advantage, _clipped(0.2, 0.2))


jsd = with_defaults(distill, "jsd", "`distill` by the Jensen-Shannon divergence.", mixture=0.5)


@checked()
def sft(expert: Trajectory | None = None, *, emphasis: Emphasis | None = None) -> Objective:
    """Imitate an expert's episodes or, without any, the batch that `update` is given."""
    loss = obj.imitation_loss(emphasis=emphasis)
    if expert is None:
        return obj.chain(loss)
    return obj.chain(obj.expert_episodes(expert, 1.0), loss.replace(among=("expert",)))


@checked()
def raft(*, threshold: Scalar = 1.0) -> Objective:
    """Imitate the policy's own episodes that earn at least `threshold` (Dong et al. 2023)."""
    return obj.chain(obj.filter_reward(threshold), obj.imitation_loss())


@checked()
def dpo(
    *, beta: Positive = 0.1, label_smoothing: Fraction = 0.0, kl_weight: NonNegative = _KL
) -> Objective:
    """Prefer the better of each pair of episodes (Rafailov et al. 2023)."""
    losses = obj.preference_loss(beta, label_smoothing), obj.kl_loss(kl_weight, "k2")
    return obj.chain(obj.rank_pairs(), obj.reference_policy(), *losses)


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
    kl_weight: KLWeight = _KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """`1 - μ` of GRPO and μ of imitating an expert, whose episodes fill `share` of each batch.

    μ rises from 0 to `peak` over `warmup` iterations, then falls along a cosine to `valley`, by
    default `peak`, over `decay` more. It is logged as `expert_weight`. A language learner
    brings its own expert.
    """
    weight = _rise_and_fall(peak, peak if valley is None else valley, warmup, decay)
    own = _clipped(low, high).replace(weight=lambda batch: 1 - batch["expert_weight"])
    copied = obj.imitation_loss(emphasis=emphasis).replace(
        weight=lambda batch: batch["expert_weight"], among=("expert",)
    )
    data = [] if expert is None else [obj.expert_episodes(expert, share)]
    core = obj.chain(
        *data, obj.schedule("expert_weight", weight), obj.group_relative(), own, copied
    )
    return _regularized(core, kl_weight, entropy_weight, "expert")


chord = with_defaults(
    mix,
    "chord",
    "`mix`, imitating most where the policy is unsure (Zhang et al. 2025).",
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
