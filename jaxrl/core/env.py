"""The environment protocol."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import trees
from jaxrl.core.agent import Agent
from jaxrl.core.distributions import Categorical, MultiCategorical
from jaxrl.core.spaces import Dict, Discrete, MultiDiscrete, Space
from jaxrl.core.struct import PyTree, Struct
from jaxrl.errors import UsageError

# An entry of a dict observation that networks never see: exact quantities for hand-written rules.
FOR_HEURISTICS = "for_heuristics"


class Step(NamedTuple):
    """What one action led to.

    Attributes:
        obs: the next observation, also when the episode has ended.
        reward: `[]` the reward.
        terminated: `[]` the episode reached an end after which nothing more is earned.
        truncated: `[]` the episode was cut short, so its future still has value.
        info: its scalars are episode metrics, which the API calls *figures*. Their values at an
            episode's last step reach the logs and `evaluate` by name.
        duration: `[]` the time that passed. What follows is discounted by `gamma ** duration`.
    """

    obs: PyTree
    reward: Any
    terminated: Any
    truncated: Any
    info: Mapping[str, Any] = {}
    duration: Any = 1


class AgentGroup(NamedTuple):
    """Agents of a multi-agent env that see and act alike.

    Attributes:
        name: their entry in the joint observation, action and rewards.
        size: the length of that entry's first axis, the agent axis. None for a lone agent, whose
            entry has no such axis.
        observation_space: one agent's observation space.
        action_space: one agent's action space.
    """

    name: str
    size: int | None
    observation_space: Space
    action_space: Space


class Env(Struct):
    """One unbatched environment that never resets itself.

    A subclass is a frozen dataclass and a pytree. Fields annotated `float` or `Array` may be
    traced, so `vmap` sweeps them. Give `observation_space`, `action_space` and `max_steps` as
    class attributes, fields or properties. `max_steps` is a bound on an episode's length, None
    if there is none; `step` reports the truncation itself. Legal actions, if some are not, go in
    `obs["action_mask"]`. Set `costly_reset = True` if `reset` costs many steps: a rollout then
    resets only the envs that need it, a few at a time.
    """

    if TYPE_CHECKING:

        @property
        def observation_space(self) -> Space: ...

        @property
        def action_space(self) -> Space: ...

        @property
        def max_steps(self) -> int | None: ...

        @property
        def agent_groups(self) -> tuple[AgentGroup, ...]: ...

        @property
        def costly_reset(self) -> bool: ...

    else:
        max_steps, agent_groups, costly_reset = None, (), False

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        """Start an episode.

        Args:
            key: a PRNG key.

        Returns:
            The state, which is any pytree, and the first observation.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define reset(key).")

    def step(self, key: Array, state: Any, action: Any) -> tuple[PyTree, Step]:
        """Take one action.

        Args:
            key: a PRNG key.
            state: as `reset` or the last `step` gave it.
            action: an element of the action space.

        Returns:
            The next state and a `Step`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define step.")

    def default_agent(self, hidden: tuple[int, ...], activation: Any) -> Agent | None:
        """Choose the network that a learner uses on this env unless it is given one.

        Args:
            hidden: the learner's setting of that name.
            activation: the learner's setting of that name.

        Returns:
            An agent up to its head, or None to have one chosen by the env's spaces.
        """
        return None

    def for_evaluation(self) -> "Env":
        """The env that `evaluate` plays. A game that trains by self-play gives fixed opponents."""
        return self

    def current_settings(self) -> dict[str, Any]:
        """What `replace` can change, by name."""
        return dict(vars(self))


class Wrapper(Env):
    """An env around another. Whatever a subclass leaves alone, settings too, is the inner env's.

    Attributes:
        env: the inner env.
    """

    env: Env

    @property
    def observation_space(self) -> Space:
        return self.env.observation_space

    @property
    def action_space(self) -> Space:
        return self.env.action_space

    @property
    def max_steps(self) -> int | None:
        return self.env.max_steps

    @property
    def agent_groups(self) -> tuple[AgentGroup, ...]:
        return self.env.agent_groups

    @property
    def costly_reset(self) -> bool:
        return self.env.costly_reset

    def for_evaluation(self) -> Env:
        inner = self.env.for_evaluation()
        return self if inner is self.env else self.replace(env=inner)

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        return self.env.reset(key)

    def step(self, key: Array, state: Any, action: Any) -> tuple[PyTree, Step]:
        return self.env.step(key, state, action)

    def default_agent(self, hidden: tuple[int, ...], activation: Any) -> Agent | None:
        """The inner env's, unless this wrapper changes the spaces that it was made for."""
        outer, inner = (str((x.observation_space, x.action_space)) for x in (self, self.env))
        return self.env.default_agent(hidden, activation) if outer == inner else None

    def current_settings(self) -> dict[str, Any]:
        return vars(self) | self.env.current_settings()

    def replace(self, **changes: Any) -> Self:
        own = set(vars(self)) - set(self.env.current_settings()) | {"env"}
        inner = {name: changes.pop(name) for name in changes.keys() - own}
        env = changes.pop("env", self.env)
        return super().replace(env=env.replace(**inner) if inner else env, **changes)


