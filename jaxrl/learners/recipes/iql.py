"""Implicit Q-learning (Kostrikov et al. 2022)."""

import optax

from jaxrl import agents, objectives as obj
from jaxrl.agents.choosing import default_agent
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Count, Fraction, NonNegative, Positive, Whole, checked
from jaxrl.core.spaces import Box, Discrete
from jaxrl.errors import UsageError
from jaxrl.learners.networks import Network
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import OFFLINE_SETTINGS
from jaxrl.learners.rules.offline import Data, Offline, loaded


@shares_arguments(OFFLINE_SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=defaults.OPTIMIZER_SHORTHANDS,
    objective=("reward_scale", "expectile", "beta"),
)
def iql(
    env: Env,
    *,
    data: Data = None,
    steps: Count = 20_000,
    batch_size: Count = 256,
    burn_in: Whole = 0,
    sequence_length: Count | None = None,
    gamma: Fraction = 0.99,
    tau: Fraction = 0.005,
    normalize_obs: bool = True,
    hidden: Widths = (64, 64),
    activation: Activation = "relu",
    agent: Agent | None = None,
    critic: Agent | None = None,
    reward_scale: Positive = 1.0,
    expectile: Fraction = 0.7,
    beta: NonNegative = 3.0,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 1e-3,
    max_grad_norm: Positive | None = None,
    anneal_to: Fraction = 0.1,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Offline:
    """Implicit Q-learning, IQL (Kostrikov et al. 2022), for `Discrete` and `Box` actions.

    It fits V to an expectile of Q over the recorded actions, and clones each action with the weight
    `exp(β (Q - V))`.

    Args:
        agent: the actor and the value network up to their heads.
        expectile: τ. At 0.5, V is the mean over the data's actions, and towards 1 it nears their
            best.
        beta: β, the inverse temperature. Weights are at most 100, and 0 gives `bc`. It goes with
            `reward_scale`.

    Returns:
        The learner.
    """
    space = env.action_space
    if not isinstance(space, Box | Discrete):
        raise UsageError(f"iql needs a Box or Discrete action space, not {space}. Use bc or dt.")
    objective = objective or obj.chain(
        *(obj.scale_rewards(reward_scale), obj.value_bootstrap(), obj.n_step_returns()),
        obj.q_advantage(),
        obj.q_loss().replace(mask="bootstrapped"),
        obj.expectile_loss(expectile),
        obj.weighted_imitation_loss(beta),
    )
    start = defaults.observe(env, normalize_obs)
    body = agent or default_agent(env, hidden, activation)
    twins = defaults.q_critics(
        env, defaults.Inputs(normalize_obs), critic, agent, hidden, activation
    )
    schedule = anneal_steps or steps, 1, 1
    optimizer = optimizer or defaults.adam(learning_rate, max_grad_norm, anneal_to, *schedule)
    return Offline(
        env=env,
        networks={
            "actor": Network(agents.chain(start, body, agents.policy_head(space)), optimizer),
            "critic": Network(twins, optimizer, tau),
            "value": Network(agents.chain(start, body, agents.value_head()), optimizer),
        },
        objective=objective,
        data=loaded(data, env),
        steps=steps,
        batch_size=batch_size,
        burn_in=burn_in,
        sequence_length=sequence_length,
        gamma=gamma,
    )
