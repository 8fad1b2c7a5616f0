"""Tell a network what return is still wanted, as in Decision Transformer (Chen et al. 2021)."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.features import encode, flatten, read
from jaxrl.core import Agent, History, Named, Policy, PyTree, Variables, trees
from jaxrl.core.feedback import Feedback
from jaxrl.core.masked import Moments, masked_moments, merge_moments
from jaxrl.core.settings import Scalar
from jaxrl.core.spaces import Space
from jaxrl.errors import UsageError

_VARIANCE_FLOOR = 1e-8


class Seen(NamedTuple):
    """What training has shown."""

    moments: Moments  # of the return to go and the time
    least: Array  # [] return to go
    most: Array
    best_return: Array  # [] of a whole episode


class ReturnToGo(Agent):
    action_space: Space
    encode_action: Agent | None
    target: Scalar | None

    def init(self, key: Array, inputs: Named) -> Variables:
        zero, action = jnp.zeros((), jnp.float32), self.action_space.zeros()
        seen = Seen(Moments(zero, jnp.zeros(2, jnp.float32), jnp.ones(2, jnp.float32)), *[zero] * 3)
        return Variables(stats=seen, initial_carry=Feedback(action, zero, jnp.zeros((), jnp.int32)))

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        seen = variables.stats
        target = seen.best_return if self.target is None else self.target
        known = inputs.get("hindsight", carry._asdict() | {"return_to_go": target - carry.earned})
        # A network has no answer to a request that lies beyond all of its data.
        wanted = jnp.clip(known["return_to_go"], seen.least, seen.most)
        numbers = jnp.stack([wanted, known["time"].astype(jnp.float32)]) - seen.moments.mean
        request = numbers * jax.lax.rsqrt(seen.moments.variance + _VARIANCE_FLOOR)
        if self.encode_action is not None:
            _, action = self.encode_action.step(
                Variables(), (), {"obs": known["previous_action"]}, key
            )
            request = flatten([request, jnp.where(known["time"] > 0, action["features"], 0)])
        features = read(inputs)
        named = features if isinstance(features, Mapping) else {"obs": features}
        return carry, {"features": {**named, "request": request}}

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        _hindsight(history)
        row = jax.vmap(self.step, (None, 0, 0, 0))
        rows = jax.vmap(row, (None, None, 0, 0))
        return history.carry, rows(variables, history.carry, history.inputs, history.keys)[1]

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        seen, known = variables.stats, _hindsight(history)
        to_go = known["return_to_go"]

        def highest(sofar: Array, x: Array) -> Array:
            sofar = jnp.where(seen.moments.size > 0, sofar, -jnp.inf)
            return jnp.maximum(sofar, jnp.where(live, x, -jnp.inf).max())

        numbers = jnp.stack([to_go, known["time"].astype(jnp.float32)], -1)
        return Seen(
            merge_moments(seen.moments, masked_moments(numbers, live)),
            -highest(-seen.least, -to_go),
            highest(seen.most, to_go),
            highest(seen.best_return, known["total_return"]),
        )


def _hindsight(history: History) -> Named:
    if "hindsight" not in history.inputs:
        raise UsageError("return_to_go() learns from stored episodes: train it with dt.")
    return history.inputs["hindsight"]


def return_to_go(
    action_space: Space, target: Scalar | None = None, *, previous_action: bool = False
) -> Agent:
    """Condition a network on the return to go, as Decision Transformer does (Chen et al. 2021).

    In training, that is what the stored episode went on to earn. In acting, it is the target minus
    the rewards so far.

    Args:
        action_space: the env's action space.
        target: the return to aim for; by default the best that training saw.
        previous_action: add the previous action too.

    Returns:
        An agent that appends the return to go and the step's number to the `features`.
    """
    return ReturnToGo(action_space, encode(action_space) if previous_action else None, target)


def requesting(policy: Policy, target_return: Scalar) -> Policy:
    """Change the return that a Decision Transformer aims for.

    Args:
        policy: a policy that `dt` trained.
        target_return: `[]` the new target, which may be traced.

    Returns:
        A policy with the same weights.
    """
    if trees.find(policy.agent, ReturnToGo) is None:
        raise UsageError("This policy takes no requested return: train it with dt.")
    agent = trees.change(policy.agent, ReturnToGo, lambda old: old.replace(target=target_return))
    return policy._replace(agent=agent)
