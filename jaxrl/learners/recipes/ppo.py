"""Proximal policy optimisation (Schulman et al. 2017)."""

import optax

from jaxrl import objectives as obj
from jaxrl.agents.choosing import default_agent
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Count, Fraction, FractionThreshold, NonNegative, Positive, checked
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import SETTINGS
from jaxrl.learners.rules.on_policy import OnPolicy


@shares_arguments(SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=defaults.CRITIC_OPTIMIZER_SHORTHANDS,
    objective=("reward_scale", "gae_lambda", "clip", "value_weight", "entropy_weight"),
)
def ppo(
    env: Env,
    *,
    steps: Count = 500_000,
    num_envs: Count = 32,
    rollout_length: Count = 64,
    num_epochs: Count = 4,
    num_minibatches: Count = 4,
    num_microbatches: Count = 1,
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
    clip: FractionThreshold = 0.2,
    value_weight: NonNegative = 0.5,
    entropy_weight: NonNegative = 0.01,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 1e-3,
    critic_learning_rate: NonNegative | None = None,
    max_grad_norm: Positive | None = 0.5,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> OnPolicy:
    """Proximal policy optimisation, PPO (Schulman et al. 2017), for any action space.

    The policy loss is `-min(r A, clip(r, 1 - ε, 1 + ε) A)`, for the probability ratio r and the
    generalised advantage estimate A.

    Returns:
        The learner, with the pure functions `init`, `step` and `train`.

    Examples:
        >>> learner = jaxrl.ppo(jaxrl.make("CartPole-v1"), steps=4096)
        >>> state, metrics = jax.jit(learner.train)(jax.random.key(0))
        >>> metrics["episode_return"].shape
        (2,)
    """
    objective = objective or obj.chain(
        obj.scale_rewards(reward_scale),
        obj.gae(gae_lambda),
        obj.normalize_advantages(),
        obj.clipped_surrogate(clip),
        obj.value_loss(value_weight),
        obj.entropy_bonus(entropy_weight),
    )
    agent = agent or default_agent(env, hidden, activation)
    schedule = anneal_steps or steps, num_envs * rollout_length, num_epochs * num_minibatches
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
        num_epochs=num_epochs,
        num_minibatches=num_minibatches,
        num_microbatches=num_microbatches,
        gamma=gamma,
    )
