"""What the recipes' shorthands stand for."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import agents, objectives as obj
from jaxrl.agents.choosing import default_agent, reads_action, written_names
from jaxrl.agents.dense import Activation
from jaxrl.agents.heads import output
from jaxrl.core import Agent, Env, PyTree
from jaxrl.core.derivatives import root
from jaxrl.core.settings import Scalar
from jaxrl.core.spaces import Box, Discrete
from jaxrl.data.replay import Prioritized
from jaxrl.errors import UsageError
from jaxrl.learners.networks import Network

AGENT_SHORTHANDS = ("hidden", "activation")
OPTIMIZER_SHORTHANDS = ("learning_rate", "max_grad_norm", "anneal_to", "anneal_steps")
CRITIC_OPTIMIZER_SHORTHANDS = (*OPTIMIZER_SHORTHANDS, "critic_learning_rate")
_OF_A_DISTRIBUTION = ("atoms", "atom_logits", "fractions")

Keys = tuple[str, ...] | None


def episode_length(env: Env, rollout_length: int | None) -> int:
    """Where a learner that plays whole episodes cuts them."""
    length = rollout_length or env.max_steps
    if length is None:
        raise UsageError(
            f"{type(env).__name__} is endless (its max_steps is None): "
            "say how long an episode is, such as rollout_length=200."
        )
    return length


def observe(env: Env, normalize_obs: bool, keys: Keys = None) -> Agent:
    """The start of every network: the observation as features."""
    encode = agents.encode(env.observation_space, keys)
    return agents.chain(encode, agents.normalizer()) if normalize_obs else encode


class Inputs(NamedTuple):
    """What an actor and its critic start from."""

    normalize_obs: bool
    actor_keys: Keys = None
    critic_keys: Keys = None
    shared_torso: bool = False

    @property
    def torso(self) -> str | None:
        return "actor" if self.shared_torso else None

    def of_actor(self, env: Env) -> Agent:
        return observe(env, self.normalize_obs, self.actor_keys)

    def of_critic(self, env: Env) -> Agent:
        if not self.shared_torso:
            return observe(env, self.normalize_obs, self.critic_keys)
        if self.critic_keys:
            raise UsageError(
                "With shared_torso the critic sees what the actor does: drop critic_keys."
            )
        return agents.chain()

    def require_torso(self, env: Env, agent: Agent | None, *enough: str) -> None:
        """Refuse an agent that would leave a critic nothing but the observation to share."""
        if self.shared_torso and agent:
            written = written_names(agent, env, self.of_actor(env))
            if written and not written & {"features", *enough}:
                raise UsageError(
                    f"shared_torso needs an agent that writes 'features', not {sorted(written)}."
                )

    def critic_body(self, critic: Agent | None, agent: Agent | None) -> Agent | None:
        """The critic's own layers: by default a copy of the actor's, unless it shares those."""
        return critic or (None if self.shared_torso else agent)


def adam(
    learning_rate: Scalar,
    max_grad_norm: Scalar | None,
    anneal_to: Scalar,
    anneal_steps: int,
    steps_per_iteration: int,
    updates_per_iteration: float,
    beta1: float = 0.9,
) -> optax.GradientTransformation:
    """Adam, after clipping by the global norm. The rate falls linearly to `anneal_to` of itself."""
    sizes = anneal_steps, steps_per_iteration, updates_per_iteration
    rate = falling_rate(learning_rate, anneal_to, *sizes)
    # eps_root changes no step, but keeps the root's derivative finite where a gradient is 0.
    steps = optax.adam(rate, beta1, eps=1e-5, eps_root=1e-30)
    return optax.flatten(optax.chain(clipping(max_grad_norm), steps))


def falling_rate(
    first: Scalar, share: Scalar, steps: int, steps_per_iteration: int, updates_per_iteration: float
) -> optax.Schedule:
    horizon = float(math.ceil(steps / steps_per_iteration) * updates_per_iteration)
    return lambda count: (
        first * (1 - (1 - share) * jnp.minimum(count.astype(jnp.float32) / horizon, 1))
    )


def clipping(max_grad_norm: Scalar | None) -> optax.GradientTransformation:
    """As `optax.clip_by_global_norm`, whose derivative is NaN where the whole gradient is 0."""
    if max_grad_norm is None:
        return optax.identity()

    def clipped(gradient: PyTree, _: PyTree) -> PyTree:
        norm = root(optax.tree.norm(gradient, squared=True))
        is_short = norm < max_grad_norm
        divisor, factor = (jnp.where(is_short, 1, x) for x in (norm, max_grad_norm))
        return jax.tree.map(lambda x: (x / divisor * factor).astype(x.dtype), gradient)

    return optax.stateless(clipped)


def actor_and_critic(
    env: Env,
    objective: obj.Objective,
    agent: Agent,
    critic: Agent | None,
    inputs: Inputs,
    optimizer: optax.GradientTransformation,
    critic_optimizer: optax.GradientTransformation | None = None,
) -> dict[str, Network]:
    """An actor and, if the objective trains one, a critic."""
    actor = agents.chain(inputs.of_actor(env), agent, agents.policy_head(env.action_space))
    built = {"actor": Network(actor, optimizer)}
    if critic is not None and "critic" not in objective.trains:
        raise UsageError("critic is given, but the objective trains none. Add value_loss() to it.")
    if "critic" in objective.trains:
        inputs.require_torso(env, agent, "value")
        body = inputs.critic_body(critic, agent) or agents.chain()
        values = agents.chain(inputs.of_critic(env), body, agents.value_head())
        built["critic"] = Network(values, critic_optimizer or optimizer, torso=inputs.torso)
    return built


def adams(
    rates: tuple[Scalar, Scalar | None], *others: Any
) -> tuple[optax.GradientTransformation, optax.GradientTransformation]:
    """`adam` for an actor, and for a critic whose learning rate may be its own."""
    return adam(rates[0], *others), adam(rates[0] if rates[1] is None else rates[1], *others)


def falling_epsilon(final: Scalar, steps: Scalar | None, budget: int) -> Callable[[Array], Array]:
    """From 1 to `final`, linearly over `steps`, by default a fifth of the budget."""
    horizon = budget / 5 if steps is None else steps
    return lambda taken: jnp.where(taken < horizon, 1 - (1 - final) * taken / horizon, final)


def prioritized(exponent: Scalar | None, correction: Scalar) -> Prioritized | None:
    return None if exponent is None else Prioritized(exponent, correction)


def q_learning(
    network: str, reward_scale: Scalar, bootstrap: obj.Transform, n_steps: int
) -> obj.Objective:
    """Fit a network's `q` to n-step returns. Priorities cost nothing unless replay uses them."""
    returns = obj.scale_rewards(reward_scale), bootstrap, obj.n_step_returns(n_steps)
    return obj.chain(*returns, obj.td_priority(network), obj.q_loss(network))


