"""The state of a learner, and of each of its networks."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
from flax import serialization
from jax import Array

from jaxrl.core import PyTree, Variables, trees
from jaxrl.core.devices import packing
from jaxrl.core.stepping.rollout import Episodes

_FIELDS = "variables", "target_params", "optimizer_state"


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True)
class NetworkState:
    """A small network's weights are held as one vector, so that one kernel updates them all.

    `variables` and `target_params` give them as the agent's own pytree.
    """

    held_variables: Variables
    held_target: PyTree  # None without a tau
    optimizer_state: PyTree

    @property
    def variables(self) -> Variables:
        return self.held_variables._replace(params=packing.unpacked(self.held_variables.params))

    @property
    def target_params(self) -> PyTree:
        return packing.unpacked(self.held_target)

    def with_stats(self, stats: PyTree) -> Self:
        return dataclasses.replace(self, held_variables=self.held_variables._replace(stats=stats))

    def __repr__(self) -> str:
        return f"NetworkState({trees.amount(self.held_variables.params, 'parameters')})"

    def __iter__(self) -> Iterator[PyTree]:
        return (getattr(self, name) for name in _FIELDS)

    def _asdict(self) -> dict[str, PyTree]:
        return dict(zip(_FIELDS, self, strict=True))

    def _replace(self, **changes: Any) -> Self:
        """A copy with other `variables`, `target_params` or `optimizer_state`."""
        if "variables" in changes:
            given = changes.pop("variables")
            params = packing.packed_like(self.held_variables.params, given.params)
            changes["held_variables"] = given._replace(params=params)
        if "target_params" in changes:
            given = changes.pop("target_params")
            like = None if given is None else self.held_variables.params
            changes["held_target"] = packing.packed_like(like, given)
        return dataclasses.replace(self, **changes)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, PyTree]], None]:
        """Checkpoints name their arrays by these keys."""
        keys = map(jax.tree_util.GetAttrKey, _FIELDS)
        return list(zip(keys, vars(self).values(), strict=True)), None

    @classmethod
    def tree_unflatten(cls, _: None, children: list[PyTree]) -> Self:
        return cls(*children)


NetworkStates = dict[str, NetworkState]

serialization.register_serialization_state(
    NetworkState,
    lambda state: serialization.to_state_dict(state._asdict()),
    lambda state, stored: state._replace(**serialization.from_state_dict(state._asdict(), stored)),
)


class LearnerState(NamedTuple):
    """Everything needed to continue. No shape in it depends on `steps`.

    Attributes:
        clock: `[]` the iteration counter. It alone gates warm-up, update periods and replay
            positions, and the runs of a sweep share it.
        key: the PRNG key that each iteration's keys are derived from.
        networks: each network's variables, target weights and optimiser state.
        objective: the state of each transform.
        episodes: the episodes under way, if they outlast an iteration.
        memory: the collector's or update rule's own, such as the replay buffer, or the recurrent
            state of the networks that do not act.
        curriculum: how far training has come through the env's lessons, if it has any.
    """

    clock: Array
    key: Array
    networks: NetworkStates
    objective: tuple[PyTree, ...]
    episodes: Episodes | None
    memory: PyTree
    curriculum: PyTree = ()

    def __repr__(self) -> str:
        rest = ("objective", "episodes", "memory")
        sizes = [f"{name}=<{trees.amount(getattr(self, name), 'numbers')}>" for name in rest]
        return f"LearnerState(clock={self.clock}, networks={self.networks}, {', '.join(sizes)})"


def is_recurrent(states: NetworkStates) -> bool:
    return not trees.is_empty([state.variables.initial_carry for state in states.values()])


def initial_carries(states: NetworkStates, count: int) -> dict[str, PyTree]:
    return {name: trees.repeat(s.variables.initial_carry, count) for name, s in states.items()}
