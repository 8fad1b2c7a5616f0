"""Objectives: chains of transforms, which prepare a batch, and terms, which give losses.

    chain(gae(), normalize_advantages(), clipped_surrogate(), value_loss(), entropy_bonus(0.01))

The formulas underneath are plain array functions in `jaxrl.objectives.maths`.
"""

from jaxrl.objectives import maths
from jaxrl.objectives.advantages import (
    gae,
    group_relative,
    normalize_advantages,
    returns,
    scale_rewards,
)
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.evolution import centered_ranks, search_gradient, weight_penalty
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.objective import Objective, chain
from jaxrl.objectives.parts import (
    Aggregation,
    Term,
    Transform,
    sample_mean,
    sequence_mean,
    term,
    transform,
)
from jaxrl.objectives.policy_gradient import (
    clipped_surrogate,
    entropy_bonus,
    kl_penalty,
    reference_policy,
    value_loss,
)
from jaxrl.objectives.soft import soft_actor_loss, soft_critic_loss, temperature_loss

__all__ = [
    "Aggregation",
    "Batch",
    "Networks",
    "Objective",
    "Term",
    "Transform",
    "centered_ranks",
    "chain",
    "clipped_surrogate",
    "entropy_bonus",
    "gae",
    "group_relative",
    "kl_penalty",
    "maths",
    "normalize_advantages",
    "reference_policy",
    "returns",
    "sample_mean",
    "scale_rewards",
    "search_gradient",
    "sequence_mean",
    "soft_actor_loss",
    "soft_critic_loss",
    "temperature_loss",
    "term",
    "transform",
    "value_loss",
    "weight_penalty",
]
