"""Evolution strategies (Salimans et al. 2017)."""

from typing import Annotated

import optax

from jaxrl import objectives as obj
from jaxrl.agents.choosing import default_agent, writes_action
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Count, Fraction, NonNegative, Positive, Range, checked
from jaxrl.errors import UsageError
from jaxrl.learners.networks import Network
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import EPISODIC_SETTINGS
from jaxrl.learners.rules.population import Population


@shares_arguments(EPISODIC_SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=defaults.OPTIMIZER_SHORTHANDS,
    objective=("weight_decay",),
)
def es(
    env: Env,
    *,
    steps: Count = 10_000_000,
    num_envs: Count = 128,
    population: Annotated[int, Range(2)] = 32,
    rollout_length: Count | None = None,
    sigma: Positive = 0.1,
    normalize_obs: bool = False,
    hidden: Widths = (16,),
    activation: Activation = "tanh",
    agent: Agent | None = None,
    weight_decay: NonNegative = 0.0,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 0.05,
    max_grad_norm: Positive | None = None,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Population:
    """Evolution strategies (Salimans et al. 2017), for any action space.

    It perturbs the parameters, and steps towards the copies whose returns rank highest. It needs no
    gradient of the agent, so it also tunes a heuristic's weights or a controller's gains.

    Args:
        num_envs: the episodes in an iteration. Each copy plays the same `num_envs / population`.
        population: the number of perturbed copies, in antithetic pairs.
        sigma: the standard deviation of the perturbations.
        agent: a network up to its head, or anything that writes `action` and has parameters.
        weight_decay: the coefficient of an L2 penalty on the parameters.

    Returns:
        The learner.
    """
    rollout_length = defaults.episode_length(env, rollout_length)
    objective = objective or obj.chain(
        obj.centered_ranks(), obj.search_gradient(), obj.weight_penalty(weight_decay)
    )
    schedule = anneal_steps or steps, num_envs * rollout_length, 1
    optimizer = optimizer or defaults.adam(learning_rate, max_grad_norm, anneal_to, *schedule)
    if agent is None or not writes_action(agent, env):
        agent = agent or default_agent(env, hidden, activation)
        networks = defaults.actor_and_critic(
            env, objective, agent, None, defaults.Inputs(normalize_obs), optimizer
        )
    elif normalize_obs:
        raise UsageError("normalize_obs is for networks, but this agent writes 'action' itself.")
    else:
        networks = {"actor": Network(agent, optimizer)}
    return Population(
        env=env,
        networks=networks,
        objective=objective,
        steps=steps,
        num_envs=num_envs,
        rollout_length=rollout_length,
        gamma=1.0,
        population=population,
        sigma=sigma,
    )
