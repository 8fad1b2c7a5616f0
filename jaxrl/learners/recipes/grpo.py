"""Group relative policy optimisation (Shao et al. 2024, DeepSeekMath)."""

from typing import Annotated

import optax

from jaxrl import objectives as obj
from jaxrl.agents.choosing import default_agent
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import (
    Count,
    Fraction,
    FractionThreshold,
    NonNegative,
    Positive,
    Range,
    checked,
)
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import EPISODIC_SETTINGS
from jaxrl.learners.rules.on_policy import OnPolicy


@shares_arguments(EPISODIC_SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=defaults.OPTIMIZER_SHORTHANDS,
    objective=("clip", "entropy_weight", "kl_weight"),
)
def grpo(
    env: Env,
    *,
    steps: Count = 2_000_000,
    num_envs: Count = 32,
    group_size: Annotated[int, Range(2)] = 8,
    rollout_length: Count | None = None,
    num_epochs: Count = 1,
    num_minibatches: Count = 4,
    num_microbatches: Count = 1,
    gamma: Fraction = 1.0,
    normalize_obs: bool = False,
    hidden: Widths = (32, 32),
    activation: Activation = "tanh",
    agent: Agent | None = None,
    clip: FractionThreshold = 0.2,
    entropy_weight: NonNegative = 0.0,
    kl_weight: NonNegative | None = None,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 3e-3,
    max_grad_norm: Positive | None = 0.5,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> OnPolicy:
    """Group relative policy optimisation, GRPO (Shao et al. 2024), for any action space.

    It uses PPO's clipped loss without a critic: an episode's advantage is its return, standardised
    within its group. Rewards beyond `rollout_length` count as 0, so where rewards are costs, keep
    the metric `truncated` near 0. For language models, use `jaxrl.language.grpo`.

    Args:
        group_size: the episodes that share their randomness. `num_envs` counts them all.
        kl_weight: the coefficient of a KL loss against the starting policy; None for none.

    Returns:
        The learner.

    Examples:
        >>> learner = jaxrl.grpo(jaxrl.make("CartPole-v1"), objective=obj.recipes.dapo())
    """
    rollout_length = defaults.episode_length(env, rollout_length)
    if objective is None:
        terms = obj.clipped_surrogate(clip), obj.entropy_bonus(entropy_weight)
        objective = obj.chain(obj.group_relative(), *terms)
        if kl_weight is not None:
            objective = obj.chain(obj.reference_policy(), objective, obj.kl_loss(kl_weight))
    agent = agent or default_agent(env, hidden, activation)
    schedule = anneal_steps or steps, num_envs * rollout_length, num_epochs * num_minibatches
    optimizer = optimizer or defaults.adam(learning_rate, max_grad_norm, anneal_to, *schedule)
    return OnPolicy(
        env=env,
        networks=defaults.actor_and_critic(
            env, objective, agent, None, defaults.Inputs(normalize_obs), optimizer
        ),
        objective=objective,
        steps=steps,
        num_envs=num_envs,
        rollout_length=rollout_length,
        num_epochs=num_epochs,
        num_minibatches=num_minibatches,
        num_microbatches=num_microbatches,
        group_size=group_size,
        gamma=gamma,
    )
