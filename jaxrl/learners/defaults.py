"""What the recipes' shorthands stand for."""

import math

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import agents
from jaxrl.agents.dense import Activation
from jaxrl.core.agent import Agent, Variables
from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError
from jaxrl.core.settings import Scalar
from jaxrl.core.spaces import Box, Dict, Discrete
from jaxrl.learners.optimization import Network
from jaxrl.objectives import Objective

AGENT_SHORTHANDS = ("hidden", "activation")
OPTIMIZER_SHORTHANDS = ("learning_rate", "max_grad_norm", "anneal_to", "anneal_steps")


def default_agent(env: Env, hidden: tuple[int, ...], activation: Activation) -> Agent:
    """A job scorer if the actions pick among the rows of `obs["jobs"]`, otherwise an MLP."""
    observation, action = env.observation_space, env.action_space
    jobs = observation.get("jobs") if isinstance(observation, Dict) else None
    if isinstance(jobs, Box) and len(jobs.shape) == 2 and isinstance(action, Discrete):
        other_actions = action.n - jobs.shape[0]
        if other_actions in (0, 1):
            return agents.job_scorer(hidden, activation, other_actions)
    return agents.mlp(hidden, activation)


def episode_length(env: Env, rollout_length: int | None) -> int:
    """Where a learner that plays whole episodes cuts them."""
    length = rollout_length or env.max_steps
    if length is None:
        raise UsageError(
            f"{type(env).__name__} is endless (its max_steps is None): "
            "say how long an episode is, such as rollout_length=200."
        )
    return length


def writes_action(agent: Agent, env: Env) -> bool:
    """Whether the agent acts by itself, as a heuristic does, or needs a head."""
    written: set[str] = set()

    def try_out(key: Array) -> None:
        inputs = {"obs": env.observation_space.zeros()}
        inputs |= agents.encode(env.observation_space).step(Variables(), (), inputs, key)[1]
        variables = agent.init(key, inputs)
        written.update(agent.step(variables, variables.initial_carry, inputs, key)[1])

    jax.eval_shape(try_out, jax.random.key(0))
    return "action" in written


def observe(env: Env, normalize_obs: bool) -> Agent:
    """The start of every network: the observation as features."""
    encode = agents.encode(env.observation_space)
    return agents.chain(encode, agents.normalizer()) if normalize_obs else encode


def adam(
    learning_rate: Scalar,
    max_grad_norm: Scalar | None,
    anneal_to: Scalar,
    anneal_steps: int,
    steps_per_iteration: int,
    updates_per_iteration: float,
) -> optax.GradientTransformation:
    """Adam, after clipping by the global norm. The rate falls linearly to `anneal_to` of itself."""
    horizon = float(math.ceil(anneal_steps / steps_per_iteration) * updates_per_iteration)

    def rate(count: Array) -> Array:
        progress = jnp.minimum(count.astype(jnp.float32) / horizon, 1)
        return learning_rate * (1 - (1 - anneal_to) * progress)

    clip = optax.identity() if max_grad_norm is None else optax.clip_by_global_norm(max_grad_norm)
    return optax.flatten(optax.chain(clip, optax.adam(rate, eps=1e-5)))


def actor_and_critic(
    env: Env,
    objective: Objective,
    agent: Agent,
    critic: Agent | None,
    normalize_obs: bool,
    optimizer: optax.GradientTransformation,
) -> dict[str, Network]:
    """An actor and, if the objective trains one, a critic with weights of its own."""
    start = observe(env, normalize_obs)
    built = {"actor": agents.chain(start, agent, agents.policy_head(env.action_space))}
    if "critic" in objective.trains:
        built["critic"] = agents.chain(start, critic or agent, agents.value_head())
    return {name: Network(network, optimizer) for name, network in built.items()}
