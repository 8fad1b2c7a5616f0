"""Which network suits an env, and what a given one reads and writes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.interpreters import partial_eval

from jaxrl.agents.dense import Activation, mlp
from jaxrl.agents.features import encode
from jaxrl.agents.job_scorer import job_scorer
from jaxrl.core import Agent, Env, Named
from jaxrl.core.settings import is_traced
from jaxrl.core.spaces import Box, Dict, Discrete


def default_agent(
    env: Env, hidden: tuple[int, ...], activation: Activation, layer_norm: bool = False
) -> Agent:
    """The env's own choice, or a job scorer if actions pick among `obs["jobs"]`, or an MLP."""
    if (own := env.default_agent(hidden, activation)) is not None:
        return own
    observation, action = env.observation_space, env.action_space
    jobs = observation.get("jobs") if isinstance(observation, Dict) else None
    if isinstance(jobs, Box) and len(jobs.shape) == 2 and isinstance(action, Discrete):
        other_actions = action.n - jobs.shape[0]
        if other_actions in (0, 1):
            return job_scorer(hidden, activation, other_actions)
    return mlp(hidden, activation, layer_norm)


def writes_action(agent: Agent, env: Env) -> bool:
    """Whether the agent acts by itself, as a heuristic does, or needs a head."""
    return "action" in jax.eval_shape(functools.partial(_writes, agent, env), {})


def reads_action(agent: Agent, env: Env) -> bool:
    """Whether what the agent writes depends on an input `action`, as a critic's may."""
    given = {"action": env.action_space.zeros()}
    return any(used_arguments(functools.partial(_writes, agent, env), given))


def used_arguments(function: Callable[..., Any], *args: Any) -> list[bool]:
    """For each array among the arguments, whether any result depends on it."""
    traced = jax.make_jaxpr(function)(*args).jaxpr
    return partial_eval.dce_jaxpr(traced, [True] * len(traced.outvars))[1]


def written_names(agent: Agent, env: Env, before: Agent) -> set[str]:
    """What the agent itself writes, when it follows another."""
    given = {"action": env.action_space.zeros()}
    return set(jax.eval_shape(functools.partial(_writes, agent, env, before=before), given))


def _writes(
    agent: Agent, env: Env, given: Named, before: Agent | None = None
) -> dict[str, list[Array]]:
    """The arrays under each name that one step writes."""
    inputs, key = given | {"obs": env.observation_space.zeros()}, jax.random.key(0)
    for part in (before or encode(env.observation_space), agent):
        variables = part.init(key, inputs)
        writes = part.step(variables, variables.initial_carry, inputs, key)[1]
        inputs = inputs | writes
    return {n: [x for x in jax.tree.leaves(own) if is_traced(x)] for n, own in writes.items()}
