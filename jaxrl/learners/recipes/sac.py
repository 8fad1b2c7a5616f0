"""Soft actor-critic (Haarnoja et al. 2018; Christodoulou 2019 for discrete actions)."""

from typing import Annotated

import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import agents, objectives as obj
from jaxrl.agents.choosing import default_agent
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env, Named, PyTree, Variables
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Range,
    Scalar,
    Whole,
    checked,
)
from jaxrl.core.spaces import Box, Discrete
from jaxrl.errors import UsageError
from jaxrl.learners.networks import Network
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import REPLAY_SETTINGS
from jaxrl.learners.rules.off_policy import BufferSize, OffPolicy, UpdateRate, iteration_sizes


class Temperature(Agent):
    """α, as a multiple of its initial value: it stays positive, or stays 0 if it starts there."""

    initial: float | Array

    def init(self, key: Array, inputs: Named) -> Variables:
        return Variables(params={"log_scale": jnp.zeros((), jnp.float32)})

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        return carry, {"temperature": self.initial * jnp.exp(variables.params["log_scale"])}


@shares_arguments(REPLAY_SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=(*defaults.CRITIC_OPTIMIZER_SHORTHANDS, "adam_beta1"),
    objective=("reward_scale", "n_steps", "learn_temperature", "target_entropy"),
)
def sac(
    env: Env,
    *,
    steps: Count = 20_000,
    num_envs: Count = 1,
    rollout_length: Count | None = None,
    batch_size: Count = 256,
    buffer_size: BufferSize = 100_000,
    warmup_steps: Whole = 1_000,
    updates_per_step: UpdateRate = 1.0,
    burn_in: Whole | None = None,
    sequence_length: Count | None = None,
    priority_exponent: NonNegative | None = None,
    priority_correction: Fraction = 0.5,
    actor_period: Count = 1,
    num_critics: Count = 2,
    gamma: Fraction = 0.99,
    tau: Fraction | None = 0.005,
    temperature: NonNegative = 1.0,
    normalize_obs: bool = False,
    hidden: Widths = (64, 64),
    activation: Activation = "relu",
    agent: Agent | None = None,
    critic: Agent | None = None,
    shared_torso: bool = False,
    actor_keys: defaults.Keys = None,
    critic_keys: defaults.Keys = None,
    reward_scale: Positive = 1.0,
    n_steps: Count = 1,
    learn_temperature: bool = True,
    target_entropy: Scalar | None = None,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 1e-3,
    critic_learning_rate: NonNegative | None = None,
    adam_beta1: Annotated[float, Range(0, 0.999)] = 0.9,
    max_grad_norm: Positive | None = None,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> OffPolicy:
    """Soft actor-critic, SAC (Haarnoja et al. 2018), for `Discrete` or bounded `Box` actions.

    The critics are fitted to `r + γ (min Q̄(s′, a′) - α log π(a′|s′))`, and the actor minimises
    `α log π(a|s) - min Q(s, a)`. The discrete form is that of Christodoulou (2019).

    Args:
        temperature: the entropy coefficient α at the start.
        learn_temperature: tune α to hold the entropy at `target_entropy`.
        target_entropy: by default -1 per dimension for actions in [-1, 1], or half the entropy of a
            uniform choice among the legal actions.
        adam_beta1: Adam's momentum.

    Returns:
        The learner.

    Examples:
        >>> learner = jaxrl.sac(jaxrl.make("Pendulum-v1"), hidden=(256, 256))
    """
    space = env.action_space
    if not isinstance(space, Box | Discrete):
        raise UsageError(f"sac needs a Box or Discrete action space, not {space}. Use ppo or grpo.")
    if objective is None:
        values = defaults.q_learning("critic", reward_scale, obj.soft_bootstrap(), n_steps)
        tuning = [obj.temperature_loss(target_entropy)] if learn_temperature else []
        objective = obj.chain(values, obj.soft_actor_loss(), *tuning)
    inputs = defaults.Inputs(normalize_obs, actor_keys, critic_keys, shared_torso)
    body = agent or default_agent(env, hidden, activation)
    actor = agents.chain(inputs.of_actor(env), body, agents.policy_head(space, squash=True))
    critics = defaults.q_critics(env, inputs, critic, agent, hidden, activation, num_critics)

    rollout_length, updates = iteration_sizes(num_envs, rollout_length, updates_per_step)
    schedule = anneal_steps or steps, num_envs * rollout_length

    def adam(rate: Scalar | None, period: int) -> optax.GradientTransformation:
        rate = learning_rate if rate is None else rate
        sizes = *schedule, updates / period
        return optimizer or defaults.adam(rate, max_grad_norm, anneal_to, *sizes, adam_beta1)

    for_actor = adam(None, actor_period)
    return OffPolicy(
        env=env,
        networks={
            "actor": Network(actor, for_actor, period=actor_period),
            "critic": Network(critics, adam(critic_learning_rate, 1), tau, torso=inputs.torso),
            "temperature": Network(Temperature(temperature), for_actor, period=actor_period),
        },
        objective=objective,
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
        gamma=gamma,
    )
