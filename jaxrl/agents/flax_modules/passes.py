"""What both kinds of Flax module share: a pass for one sample, and one for a training batch."""

import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.features import flatten, read
from jaxrl.core import Agent, History, Named, PyTree, Variables, trees

_MEANS_TRAINING = {
    **dict.fromkeys(("train", "training", "is_training"), True),
    **dict.fromkeys(("deterministic", "use_running_average"), False),
}


class Mode(NamedTuple):
    training: bool = False
    batch_axis: str | None = None  # the name of the `vmap` over a training batch

    def flags(self, module: Any) -> dict[str, bool]:
        """The arguments by which a module's call is told this mode."""
        names = inspect.signature(module.__call__).parameters.keys() & _MEANS_TRAINING
        return {name: self.training == _MEANS_TRAINING[name] for name in names}


class ModuleAgent(Agent):
    module: Any
    reads: str = "features"
    writes: str = "features"

    @property
    def adapts_in_training(self) -> bool:
        return True

    def call(self, variables: Variables, key: Array, mode: Mode, *args: Any) -> tuple[Any, PyTree]:
        """The module's output, and its statistics afterwards."""
        raise NotImplementedError

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        mode = Mode("training" in inputs)
        return carry, self._named(self.call(variables, key, mode, read(inputs, self.reads))[0])

    def step_cell(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        """`step`, for a recurrent cell."""
        x, mode = flatten(read(inputs, self.reads)), Mode("training" in inputs)
        (carry, output), _ = self.call(variables, key, mode, carry, x)
        return carry, {self.writes: output}

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        if _moves_stats(variables, history):
            return history.carry, self._on_batch(variables, history)[0]
        return super().replay(variables, history)

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        if _moves_stats(variables, history):
            return self._on_batch(variables, history)[1]
        return variables.stats

    def _on_batch(self, variables: Variables, history: History) -> tuple[Named, PyTree]:
        def call(x: PyTree, key: Array) -> tuple[Any, PyTree]:
            return self.call(variables, key, Mode(True, "samples"), x)

        shape, given = history.first.shape, (read(history.inputs, self.reads), history.keys)
        samples, keys = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), given)
        if "live" in history.inputs:
            samples = _without_padding(samples, jnp.ravel(history.inputs["live"]))
        output, stats = jax.vmap(call, axis_name="samples")(samples, keys)
        writes = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), self._named(output))
        return writes, jax.tree.map(lambda x: x[0], stats)

    def _named(self, output: Any) -> Named:
        return output if isinstance(output, dict) else {self.writes: output}


def _moves_stats(variables: Variables, history: History) -> bool:
    is_recurrent = not trees.is_empty(variables.initial_carry)
    return "training" in history.inputs and not (trees.is_empty(variables.stats) or is_recurrent)


def _without_padding(samples: PyTree, live: Array) -> PyTree:
    """Real samples in turn take the padding's places, as a module's statistics cover them all."""
    real = jnp.flatnonzero(live, size=live.size)
    stand_in = real[jnp.cumsum(~live) % jnp.maximum(live.sum(), 1)]
    return trees.where(live, samples, jax.tree.map(lambda x: x[stand_in], samples))
