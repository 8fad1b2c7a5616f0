"""Recipes that weigh the plain policy gradient."""

from typing import Literal

from jaxrl import objectives as obj
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Fraction, NonNegative, Positive, Scalar, checked
from jaxrl.objectives.objective import Objective
from jaxrl.objectives.policy.losses import Per
from jaxrl.objectives.recipes.arguments import SETTINGS
from jaxrl.objectives.recipes.shared import USUAL_KL, KLWeight, regularized


@shares_arguments(SETTINGS)
@checked()
def cispo(
    *,
    low: Fraction = 1.0,
    high: NonNegative = 0.28,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """CISPO: GRPO that clips each importance weight rather than the update (MiniMax 2025).

    Returns:
        The objective.
    """
    core = obj.chain(obj.group_relative(), obj.policy_gradient((obj.importance(low, high),)))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def opmd(
    *,
    tau: NonNegative = 1.0,
    temperature: Positive | None = None,
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """OPMD: online policy mirror descent (Kimi Team 2025).

    Args:
        tau: the strength of the regulariser. The loss is divided by `1 + tau`.
        temperature: use the group's log-mean-exp at this temperature as the baseline, not its mean.

    Returns:
        The objective.
    """
    centre = (
        obj.group_relative(scale=None) if temperature is None else obj.soft_baseline(temperature)
    )
    core = obj.chain(centre, obj.policy_gradient(weight=1 / (1 + tau)))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def asymre(
    *,
    shift: Scalar = -0.1,
    tau: NonNegative = 1.0,
    kl_weight: KLWeight = None,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """AsymRE: a baseline below the mean, which leans towards successes (Arnal et al. 2025).

    Args:
        shift: what is added to the group's mean.
        tau: the loss is divided by `1 + tau`.

    Returns:
        The objective.
    """
    core = obj.chain(
        obj.group_relative(scale=None, shift=shift), obj.policy_gradient(weight=1 / (1 + tau))
    )
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def sppo(
    *, epsilon: NonNegative = 0.3, kl_weight: KLWeight = None, entropy_weight: NonNegative = 0.0
) -> Objective:
    """sPPO: the policy gradient within a trust region (Vaswani et al. 2022).

    Args:
        epsilon: only probability ratios within a factor `1 + epsilon` of 1 count.

    Returns:
        The objective.
    """
    region = obj.trust_region(epsilon / (1 + epsilon), epsilon, "both")
    core = obj.chain(obj.group_relative(scale=None), obj.policy_gradient((region,), relative=True))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
@checked()
def topr(
    *, threshold: Scalar = 0.0, kl_weight: KLWeight = USUAL_KL, entropy_weight: NonNegative = 0.0
) -> Objective:
    """TOPR: no baseline, and tapered importance weights on failures (Le Roux et al. 2025).

    Args:
        threshold: an episode that earns at most this is a failure. Failures must earn less than 0.

    Returns:
        The objective.
    """
    core = obj.chain(obj.episode_score(), obj.policy_gradient((obj.tapered_importance(threshold),)))
    return regularized(core, kl_weight, entropy_weight)


@shares_arguments(SETTINGS)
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
    kl_weight: KLWeight = USUAL_KL,
    entropy_weight: NonNegative = 0.0,
) -> Objective:
    """REC: group-relative REINFORCE, with clipping and importance apart (Yao et al. 2025).

    Args:
        sides: the form of the clip, as in `trust_region` and `trust_ring`; None for no clip.
        importance: weigh each sample by its probability ratio.
        per: use each step's ratio, or its sequence's geometric mean.
        scale: `"group"` divides the advantage by its group's standard deviation.
        balance: as in `group_relative`.

    Returns:
        The objective.
    """
    factors = [obj.importance(per=per)] if importance else []
    if sides == "ring":
        factors.append(obj.trust_ring(low, high))
    elif sides is not None:
        factors.append(obj.trust_region(low, high, sides, per))
    aggregation = obj.sample_mean if per == "step" else obj.sequence_mean
    loss = obj.policy_gradient(tuple(factors)).replace(aggregation=aggregation)
    core = obj.chain(obj.group_relative(scale=scale, ddof=0, balance=balance), loss)
    return regularized(core, kl_weight, entropy_weight)
