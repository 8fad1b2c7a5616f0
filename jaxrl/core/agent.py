"""The agent protocol: a function from named arrays to named arrays, with state of four kinds."""

import itertools
import textwrap
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxrl.core import trees
from jaxrl.core.struct import PyTree, Struct

Named = dict[str, Any]

_LONGEST_OUTLINE = 120


@jax.tree_util.register_static
class _Training:
    """An input that holds no array, so that it stays a Python value in any `vmap` or scan."""


# The inputs of a *training pass*: one whose gradient will change this agent's weights.
TRAINING: Named = {"training": _Training()}


class Variables(NamedTuple):
    """An agent's state, by what changes it.

    Attributes:
        params: the weights, which the optimiser changes.
        stats: statistics that `Agent.adapt` takes from data. They are fixed in evaluation.
        frozen: arrays that nothing changes, such as a base model.
        initial_carry: the recurrent state that each episode starts from.
    """

    params: PyTree = ()  # the optimiser
    stats: PyTree = ()  # data, through `Agent.adapt`; fixed in evaluation
    frozen: PyTree = ()  # nothing
    initial_carry: PyTree = ()  # the memory that each episode starts from


class History(NamedTuple):
    """Consecutive steps of `B` envs, for an agent to replay.

    Attributes:
        inputs: `[T, B, ...]` named arrays.
        first: `[T, B]` true where a step starts an episode, which clears the recurrent state.
        keys: `[T, B]` PRNG keys.
        carry: `[B, ...]` the recurrent state before the first step.
    """

    inputs: Named  # [T, B, ...]
    first: Array  # [T, B] the row starts an episode, so memory is cleared before it
    keys: Array  # [T, B]
    carry: PyTree  # [B, ...] the memory before row 0


class Agent(Struct):
    """A network, a layer or a heuristic: anything that reads named arrays and writes others.

    Subclass this and write `step`, for one env and one time step. Add `init` if it has weights or a
    recurrent state. A subclass is a frozen dataclass and a pytree.
    """

    @property
    def name(self) -> str:
        """Labels this agent's variables within a chain."""
        return type(self).__name__.lower()

    @property
    def adapts_in_training(self) -> bool:
        """Whether `adapt` is also shown each training pass, as batch normalisation needs.

        Such a pass has the inputs `training` and `live`.
        """
        return False

    def init(self, key: Array, inputs: Named) -> Variables:
        """Initialise the agent.

        Args:
            key: a PRNG key.
            inputs: an example of the inputs for one step.

        Returns:
            Fresh variables.
        """
        return Variables()

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        """Compute one time step for one env.

        Args:
            variables: as `init` gives them.
            carry: the recurrent state.
            inputs: named arrays, such as `obs` and `features`, without a batch axis.
            key: a PRNG key.

        Returns:
            The next carry, and a dict of the arrays that it writes.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define step.")

    def without_cache(self) -> "Agent":
        """An agent that acts alike with no carry, if this one's carry only saves it work.

        That one is exported, and a run's stored carry need not suit the env that it is loaded for.
        """
        return self

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        """Apply `step` to a batch of sequences.

        Override this where a whole-sequence form is faster, as it is for attention.

        Args:
            variables: as `init` gives them.
            history: the `[T, B, ...]` inputs.

        Returns:
            The `[B, ...]` carry after the last step, and the `[T, B, ...]` writes.
        """
        step = jax.vmap(self.step, in_axes=(None, 0, 0, 0))
        if trees.is_empty(variables.initial_carry):
            shape = history.first.shape
            inputs, keys = jax.tree.map(
                lambda x: x.reshape(history.first.size, *x.shape[2:]),
                (history.inputs, history.keys),
            )
            _, writes = step(variables, history.carry, inputs, keys)
            return history.carry, jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), writes)

        def one_row(carry: PyTree, row: tuple[Named, Array, Array]) -> tuple[PyTree, Named]:
            inputs, first, keys = row
            return step(variables, clear_memory(variables, carry, first), inputs, keys)

        return jax.lax.scan(one_row, history.carry, (history.inputs, history.first, history.keys))

    def look_ahead(self, variables: Variables, history: History, next_inputs: Named) -> Named:
        """What the agent would write for each row's successor, even if the episode ended there."""
        if trees.is_empty(variables.initial_carry):
            return self.replay(variables, history._replace(inputs=next_inputs))[1]
        step = jax.vmap(self.step, in_axes=(None, 0, 0, 0))

        def one_row(carry: PyTree, row: tuple[Named, Named, Array, Array]) -> tuple[PyTree, Named]:
            inputs, successor, first, keys = row
            carry, _ = step(variables, clear_memory(variables, carry, first), inputs, keys)
            return carry, step(variables, carry, successor, keys)[1]

        rows = history.inputs, next_inputs, history.first, history.keys
        return jax.lax.scan(one_row, history.carry, rows)[1]

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        """Update the agent's running statistics from data.

        Args:
            variables: the present variables.
            history: the `[T, B, ...]` inputs.
            live: `[T, B]` false for padding.

        Returns:
            The new `variables.stats`.
        """
        return variables.stats


