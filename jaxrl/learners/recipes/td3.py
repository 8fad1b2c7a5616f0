"""Deterministic policy gradients: TD3 (Fujimoto et al. 2018) and DDPG (Lillicrap et al. 2016)."""

import optax

from jaxrl import agents, objectives as obj
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Scalar,
    Whole,
    checked,
    with_defaults,
)
from jaxrl.core.spaces import Box
from jaxrl.errors import UsageError
from jaxrl.learners.networks import Network
from jaxrl.learners.recipes import defaults
from jaxrl.learners.recipes.arguments import REPLAY_SETTINGS
from jaxrl.learners.rules.off_policy import BufferSize, OffPolicy, UpdateRate, iteration_sizes


@shares_arguments(REPLAY_SETTINGS)
@checked(
    agent=defaults.AGENT_SHORTHANDS,
    optimizer=defaults.CRITIC_OPTIMIZER_SHORTHANDS,
    objective=("reward_scale", "n_steps", "target_noise", "target_noise_clip"),
)
def td3(
    env: Env,
    *,
    steps: Count = 20_000,
    num_envs: Count = 1,
    rollout_length: Count | None = None,
    batch_size: Count = 128,
    buffer_size: BufferSize = 100_000,
    warmup_steps: Whole = 1_000,
    updates_per_step: UpdateRate = 1.0,
    burn_in: Whole | None = None,
    sequence_length: Count | None = None,
    priority_exponent: NonNegative | None = None,
    priority_correction: Fraction = 0.5,
    actor_period: Count = 2,
    num_critics: Count = 2,
    gamma: Fraction = 0.99,
    tau: Fraction = 0.005,
    noise: NonNegative = 0.1,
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
    target_noise: NonNegative = 0.2,
    target_noise_clip: NonNegative = 0.5,
    objective: obj.Objective | None = None,
    learning_rate: NonNegative = 1e-3,
    critic_learning_rate: NonNegative | None = None,
    max_grad_norm: Positive | None = None,
    anneal_to: Fraction = 1.0,
    anneal_steps: Count | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> OffPolicy:
    """Twin delayed DDPG, TD3 (Fujimoto et al. 2018), for bounded continuous actions.

    The critics are fitted to `r + γ min Q̄(s′, μ̄(s′) + noise)`, and the actor maximises Q(s,
    μ(s)).

    Args:
        actor_period: the critic updates for each update of the actor and of the target networks.
        noise: the standard deviation of the exploration noise, in half ranges of the action.
        target_noise: that of target policy smoothing, in the same units.
        target_noise_clip: the most that this noise may be.

    Returns:
        The learner.
    """
    space = env.action_space
    if not isinstance(space, Box):
        raise UsageError(f"td3 and ddpg need a Box action space, not {space}. Use dqn or ppo.")
    bootstrap = obj.deterministic_bootstrap(target_noise, target_noise_clip)
    values = defaults.q_learning("critic", reward_scale, bootstrap, n_steps)
    inputs = defaults.Inputs(normalize_obs, actor_keys, critic_keys, shared_torso)
    body = agent or agents.mlp(hidden, activation)
    actor = agents.chain(inputs.of_actor(env), body, agents.deterministic_head(space, noise))
    critics = defaults.q_critics(env, inputs, critic, agent, hidden, activation, num_critics)

    rollout_length, updates = iteration_sizes(num_envs, rollout_length, updates_per_step)
    schedule = anneal_steps or steps, num_envs * rollout_length

    def trained(
        network: Agent, period: int, rate: Scalar | None = None, torso: str | None = None
    ) -> Network:
        rate = learning_rate if rate is None else rate
        adam = defaults.adam(rate, max_grad_norm, anneal_to, *schedule, updates / period)
        return Network(network, optimizer or adam, tau, period, actor_period, torso)

    return OffPolicy(
        env=env,
        networks={
            "actor": trained(actor, actor_period),
            "critic": trained(critics, 1, critic_learning_rate, inputs.torso),
        },
        objective=objective or obj.chain(values, obj.deterministic_actor_loss()),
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


ddpg = with_defaults(
    td3,
    "ddpg",
    "DDPG (Lillicrap et al. 2016): `td3` with one critic, no delay and no target noise.",
    num_critics=1,
    actor_period=1,
    target_noise=0.0,
)
