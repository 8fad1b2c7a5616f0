"""Progressive networks (Rusu et al. 2016)."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents import chain
from jaxrl.agents.combinators import Chain, Frozen
from jaxrl.continual.method import Method, Place, Recipe, Scratch
from jaxrl.core import Agent, Env, Named, PyTree, Variables
from jaxrl.core.settings import checked
from jaxrl.learners import Learner

_LATERAL = "lateral_"


class Link(Agent):
    """Joins the earlier columns' features at one depth to this one's, and offers its own."""

    depth: int

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        name, joined = f"{_LATERAL}{self.depth}", inputs["features"]
        if name in inputs:
            joined = jax.tree.map(lambda *x: jnp.concatenate(x, -1), joined, inputs[name])
        return carry, {"features": joined, name: joined}


class EarlierColumns(Frozen):
    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        carry, writes = super().step(variables, carry, inputs, key)
        return carry, {name: x for name, x in writes.items() if name.startswith(_LATERAL)}


class Progressive(Scratch):
    def learner(self, place: Place, recipe: Recipe, env: Env) -> Learner:
        learner = recipe(env)
        column = Chain(chain(learner.networks["actor"].agent).members)  # type: ignore[attr-defined]
        example = {"obs": env.observation_space.zeros()}
        weights = jax.eval_shape(column.init, jax.random.key(0), example).params
        linked = [label for label in column.labels if label in weights][1:]
        parts: list[Agent] = [] if place.latest is None else [EarlierColumns(place.latest)]
        for label, member in zip(column.labels, column.members, strict=True):
            parts += [Link(linked.index(label)), member] if label in linked else [member]
        return learner.with_network("actor", agent=chain(*parts))


@checked()
def progressive() -> Method:
    """Progressive networks (Rusu et al. 2016): a new actor for each task.

    Its layers also read those of the earlier, frozen actors.

    Returns:
        The method.
    """
    return Progressive()