def unwrapped(env: Env) -> Env:
    """The env within any wrappers."""
    return unwrapped(env.env) if isinstance(env, Wrapper) else env


def example_inputs(env: Env) -> dict[str, PyTree]:
    """What a network is initialised with."""
    return {"obs": env.observation_space.zeros(), "action": env.action_space.zeros()}


def action_mask(obs: PyTree) -> Array | None:
    """The legal actions that an observation declares, if it does."""
    if isinstance(obs, Mapping) and "action_mask" in obs:
        return jnp.asarray(obs["action_mask"], bool)
    return None


def random_action(space: Space, obs: PyTree, key: Array) -> PyTree:
    """A uniformly random action among those that the observation allows."""
    if isinstance(space, Dict) and isinstance(obs, Mapping) and space.keys() <= obs.keys():
        keys = jax.random.split(key, len(space))  # of several agents, each with its own mask
        return {n: random_action(space[n], obs[n], own) for n, own in zip(space, keys, strict=True)}
    mask = action_mask(obs)
    if mask is not None and isinstance(space, Discrete):
        return Categorical(jnp.zeros(mask.shape), mask).sample(key)
    if mask is not None and isinstance(space, MultiDiscrete):
        return MultiCategorical(jnp.zeros(mask.size), tuple(space.nvec), mask.ravel()).sample(key)
    return space.sample(key)


def reset_env(env: Env, key: Array) -> tuple[PyTree, PyTree]:
    """`env.reset`, with results that a loop can carry."""
    state, obs = _with_jax_arrays(env).reset(key)
    return trees.strongly_typed(state), _as_declared(env, obs)


def step_env(env: Env, key: Array, state: PyTree, action: PyTree) -> tuple[PyTree, Step]:
    """`env.step`, with fixed dtypes and with only the figures left in `info`."""
    next_state, step = _with_jax_arrays(env).step(key, state, action)
    next_state = trees.strongly_typed(next_state)
    _refuse(env, "state", trees.differences(state, next_state, "reset", "step"))

    def scalar(name: str, value: ArrayLike, dtype: type) -> Array:
        if jnp.shape(value) != ():
            _refuse(env, name, [f" has shape {jnp.shape(value)} but must be a scalar"])
        return jnp.asarray(value, dtype)

    figures = {
        name: jnp.asarray(value, jnp.float32)
        for name, value in step.info.items()
        if jnp.isscalar(value) and not isinstance(value, str)
    }
    return next_state, Step(
        obs=_as_declared(env, step.obs),
        reward=scalar("reward", step.reward, jnp.float32),
        terminated=scalar("terminated", step.terminated, bool),
        truncated=scalar("truncated", step.truncated, bool),
        info=figures,
        duration=scalar("duration", step.duration, jnp.float32),
    )


def _with_jax_arrays(env: Env) -> Env:
    """An array setting from a config is NumPy's, which a traced action could not index."""
    if not any(isinstance(x, np.ndarray) and x.ndim for x in jax.tree.leaves(env)):
        return env
    return jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, np.ndarray) else x, env)


def _as_declared(env: Env, obs: PyTree) -> PyTree:
    declared = env.observation_space.zeros()
    obs = jax.tree.map(jnp.asarray, obs)
    if trees.structure(obs) == trees.structure(declared):
        obs = trees.cast_like(obs, declared)
    _refuse(env, "obs", trees.differences(declared, obs, "observation_space", "the env's output"))
    return obs


def _refuse(env: Env, subject: str, problems: list[str]) -> None:
    if problems:
        raise UsageError(
            f"{type(env).__name__}: {subject}{problems[0]}. jaxrl.check_env(env) lists every fault."
        )