def _parts(agent: Agent) -> list[Agent]:
    nodes = jax.tree.leaves(agent, lambda node: node is not agent and isinstance(node, Agent))
    return [node for node in nodes if isinstance(node, Agent)]


def any_part_adapts(agent: Agent) -> bool:
    """`adapts_in_training`, for an agent whose `adapt` hands on to its parts."""
    return any(part.adapts_in_training for part in _parts(agent))


def outline(agent: Agent) -> str:
    """The names of an agent and of its parts, on one short line."""
    runs = itertools.groupby(map(outline, _parts(agent)))
    parts = [name if (n := len(list(run))) == 1 else f"{n} × {name}" for name, run in runs]
    text = f"{agent.name}({', '.join(parts)})" if parts else agent.name
    return textwrap.shorten(text, _LONGEST_OUTLINE, placeholder=" …)")


def adapted(agent: Agent, variables: Variables, history: History, live: Array) -> PyTree:
    """`agent.adapt`, unless this is a training pass and the agent has no use for those."""
    is_skipped = "training" in history.inputs and not agent.adapts_in_training
    return variables.stats if is_skipped else agent.adapt(variables, history, live)


def clear_memory(variables: Variables, carry: PyTree, first: Array) -> PyTree:
    """`[B, ...]` carries, restored to the initial one where an episode starts."""
    return trees.where(first, trees.repeat(variables.initial_carry, first.shape[0]), carry)


def unroll(
    agent: Agent,
    variables: Variables,
    inputs: Named,
    first: Array,
    key: Array,
    carry: PyTree = None,
    *,
    training: bool = False,
) -> tuple[PyTree, Named]:
    """Run an agent over recorded steps.

    Args:
        agent: any agent.
        variables: its variables.
        inputs: `[T, B, ...]` named arrays.
        first: `[T, B]` true where a step starts an episode, which clears the recurrent state.
        key: a PRNG key.
        carry: `[B, ...]` the recurrent state before the first step; by default the initial one.
        training: turn dropout on, and normalise by this batch's statistics.

    Returns:
        The `[B, ...]` carry after the last step, and the `[T, B, ...]` writes.
    """
    if carry is None:
        carry = trees.repeat(variables.initial_carry, first.shape[1])
    keys = jax.random.split(key, first.shape)
    return agent.replay(
        variables, History(inputs | (TRAINING if training else {}), first, keys, carry)
    )


def _is_variables(node: PyTree) -> bool:
    return isinstance(node, Variables)


def without_frozen(tree: PyTree) -> tuple[PyTree, list[PyTree]]:
    """A tree without the `frozen` part of any `Variables` in it, and those parts."""
    nodes, structure = jax.tree.flatten(tree, _is_variables)
    rest = [node._replace(frozen=()) if _is_variables(node) else node for node in nodes]
    return jax.tree.unflatten(structure, rest), [
        node.frozen for node in nodes if _is_variables(node)
    ]


def with_frozen(tree: PyTree, frozen: list[PyTree]) -> PyTree:
    """Undo `without_frozen`."""
    parts = iter(frozen)
    return jax.tree.map(
        lambda node: node._replace(frozen=next(parts)) if _is_variables(node) else node,
        tree,
        is_leaf=_is_variables,
    )
