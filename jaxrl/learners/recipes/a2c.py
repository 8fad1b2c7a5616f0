"""One plain policy-gradient step per batch: A2C (Mnih et al. 2016), REINFORCE (Williams 1992)."""

import optax

from jaxrl import objectives as obj
from jaxrl.agents.choosing import default_agent
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Count, Fraction, NonNegative, Positive, Scalar, checked
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import EPISODIC_SETTINGS, SETTINGS
from jaxrl.learners.rules.on_policy import OnPolicy


def _actor_critic(
    reward_scale: Scalar, lam: Scalar, value_weight: Scalar, entropy_weight: Scalar
) -> obj.Objective:
    return obj.chain(
        obj.scale_rewards(reward_scale),
        obj.gae(lam),
        obj.policy_gradient(),
        obj.value_loss(value_weight),
        obj.entropy_bonus(entropy_weight),
    )


@shares_arguments(SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=defaults.CRITIC_OPTIMIZER_SHORTHANDS,
    objective=("reward_scale", "gae_lambda", "value_weight", "entropy_weight"),
)
def a2c(
    env: Env,
    *,
    steps: Count = 500_000,
    num_envs: Count = 16,
    rollout_length: Count = 16,
    gamma: Fraction = 0.99,
    normalize_obs: bool = False,
    hidden: Widths = (64, 64),
    activation: Activation = "tanh",
    agent: Agent | None = None,
    critic: Agent | None = None,
    shared_torso: bool = False,
    actor_keys: defaults.Keys = None,
    critic_keys: defaults.Keys = None,
    reward_scale: Positive = 1.0,
    gae_lambda: Fraction = 0.95,
    value_weight: NonNegative = 0.5,
    entropy_weight: NonNegative = 0.001,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 2e-3,
    critic_learning_rate: NonNegative | None = None,
    max_grad_norm: Positive | None = 0.5,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> OnPolicy:
    """Advantage actor-critic, A2C (Mnih et al. 2016), for any action space.

    Each batch gets one gradient step on `-A log π(a|s)`, a value loss and an entropy bonus.

    Returns:
        The learner.
    """
    objective = objective or _actor_critic(reward_scale, gae_lambda, value_weight, entropy_weight)
    agent = agent or default_agent(env, hidden, activation)
    schedule = anneal_steps or steps, num_envs * rollout_length, 1
    rates = learning_rate, critic_learning_rate
    optimizers = (
        [optimizer] if optimizer else defaults.adams(rates, max_grad_norm, anneal_to, *schedule)
    )
    inputs = defaults.Inputs(normalize_obs, actor_keys, critic_keys, shared_torso)
    return OnPolicy(
        env=env,
        networks=defaults.actor_and_critic(env, objective, agent, critic, inputs, *optimizers),
        objective=objective,
        steps=steps,
        num_envs=num_envs,
        rollout_length=rollout_length,
        gamma=gamma,
    )


@shares_arguments(EPISODIC_SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=defaults.CRITIC_OPTIMIZER_SHORTHANDS,
    objective=("reward_scale", "value_weight", "entropy_weight"),
)
def reinforce(
    env: Env,
    *,
    steps: Count = 2_000_000,
    num_envs: Count = 16,
    rollout_length: Count | None = None,
    gamma: Fraction = 0.99,
    normalize_obs: bool = False,
    hidden: Widths = (64, 64),
    activation: Activation = "tanh",
    agent: Agent | None = None,
    critic: Agent | None = None,
    shared_torso: bool = False,
    actor_keys: defaults.Keys = None,
    critic_keys: defaults.Keys = None,
    reward_scale: Positive = 1.0,
    value_weight: NonNegative = 0.5,
    entropy_weight: NonNegative = 0.001,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 5e-3,
    critic_learning_rate: NonNegative | None = None,
    max_grad_norm: Positive | None = 0.5,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> OnPolicy:
    """REINFORCE with a learned baseline (Williams 1992), for any action space.

    The loss is `-(G - V(s)) log π(a|s)` for the Monte Carlo return G. The baseline also stands in
    for the rewards after a truncation.

    Returns:
        The learner.
    """
    rollout_length = defaults.episode_length(env, rollout_length)
    objective = objective or _actor_critic(reward_scale, 1.0, value_weight, entropy_weight)
    agent = agent or default_agent(env, hidden, activation)
    schedule = anneal_steps or steps, num_envs * rollout_length, 1
    rates = learning_rate, critic_learning_rate
    optimizers = (
        [optimizer] if optimizer else defaults.adams(rates, max_grad_norm, anneal_to, *schedule)
    )
    inputs = defaults.Inputs(normalize_obs, actor_keys, critic_keys, shared_torso)
    return OnPolicy(
        env=env,
        networks=defaults.actor_and_critic(env, objective, agent, critic, inputs, *optimizers),
        objective=objective,
        steps=steps,
        num_envs=num_envs,
        rollout_length=rollout_length,
        group_size=1,
        gamma=gamma,
    )
