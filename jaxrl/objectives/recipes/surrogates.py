"""Recipes with a clipped or gated ratio: GRPO, PPO and their relatives."""

from typing import Literal

from jaxrl import objectives as obj
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Count, Fraction, NonNegative, Positive, checked
from jaxrl.objectives.objective import Objective
from jaxrl.objectives.recipes.arguments import SETTINGS
from jaxrl.objectives.recipes.shared import USUAL_KL, KLWeight, clipped, regularized


@shares_arguments(SETTINGS)
@checked()
def grpo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO: returns standardised within each group, and a clipped loss (Shao et al. 2024).

    Returns:
        The objective.
    """
    core = obj.chain(obj.group_relative(), clipped(low, high))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def dr_grpo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    length: Positive | None = None,
    kl_weight: KLWeight = None,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Dr. GRPO: no division by the group's std or by an episode's length (Liu et al. 2025).

    Args:
        length: the constant that divides each episode's loss; by default `rollout_length`.

    Returns:
        The objective.
    """
    loss = obj.clipped_surrogate(low, high).replace(aggregation=obj.slot_mean(length))
    core = obj.chain(obj.group_relative(scale=None), loss)
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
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
    """DAPO: a higher upper clip, dynamic sampling and a length penalty (Yu et al. 2025).

    Args:
        rounds: collect up to this many times to fill the batch with groups of mixed success.
        length_weight: the penalty at the length limit.
        length_limit: that limit, in actions; by default `rollout_length`.
        length_zone: the actions before it over which the penalty grows; by default a fifth.
        mask_cut: mask the episodes that `rollout_length` cuts, unless it cuts their whole group.

    Returns:
        The objective.
    """
    core = obj.chain(
        obj.dynamic_sampling(rounds),
        obj.length_penalty(length_weight, length_limit, length_zone),
        *([obj.mask_truncated(time_limits=False, whole_groups=False)] if mask_cut else []),
        obj.group_relative(),
        obj.clipped_surrogate(low, high),
    )
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def gspo(
    *,
    low: Fraction = 3e-4,
    high: NonNegative = 4e-4,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GSPO: GRPO with one importance ratio for each whole sequence (Zheng et al. 2025).

    Returns:
        The objective.
    """
    loss = obj.clipped_surrogate(low, high, per="sequence").replace(aggregation=obj.sequence_mean)
    core = obj.chain(obj.group_relative(), loss)
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def sapo(
    *,
    positive: Positive = 1.0,
    negative: Positive = 1.05,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """SAPO: GRPO with a smooth gate in place of the clip (Gao et al. 2025).

    Args:
        positive: the gate's τ where the advantage is positive.
        negative: its τ elsewhere.

    Returns:
        The objective.
    """
    core = obj.chain(obj.group_relative(), obj.gated_surrogate(positive, negative))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def rloo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """RLOO: the baseline is the mean of the group's other episodes (Ahmadian et al. 2024).

    Returns:
        The objective.
    """
    core = obj.chain(obj.leave_one_out(), clipped(low, high))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def remax(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """ReMax: the baseline is the greedy policy's return (Li et al. 2024).

    Returns:
        The objective.
    """
    core = obj.chain(obj.returns(), obj.greedy_baseline(), clipped(low, high))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def reinforce_plus_plus(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """REINFORCE++: rewards to go, standardised over the whole batch (Hu 2025).

    Returns:
        The objective.
    """
    core = obj.chain(obj.returns(), obj.normalize_advantages(), clipped(low, high))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def ppo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    lam: Fraction = 1.0,
    value_clip: Positive | None = 0.5,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """PPO (Schulman et al. 2017) in the form that is usual for language models.

    Args:
        lam: λ of generalised advantage estimation.
        value_clip: the range of the value clipping, or None for none.

    Returns:
        The objective, which also trains a `critic`.
    """
    core = obj.chain(
        obj.gae(lam),
        obj.normalize_advantages(),
        clipped(low, high),
        obj.value_loss(1.0, value_clip),
    )
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def clip_b(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    deviations: NonNegative = 2.5,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Clip-B: GRPO without the samples that lower the entropy most within the batch.

    Args:
        deviations: as in `batch_entropy_mask`.

    Returns:
        The objective.
    """
    masks = obj.policy_entropy(), obj.batch_entropy_mask(deviations)
    core = obj.chain(obj.group_relative(), *masks, clipped(low, high))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def clip_v(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    deviations: NonNegative = 8.5,
    most: Fraction = 1e-4,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """Clip-V: GRPO without the samples that lower the entropy most for their state.

    Args:
        deviations: as in `policy_entropy_mask`.
        most: as in `policy_entropy_mask`.

    Returns:
        The objective.
    """
    masks = obj.policy_entropy(), obj.policy_entropy_mask(deviations, most)
    core = obj.chain(obj.group_relative(), *masks, clipped(low, high))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def multi_step_grpo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    per_step: bool = False,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GRPO on each episode's last reward alone.

    Args:
        per_step: divide the advantage by the episode's number of steps.

    Returns:
        The objective.
    """
    sharing = [obj.divide_by_length()] if per_step else []
    core = obj.chain(obj.last_reward(), obj.group_relative(), *sharing, clipped(low, high))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def gigpo(
    *,
    low: Fraction = 0.2,
    high: NonNegative = 0.2,
    step_weight: NonNegative = 1.0,
    scale: Literal["group"] | None = None,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """GiGPO: GRPO that also compares the steps taken in the same state (Feng et al. 2025).

    Args:
        step_weight: the coefficient of a step's advantage beside its episode's.
        scale: `"group"` divides both by their group's standard deviation.

    Returns:
        The objective.
    """
    core = obj.chain(obj.group_in_group(step_weight, scale=scale), clipped(low, high))
    return regularized(core, kl_weight, entropy_weight)
