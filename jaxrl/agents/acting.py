"""From a distribution to an action."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Agent, History, Named, PyTree, Struct, Variables
from jaxrl.core.agent import any_part_adapts
from jaxrl.core.distributions import Distribution
from jaxrl.core.env import random_action
from jaxrl.core.keys import derive_key, derive_several
from jaxrl.core.spaces import Box, Space
from jaxrl.errors import UsageError


class _Actions(Struct):
    """An action space as a pytree, so that an agent can hold one whose bounds are traced."""

    static_space: Space | None = None
    low: Array | None = None
    high: Array | None = None

    @staticmethod
    def of(space: Space) -> "_Actions":
        if isinstance(space, Box) and space.dtype.kind == "f":
            bounds = (jnp.asarray(bound, space.dtype) for bound in (space.low, space.high))
            return _Actions(None, *bounds) if space.is_bounded else _Actions(space, *bounds)
        return _Actions(space)

    def fit(self, action: Array) -> Array:
        space = self.static_space
        if self.low is None and isinstance(space, Box):  # of whole numbers
            nearest = action.reshape(space.shape).round()
            return jnp.clip(nearest, space.low, space.high).astype(space.dtype)
        if self.low is None:
            return action
        return jnp.clip(action.reshape(self.low.shape), self.low, self.high).astype(self.low.dtype)

    def random(self, key: Array, obs: PyTree) -> PyTree:
        space = Box(self.low, self.high) if self.static_space is None else self.static_space
        return random_action(space, obs, key)


class Acting(Agent):
    network: Agent
    actions: _Actions

    def init(self, key: Array, inputs: Named) -> Variables:
        return self.network.init(key, inputs)

    @property
    def adapts_in_training(self) -> bool:
        return any_part_adapts(self)

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        return self.network.adapt(variables, history, live)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        carry, writes = self.network.step(variables, carry, inputs, derive_key(key, 0))
        dist = writes.get("dist")
        if not isinstance(dist, Distribution):
            raise UsageError(
                f"acting() needs an agent that writes 'dist', not only {sorted(writes)}. "
                "End it with policy_head(action_space)."
            )
        draw = dist.mode() if inputs.get("greedy", False) else dist.sample(key)
        action = self.actions.fit(dist.to_action(draw))
        if "epsilon" not in inputs:
            return carry, writes | {"action": action, "draw": draw, "log_prob": dist.log_prob(draw)}
        coin_key, random_key = derive_several(key, 2)
        explore = jax.random.bernoulli(coin_key, inputs["epsilon"])
        random = self.actions.random(random_key, inputs["obs"])
        return carry, writes | {"action": jnp.where(explore, random, action)}


def acting(network: Agent, action_space: Space) -> Agent:
    """Sample an `action`, within the space's bounds, from the `dist` that a network writes.

    Two optional inputs change this: `greedy` takes the mode, and `epsilon` is the probability of a
    uniformly random legal action.

    Args:
        network: an agent that writes `dist`.
        action_space: the env's action space.

    Returns:
        An agent with the network's variables, which also writes `draw` and its `log_prob`.
    """
    return Acting(network, _Actions.of(action_space))


class Random(Agent):
    actions: _Actions

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        return carry, {"action": self.actions.random(key, inputs["obs"])}


def random_agent(action_space: Space) -> Agent:
    """Take uniformly random legal actions.

    Args:
        action_space: the env's action space.

    Returns:
        An agent without parameters that writes `action`.
    """
    return Random(_Actions.of(action_space))
