"""Deep Q-learning (Mnih et al. 2015)."""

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
    Threshold,
    Whole,
    checked,
)
from jaxrl.learners.networks import Network
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import REPLAY_SETTINGS
from jaxrl.learners.rules.off_policy import BufferSize, OffPolicy, UpdateRate, iteration_sizes


@shares_arguments(REPLAY_SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=defaults.OPTIMIZER_SHORTHANDS,
    objective=("reward_scale", "n_steps", "double"),
)
def dqn(
    env: Env,
    *,
    steps: Count = 100_000,
    num_envs: Count = 4,
    rollout_length: Count | None = None,
    batch_size: Count = 128,
    buffer_size: BufferSize = 100_000,
    warmup_steps: Whole = 1_000,
    updates_per_step: UpdateRate = 0.25,
    burn_in: Whole | None = None,
    sequence_length: Count | None = None,
    priority_exponent: NonNegative | None = None,
    priority_correction: Fraction = 0.5,
    gamma: Fraction = 0.99,
    tau: Fraction = 0.01,
    target_period: Count = 1,
    epsilon: FractionThreshold = 0.05,
    epsilon_steps: Threshold | None = None,
    normalize_obs: bool = False,
    hidden: Widths = (64, 64),
    activation: Activation = "relu",
    agent: Agent | None = None,
    dueling: bool = False,
    reward_scale: Positive = 1.0,
    n_steps: Count = 1,
    double: bool = True,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 1e-3,
    max_grad_norm: Positive | None = 10.0,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> OffPolicy:
    """Deep Q-learning, DQN (Mnih et al. 2015), for discrete actions.

    It fits Q(s, a) to `r + γ max Q̄(s′, ·)` on replayed transitions, where Q̄ is the target
    network. Its one network is called `actor`, and writes `q`.

    Args:
        target_period: the updates between moves of the target network. With `tau=1` it is copied.
        double: let the online network choose the next action (van Hasselt et al. 2016).

    Returns:
        The learner.

    Examples:
        >>> learner = jaxrl.dqn(jaxrl.make("CartPole-v1"), dueling=True, n_steps=3)
    """
    bootstrap = obj.greedy_bootstrap(double=double)
    agent = agent or default_agent(env, hidden, activation)
    actor = defaults.greedy_actor(env, "dqn", agent, normalize_obs, dueling)
    rollout_length, updates = iteration_sizes(num_envs, rollout_length, updates_per_step)
    schedule = anneal_steps or steps, num_envs * rollout_length, updates
    optimizer = optimizer or defaults.adam(learning_rate, max_grad_norm, anneal_to, *schedule)
    return OffPolicy(
        env=env,
        networks={"actor": Network(actor, optimizer, tau, target_period=target_period)},
        objective=objective or defaults.q_learning("actor", reward_scale, bootstrap, n_steps),
        steps=steps,
        num_envs=num_envs,
        rollout_length=rollout_length,
        batch_size=batch_size,
        buffer_size=buffer_size,
        warmup_steps=warmup_steps,
        updates=updates,
        burn_in=burn_in,
        sequence_length=sequence_length,
        prioritized=defaults.prioritized(priority_exponent, priority_correction),
        epsilon=defaults.falling_epsilon(epsilon, epsilon_steps, anneal_steps or steps),
        gamma=gamma,
    )
