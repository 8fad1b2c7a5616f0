"""The named arrays that flow through an objective."""

from collections.abc import Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import trees
from jaxrl.core.errors import UsageError, unknown_name
from jaxrl.core.trajectory import Trajectory

_SUPPLIERS = {
    "advantage": "put gae(), returns() or group_relative() before it in the chain",
    "returns": "put gae() or returns() before it in the chain",
    "value": "put gae() before it in the chain",
    "reference_log_prob": "put reference_policy() before it in the chain",
    "group": "use a learner that collects groups, such as grpo",
    "member": "use a learner that collects a population, such as es",
    "draw": "use an on-policy learner, such as ppo",
    "log_prob": "use an on-policy learner, such as ppo",
}


class MissingInputError(UsageError, KeyError):
    """A part asked for something that nothing has supplied."""

    __str__ = UsageError.__str__


class Batch(dict[str, Any]):
    """A dict of `[T, B, ...]` arrays, and of scalars that hold for all samples.

    It starts with the fields and extras of a `Trajectory`, and with:
        mask: the samples that count in a loss; at first the same as `live`.
        gamma: `[]` the discount per unit of time.
    `batch | {"name": array}` gives a batch with more.
    """

    @staticmethod
    def of(trajectory: Trajectory, gamma: ArrayLike) -> "Batch":
        """Start a batch. Padding becomes zeros, so what it held reaches no value or gradient."""
        fields = trajectory._replace(carry=None)._asdict()
        fields |= fields.pop("extras")
        fields = {name: field for name, field in fields.items() if field is not None}
        cleaned = trees.where(trajectory.live, fields, jax.tree.map(jnp.zeros_like, fields))
        return Batch(cleaned, mask=trajectory.live, gamma=jnp.asarray(gamma, jnp.float32))

    @property
    def discount(self) -> Array:
        """`[T, B]` the factor on what follows each step: `gamma ** duration`."""
        return self["gamma"] ** self["duration"]

    def __or__(self, more: Mapping[str, Any]) -> "Batch":  # type: ignore[override]
        return Batch({**self, **more})

    def __missing__(self, name: str) -> NoReturn:
        if name in _SUPPLIERS:
            raise MissingInputError(f"The batch has no {name!r}: {_SUPPLIERS[name]}.")
        raise MissingInputError(str(unknown_name("batch entry", name, self)))


jax.tree_util.register_pytree_node(
    Batch,
    lambda batch: ([batch[name] for name in sorted(batch)], tuple(sorted(batch))),
    lambda names, values: Batch(zip(names, values, strict=True)),
)