def greedy_actor(env: Env, learner: str, agent: Agent, normalize_obs: bool, dueling: bool) -> Agent:
    """A network that writes `q`, and acts on the highest."""
    if not isinstance(env.action_space, Discrete):
        raise UsageError(
            f"{learner} needs a Discrete action space, not {env.action_space}. Use ppo or td3."
        )
    head = agents.q_head(env.action_space, dueling=dueling)
    return agents.chain(observe(env, normalize_obs), agent, head, agents.greedy_head())


def q_critics(
    env: Env,
    inputs: Inputs,
    critic: Agent | None,
    agent: Agent | None,
    hidden: tuple[int, ...],
    activation: Activation,
    count: int = 2,
) -> Agent:
    """Networks that write `q`: for each discrete action, or for the input `action`."""
    space, layers = env.action_space, agents.mlp(hidden, activation)
    inputs.require_torso(env, agent)
    body, start = inputs.critic_body(critic, agent), inputs.of_critic(env)
    before = agents.chain(inputs.of_actor(env), agent or layers) if inputs.torso else start
    outputs: tuple[str, ...] = ("q",)
    if isinstance(space, Discrete):
        usual = layers if inputs.torso else default_agent(env, hidden, activation)
        one = agents.chain(body or usual, agents.q_head(space))
    elif body and reads_action(agents.chain(before, body), env):
        written = written_names(body, env, before)
        outputs += tuple(name for name in _OF_A_DISTRIBUTION if name in written)
        one = body if outputs[1:] else agents.chain(body, output((), "q"))
    else:  # the action joins after a body that ignores it
        assert isinstance(space, Box)
        joint = agents.append_action(space), layers, agents.linear((), "q")
        one = agents.chain(body or agents.chain(), *joint)
    return agents.chain(start, agents.ensemble(one, count, outputs))
