"""Behaviour cloning, and Decision Transformer (Chen et al. 2021), which clones by return."""

import optax

from jaxrl import agents, objectives as obj
from jaxrl.agents.choosing import default_agent
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Count, Fraction, NonNegative, Positive, Scalar, Whole, checked
from jaxrl.errors import UsageError
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import OFFLINE_SETTINGS
from jaxrl.learners.rules.offline import Data, Offline, loaded


@shares_arguments(OFFLINE_SETTINGS)
@checked(agent=defaults.AGENT_SHORTHANDS, optimizer=defaults.OPTIMIZER_SHORTHANDS)
def bc(
    env: Env,
    *,
    data: Data = None,
    steps: Count = 10_000,
    batch_size: Count = 256,
    burn_in: Whole = 0,
    sequence_length: Count | None = None,
    normalize_obs: bool = False,
    hidden: Widths = (64, 64),
    activation: Activation = "tanh",
    agent: Agent | None = None,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 3e-3,
    max_grad_norm: Positive | None = 2.0,
    anneal_to: Fraction = 0.1,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Offline:
    """Behaviour cloning: minimise `-log π(a|s)` over the recorded actions.

    The actor is built as `ppo`'s is, so PPO can go on from its weights.

    Returns:
        The learner.
    """
    objective = objective or obj.chain(obj.imitation_loss())
    agent = agent or default_agent(env, hidden, activation)
    schedule = anneal_steps or steps, 1, 1
    optimizer = optimizer or defaults.adam(learning_rate, max_grad_norm, anneal_to, *schedule)
    return Offline(
        env=env,
        networks=defaults.actor_and_critic(
            env, objective, agent, None, defaults.Inputs(normalize_obs), optimizer
        ),
        objective=objective,
        data=loaded(data, env),
        steps=steps,
        batch_size=batch_size,
        burn_in=burn_in,
        sequence_length=sequence_length,
    )


@shares_arguments(OFFLINE_SETTINGS)
@checked(agent=defaults.AGENT_SHORTHANDS, optimizer=defaults.OPTIMIZER_SHORTHANDS)
def dt(
    env: Env,
    *,
    data: Data = None,
    target_return: Scalar | None = None,
    previous_action: bool = False,
    steps: Count = 10_000,
    batch_size: Count = 64,
    sequence_length: Count = 5,
    normalize_obs: bool = True,
    hidden: Widths = (64, 64, 32),
    activation: Activation = "relu",
    agent: Agent | None = None,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 3e-3,
    max_grad_norm: Positive | None = 2.0,
    anneal_to: Fraction = 0.1,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Offline:
    """Decision Transformer (Chen et al. 2021): clone each action given the return to go.

    A step is one token, with its observation, its return to go and its number.

    Args:
        target_return: the return to aim for in acting; by default the best that training saw.
        previous_action: show the network its previous action too. It may then copy that and ignore
            the target.
        sequence_length: the steps in a window, which is the transformer's context.
        hidden: the widths of the layers before the transformer, and then the transformer's.

    Returns:
        The learner.
    """
    if agent is None:
        if not hidden:
            raise UsageError("dt needs at least one width, such as hidden=[64].")
        memory = agents.transformer(hidden[-1], window=sequence_length)
        agent = agents.chain(agents.mlp(hidden[:-1], activation), memory)
    request = agents.return_to_go(env.action_space, target_return, previous_action=previous_action)
    schedule = anneal_steps or steps, 1, 1
    return bc(
        env,
        data=data,
        steps=steps,
        batch_size=batch_size,
        sequence_length=sequence_length,
        normalize_obs=normalize_obs,
        agent=agents.chain(request, agent),
        objective=objective,
        optimizer=optimizer or defaults.adam(learning_rate, max_grad_norm, anneal_to, *schedule),
    )
