"""The last layers: from `features` to a distribution or a value."""

import math

import jax.numpy as jnp
from jax import Array

from jaxrl.agents.combinators import chain, stateless
from jaxrl.agents.dense import Dense
from jaxrl.agents.features import centre_and_radius
from jaxrl.core import Agent, History, Named, PyTree, Variables
from jaxrl.core.distributions import (
    Categorical,
    Deterministic,
    Gaussian,
    Greedy,
    MultiCategorical,
    TanhGaussian,
)
from jaxrl.core.env import action_mask
from jaxrl.core.settings import Scalar
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Space
from jaxrl.errors import UsageError

# A new policy is close to uniform, so that early exploration does not depend on the seed.
POLICY_GAIN = 0.01
_LOG_STD_RANGE = (-10.0, 2.0)


class Output(Dense):
    """A last layer that stands aside if the network wrote that name itself."""

    @property
    def name(self) -> str:
        return "dense"

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        own = self.written(inputs, ())
        return (carry, own) if own else super().step(variables, carry, inputs, key)

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        own = self.written(history.inputs, history.first.shape)
        return (history.carry, own) if own else super().replay(variables, history)

    def written(self, inputs: Named, batch: tuple[int, ...]) -> Named:
        # What a whole policy wrote is no head for this one: it may only lend its features.
        if self.writes not in inputs or "dist" in inputs:
            return {}
        shape = jnp.shape(inputs[self.writes])[len(batch) :]
        if math.prod(shape) != math.prod(self.shape):
            raise UsageError(
                f"The network writes {self.writes!r} with shape {shape}, not {self.shape}."
            )
        return {self.writes: inputs[self.writes].reshape(batch + self.shape)}


def output(shape: tuple[int, ...], writes: str, gain: float = 1.0) -> Agent:
    return Output(shape, None, writes, gain)


def value_head() -> Agent:
    """The last layer of a state-value function V(s).

    Returns:
        An agent that writes a `[]` `value`, unless the network before it already has.
    """
    return output((), "value")


class Logits(Dense):
    """A layer that stands aside if the network, like `job_scorer`, wrote `logits` itself."""

    def init(self, key: Array, inputs: Named) -> Variables:
        return Variables() if "logits" in inputs else super().init(key, inputs)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        return (carry, {}) if "logits" in inputs else super().step(variables, carry, inputs, key)

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        return ((), {}) if "logits" in history.inputs else super().replay(variables, history)


def _own_q(inputs: Named) -> Named:
    return Output(inputs["logits"].shape, writes="q").written(inputs, ())


def _logits_as_q(inputs: Named) -> Named:
    return _own_q(inputs) or {"q": inputs["logits"]}


def _value_and_advantages(inputs: Named) -> Named:
    return _own_q(inputs) or {"q": inputs["value"] + inputs["logits"] - inputs["logits"].mean()}


def q_head(action_space: Discrete, *, dueling: bool = False) -> Agent:
    """The last layer of an action-value function Q(s, ·) for discrete actions.

    Args:
        action_space: the env's action space.
        dueling: make Q a state value plus each action's centred advantage (Wang et al. 2016).

    Returns:
        An agent that writes `[actions]` `q`. If the network writes `q` or `logits`, it keeps those.
    """
    scores = Logits((action_space.n,), writes="logits")
    if dueling:
        return chain(scores, value_head(), stateless(_value_and_advantages))
    return chain(scores, stateless(_logits_as_q))


def _best_legal(inputs: Named) -> Named:
    return {"dist": Greedy(inputs["q"], action_mask(inputs["obs"]))}


def greedy_head() -> Agent:
    """The greedy policy of an action-value function.

    Returns:
        An agent that writes a `dist` which always takes the legal action with the highest `q`.
    """
    return stateless(_best_legal)


class DeterministicHead(Agent):
    centre: Array
    radius: Array
    noise: Array

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        action = self.centre + self.radius * jnp.tanh(inputs["mean"])
        bounds = self.centre - self.radius, self.centre + self.radius
        return carry, {"dist": Deterministic(action, self.noise, *bounds)}


def deterministic_head(action_space: Box, noise: Scalar = 0.1) -> Agent:
    """The last layer of a deterministic policy, as in DDPG and TD3.

    Args:
        action_space: a bounded `Box`.
        noise: the standard deviation of the exploration noise, in half ranges of the action.

    Returns:
        An agent that writes a `Deterministic` `dist`.
    """
    _require_bounds(action_space, "A deterministic policy")
    centre, radius = centre_and_radius(action_space)
    head = DeterministicHead(centre, radius, jnp.float32(noise))
    return chain(output((centre.size,), "mean", POLICY_GAIN), head)


def _require_bounds(action_space: Box, policy: str) -> None:
    if not action_space.is_bounded:
        raise UsageError(
            f"{policy} needs finite bounds, but the action space is {action_space}. "
            "Bound it, or use ppo."
        )


class CategoricalHead(Agent):
    space: Discrete | MultiDiscrete

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        logits, mask = inputs["logits"], action_mask(inputs["obs"])
        shape = (self.space.num_options,)
        for name, array in (("logits", logits), ("action_mask", mask)):
            if array is not None and array.shape != shape:
                raise UsageError(f"{name} has shape {array.shape}, but {self.space} needs {shape}.")
        if isinstance(self.space, Discrete):
            return carry, {"dist": Categorical(logits, mask)}
        return carry, {"dist": MultiCategorical(logits, tuple(self.space.nvec), mask)}


class GaussianHead(Agent):
    centre: Array
    radius: Array

    def init(self, key: Array, inputs: Named) -> Variables:
        return Variables(params={"log_std": jnp.zeros_like(self.centre)})

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        mean = self.centre + self.radius * inputs["mean"]
        return carry, {"dist": Gaussian(mean, variables.params["log_std"] + jnp.log(self.radius))}


class TanhGaussianHead(Agent):
    low: Array
    high: Array

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        mean, log_std = inputs["mean_and_log_std"]
        dist = TanhGaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE), self.low, self.high)
        return carry, {"dist": dist}


def policy_head(action_space: Space, *, squash: bool = False) -> Agent:
    """The last layer of a stochastic policy.

    Discrete spaces get categorical distributions that respect `obs["action_mask"]`. A `Box` gets a
    Gaussian that is scaled to its bounds, with a learned, state-independent standard deviation. For
    a `Box` of integers, `acting` rounds the sample.

    Args:
        action_space: the env's action space.
        squash: use a tanh-Gaussian with a state-dependent standard deviation, as SAC does.

    Returns:
        An agent that writes `dist`.
    """
    if isinstance(action_space, Discrete | MultiDiscrete):
        layer = Logits((action_space.num_options,), writes="logits", gain=POLICY_GAIN)
        return chain(layer, CategoricalHead(action_space))
    if not isinstance(action_space, Box):
        raise UsageError(
            f"No policy fits the action space {action_space}. Use Discrete, MultiDiscrete or Box. "
            "For several agents, use ippo, mappo or learners.independent."
        )
    size = math.prod(action_space.shape)
    centre, radius = centre_and_radius(action_space)
    if not squash:
        return chain(output((size,), "mean", POLICY_GAIN), GaussianHead(centre, radius))
    _require_bounds(action_space, "A tanh-Gaussian policy")
    head = TanhGaussianHead(centre - radius, centre + radius)
    return chain(output((2, size), "mean_and_log_std", POLICY_GAIN), head)
