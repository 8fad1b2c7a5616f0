"""Parallelised Q-learning (Gallici et al. 2025)."""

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
    checked,
)
from jaxrl.learners.networks import Network
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import SETTINGS
from jaxrl.learners.rules.on_policy import OnPolicy


@shares_arguments(SETTINGS)
@checked(
    agent=(*defaults.AGENT_SHORTHANDS, "layer_norm"),
    optimizer=defaults.OPTIMIZER_SHORTHANDS,
    objective=("reward_scale", "q_lambda"),
)
def pqn(
    env: Env,
    *,
    steps: Count = 500_000,
    num_envs: Count = 32,
    rollout_length: Count = 32,
    num_epochs: Count = 2,
    num_minibatches: Count = 8,
    gamma: Fraction = 0.99,
    epsilon: FractionThreshold = 0.05,
    epsilon_steps: Threshold | None = None,
    normalize_obs: bool = False,
    hidden: Widths = (64, 64),
    activation: Activation = "relu",
    layer_norm: bool = True,
    agent: Agent | None = None,
    dueling: bool = False,
    reward_scale: Positive = 1.0,
    q_lambda: Fraction = 0.65,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 1e-3,
    max_grad_norm: Positive | None = 10.0,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> OnPolicy:
    """Parallelised Q-learning, PQN (Gallici et al. 2025), for discrete actions.

    It learns Q(λ) from fresh steps of many envs, with no replay buffer and no target network.

    Args:
        layer_norm: use layer normalisation in the default MLP. It keeps the learning stable, so an
            `agent` of your own should have it too.
        q_lambda: λ of the Q(λ) returns.

    Returns:
        The learner.
    """
    objective = objective or obj.chain(
        obj.scale_rewards(reward_scale),
        obj.greedy_bootstrap(target=False),
        obj.lambda_returns(q_lambda),
        obj.q_loss("actor"),
    )
    agent = agent or default_agent(env, hidden, activation, layer_norm)
    actor = defaults.greedy_actor(env, "pqn", agent, normalize_obs, dueling)
    schedule = anneal_steps or steps, num_envs * rollout_length, num_epochs * num_minibatches
    optimizer = optimizer or defaults.adam(learning_rate, max_grad_norm, anneal_to, *schedule)
    return OnPolicy(
        env=env,
        networks={"actor": Network(actor, optimizer)},
        objective=objective,
        steps=steps,
        num_envs=num_envs,
        rollout_length=rollout_length,
        num_epochs=num_epochs,
        num_minibatches=num_minibatches,
        epsilon=defaults.falling_epsilon(epsilon, epsilon_steps, anneal_steps or steps),
        gamma=gamma,
    )
