from . import maths as maths, recipes as recipes
from .aggregation import (
    Aggregation as Aggregation,
    sample_mean as sample_mean,
    sequence_mean as sequence_mean,
    sequence_sum as sequence_sum,
    slot_mean as slot_mean,
    sum_over as sum_over,
)
from .batch import Batch as Batch
from .networks import Networks as Networks
from .objective import Objective as Objective, chain as chain
from .parts import Term as Term, Transform as Transform, term as term, transform as transform
from .policy.divergence import (
    distillation as distillation,
    kl_loss as kl_loss,
    kl_penalty as kl_penalty,
    reference_policy as reference_policy,
    rescore as rescore,
    teacher_policy as teacher_policy,
)
from .policy.entropy import (
    batch_entropy_mask as batch_entropy_mask,
    entropy_bonus as entropy_bonus,
    policy_entropy as policy_entropy,
    policy_entropy_mask as policy_entropy_mask,
)
from .policy.evolution import (
    centered_ranks as centered_ranks,
    search_gradient as search_gradient,
    weight_penalty as weight_penalty,
)
from .policy.factors import (
    exp_advantage as exp_advantage,
    importance as importance,
    tapered_importance as tapered_importance,
    trust_region as trust_region,
    trust_ring as trust_ring,
)
from .policy.losses import (
    Factor as Factor,
    clipped_surrogate as clipped_surrogate,
    gated_surrogate as gated_surrogate,
    policy_gradient as policy_gradient,
    proximal_loss as proximal_loss,
    skip_stale_negatives as skip_stale_negatives,
    value_loss as value_loss,
)
from .policy.smoothness import smoothness as smoothness
from .policy.supervised import (
    expert_episodes as expert_episodes,
    imitation_loss as imitation_loss,
    preference_loss as preference_loss,
    schedule as schedule,
)
from .transforms.advantages import (
    gae as gae,
    greedy_baseline as greedy_baseline,
    normalize_advantages as normalize_advantages,
    returns as returns,
)
from .transforms.exploration import rnd as rnd
from .transforms.filters import (
    dynamic_sampling as dynamic_sampling,
    filter_invalid as filter_invalid,
    filter_reward as filter_reward,
    filter_spread as filter_spread,
    mask_truncated as mask_truncated,
    rank_pairs as rank_pairs,
    refill_groups as refill_groups,
)
from .transforms.group_advantages import (
    divide_by_length as divide_by_length,
    episode_score as episode_score,
    group_in_group as group_in_group,
    group_relative as group_relative,
    leave_one_out as leave_one_out,
    soft_baseline as soft_baseline,
)
from .transforms.limits import limit as limit
from .transforms.rewards import (
    last_reward as last_reward,
    length_penalty as length_penalty,
    normalize_rewards as normalize_rewards,
    rank_penalty as rank_penalty,
    scale_rewards as scale_rewards,
    shape_rewards as shape_rewards,
)
from .values.distributional import (
    categorical_loss as categorical_loss,
    distributional_bootstrap as distributional_bootstrap,
    distributional_returns as distributional_returns,
    quantile_loss as quantile_loss,
    truncated_bootstrap as truncated_bootstrap,
)
from .values.implicit import (
    expectile_loss as expectile_loss,
    q_advantage as q_advantage,
    value_bootstrap as value_bootstrap,
    weighted_imitation_loss as weighted_imitation_loss,
)
from .values.soft import (
    cross_q_loss as cross_q_loss,
    soft_actor_loss as soft_actor_loss,
    soft_bootstrap as soft_bootstrap,
    temperature_loss as temperature_loss,
)
from .values.temporal_difference import (
    deterministic_actor_loss as deterministic_actor_loss,
    deterministic_bootstrap as deterministic_bootstrap,
    greedy_bootstrap as greedy_bootstrap,
    lambda_returns as lambda_returns,
    n_step_returns as n_step_returns,
    q_loss as q_loss,
    td_priority as td_priority,
)
