"""The networks as an objective's parts see them: by name, and callable on a batch."""

import dataclasses
from typing import Any, NoReturn

import jax
from jax import Array

from jaxrl.core import Agent, History, Named, PyTree, Variables, trees
from jaxrl.core.agent import TRAINING, adapted
from jaxrl.objectives.batch import Batch, MissingInputError


@dataclasses.dataclass(frozen=True, eq=False)
class BoundNetwork:
    """An agent with its variables, and its memory at the start of the batch.

    Attributes:
        torso: the network whose `features` this one starts from.
        training: its calls are training passes.
    """

    agent: Agent
    variables: Variables
    key: Array
    carry: PyTree = ()
    target_params: PyTree = None
    torso: "BoundNetwork | None" = None
    training: bool = False
    # Terms that ask for the same outputs share them, and so share one backward pass.
    _outputs: list[tuple[PyTree, Named]] = dataclasses.field(default_factory=list, init=False)
    _passes: list[History] = dataclasses.field(default_factory=list, init=False)

    def __call__(self, batch: Batch, **inputs: Any) -> Named:
        """The `[T, B, ...]` writes for `batch["obs"]` and any further `[T, B, ...]` inputs."""
        for obs, outputs in [] if inputs else self._outputs:
            if obs is batch["obs"]:
                return outputs
        history = self.history(batch, **inputs)
        if self.training:
            history = history._replace(inputs=history.inputs | TRAINING | {"live": batch["live"]})
            self._passes.append(history)
        outputs = self.agent.replay(self.variables, history)[1]
        if not inputs:
            self._outputs.append((batch["obs"], outputs))
        return outputs

    def next(self, batch: Batch, **inputs: Any) -> Named:
        """The writes for `batch["next_obs"]`, with the memory that the agent would have there.

        This is never a training pass.
        """
        successor = {"obs": batch["next_obs"], **inputs}
        if self.torso:
            successor |= lent(self.torso.next(batch))
        history = self.history(batch, **{name: batch[name] for name in inputs})
        return self.agent.look_ahead(self.variables, history, successor)

    def stats_after_training(self) -> PyTree:
        """Its statistics, once they have seen the training passes that were made so far."""
        variables = self.variables
        for history in [] if trees.is_empty(variables.stats) else self._passes:
            stats = adapted(self.agent, variables, history, history.inputs["live"])
            variables = variables._replace(stats=stats)
        return variables.stats

    @property
    def params(self) -> PyTree:
        return self.variables.params

    @property
    def target(self) -> "BoundNetwork":
        """The same network with its slowly moving target weights."""
        if self.target_params is None:
            raise MissingInputError("This network keeps no target weights: give it a tau.")
        torso = self.torso
        if torso and torso.target_params is not None:
            torso = torso.target
        target = self.with_params(self.target_params)
        return dataclasses.replace(target, torso=torso, training=False)

    @property
    def constant(self) -> "BoundNetwork":
        """The same network as it acts, with no gradient to its weights."""
        fixed = self.with_params(jax.lax.stop_gradient(self.params))
        return dataclasses.replace(fixed, torso=self.torso and self.torso.constant, training=False)

    def with_params(self, params: PyTree) -> "BoundNetwork":
        return dataclasses.replace(self, variables=self.variables._replace(params=params))

    def history(self, batch: Batch, **inputs: Any) -> History:
        keys = jax.random.split(self.key, batch["first"].shape)
        shown = {name: batch[name] for name in ("obs", "hindsight") if name in batch}
        if self.torso:
            shown |= lent(self.torso(batch))
        return History(shown | inputs, batch["first"], keys, self.carry)


def lent(writes: Named) -> Named:
    """What a torso hands on: its features, and its `value` if it has a head for that too."""
    return {"features": writes["features"]} | {n: writes[n] for n in ("value",) if n in writes}


class Networks(dict[str, BoundNetwork]):
    """A learner's networks by name, as transforms and terms are given them.

    `nets["actor"](batch)["dist"]` is the policy's distribution for each sample. Keywords are
    further inputs, as in `nets["critic"](batch, action=a)`. `.next(batch)` runs a network on the
    next observations, and `.target` is the same network with its target weights.
    """

    def __missing__(self, name: str) -> NoReturn:
        raise MissingInputError(
            f"There is no network {name!r}, only {', '.join(map(repr, self))}. On-policy learners "
            "build a critic when a term, such as value_loss(), trains one. "
            "learner.with_network adds any other."
        )
