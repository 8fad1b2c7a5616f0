"""Turn a hand-written agent's settings into parameters."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Agent, Named, PyTree, Variables
from jaxrl.core.settings import checked, is_traced
from jaxrl.errors import UsageError, unknown_name


class Tunable(Agent):
    agent: Agent
    names: tuple[str, ...]
    scale: str

    def init(self, key: Array, inputs: Named) -> Variables:
        own = self.agent.init(key, inputs)
        changes = {
            name: jnp.zeros(jnp.shape(getattr(self.agent, name)), jnp.float32)
            for name in self.names
        }
        return own._replace(params={"changes": changes}, frozen=(own.params, own.frozen))

    def settings(self, variables: Variables) -> dict[str, Array]:
        """The settings that these variables stand for."""
        return {
            name: getattr(self.agent, name) * jnp.exp(change)
            if self.scale == "log"
            else getattr(self.agent, name) + change
            for name, change in variables.params["changes"].items()
        }

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        own = variables._replace(params=variables.frozen[0], frozen=variables.frozen[1])
        # A search may leave a setting's stated range, so the constructor's checks are passed by.
        tuned = object.__new__(type(self.agent))
        vars(tuned).update(vars(self.agent) | self.settings(variables))
        return tuned.step(own, carry, inputs, key)


@checked()
def tunable(
    agent: Agent, names: tuple[str, ...], scale: Literal["log", "linear"] = "log"
) -> Tunable:
    """Make a hand-written agent's float fields its parameters, for `es` to search.

    Args:
        agent: a heuristic or a controller.
        names: the fields to tune.
        scale: on the `log` scale a field is its first value times `exp(parameter)`, which suits
            gains of any size. On the `linear` scale it is their sum. Parameters start at 0.

    Returns:
        An agent whose `settings(variables)` gives the values that were found.
    """
    values = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
    floats = [name for name, x in values.items() if isinstance(x, float | Array | np.ndarray)]
    for name in names:
        if name not in floats:
            raise unknown_name(f"float field of {type(agent).__name__}", name, floats)
        if scale == "log" and not is_traced(values[name]) and not np.all(values[name]):
            raise UsageError(f'{name} is 0, which no factor can move. Use scale="linear".')
    return Tunable(agent, names, scale)
