"""The named arrays that flow through an objective."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import Trajectory, trees
from jaxrl.errors import UsageError, unknown_name

_EPISODES = "use a learner that collects whole episodes in groups, such as grpo"
_ON_POLICY = "use a learner that samples from its policy and learns at once, such as ppo"
_SUPPLIERS = {
    "advantage": "put gae(), returns() or group_relative() before it in the chain",
    "returns": "put gae(), returns() or n_step_returns() before it in the chain",
    "value": "put gae() before it in the chain",
    "next_value": (
        "put greedy_bootstrap(), deterministic_bootstrap() or soft_bootstrap() before it in the "
        "chain"
    ),
    "next_atoms": "put distributional_bootstrap() or truncated_bootstrap() before it in the chain",
    "return_atoms": "put distributional_returns() before it in the chain",
    "target_q": "put q_advantage() before it in the chain",
    "bootstrapped": "put value_bootstrap() before it in the chain",
    "priority": "put td_priority() after the returns in the chain",
    "reference_log_prob": "put reference_policy() before it in the chain",
    "teacher_log_prob": "put teacher_policy(policy) before it in the chain",
    "entropy": "put policy_entropy() before it in the chain",
    "expected_score": "put policy_entropy() before it in the chain, and use discrete actions",
    "expert": "put expert_episodes(trajectory) before it in the chain, or give an expert",
    "group": _EPISODES,
    "greedy_return": _EPISODES,
    "member": "use a learner that collects a population, such as es",
    "draw": _ON_POLICY,
    "log_prob": _ON_POLICY,
}
# Rows in which the agent did not act still hold what it sees.
_SEEN = ("obs", "next_obs", "episode_return", "greedy_return")


class MissingInputError(UsageError, KeyError):
    """A part asked for something that nothing has supplied."""

    __str__ = UsageError.__str__


class Batch(dict[str, Any]):
    """A dict of `[T, B, ...]` arrays, and of scalars that hold for all samples.

    It starts with the fields and extras of a `Trajectory`, with the discount factor `gamma`, and
    with `mask`, which marks the samples that may count in a loss. At first those are the ones in
    which the agent acted. `batch | {"name": array}` gives a batch with more.

    The API calls each of the `B` sequences a *column*. An observation's entry may be `[1, B, ...]`,
    if it holds for a whole sequence as a prompt does. Filters add `keep`, which is false all along
    a sequence that counts in no sum and no denominator.
    """

    @staticmethod
    def of(trajectory: Trajectory, gamma: ArrayLike) -> "Batch":
        """Start a batch. Padding becomes zeros, so what it held reaches no value or gradient.

        So do the numbers of steps that are not `acted`, where a collector records that. They take
        no time and earn nothing, so returns jump over them.

        Args:
            trajectory: `[T, B]` transitions.
            gamma: `[]` the discount factor.

        Returns:
            The batch.
        """
        fields = trajectory._replace(carry=None)._asdict()
        fields |= fields.pop("extras")
        fields = {name: field for name, field in fields.items() if field is not None}

        def without_padding(x: Array) -> Array:
            per_column = len(x) != len(trajectory.live)
            return x if per_column else trees.where(trajectory.live, x, jnp.zeros_like(x))

        fields = jax.tree.map(without_padding, fields)
        if "acted" in fields:
            fields |= {
                name: trees.where(fields["acted"], x, jnp.zeros_like(x))
                for name, x in fields.items()
                if isinstance(x, Array) and jnp.issubdtype(x.dtype, jnp.floating)
                if name not in _SEEN
            }
        mask = fields.get("acted", trajectory.live)
        return Batch(fields, mask=mask, gamma=jnp.asarray(gamma, jnp.float32))

    @property
    def discount(self) -> Array:
        """`[T, B]` the factor on what follows each step: `gamma ** duration`."""
        return self["gamma"] ** self["duration"]

    @property
    def done(self) -> Array:
        """`[T, B]` true where an episode ended, in either way."""
        return self["terminated"] | self["truncated"]

    @property
    def width(self) -> int:
        """B, the number of columns."""
        return self["mask"].shape[1]

    @property
    def horizon(self) -> Array | int:
        """The most rows that a column may have: `T`, unless the batch was trimmed."""
        return self.get("rollout_length", len(self["mask"]))

    @property
    def turn_starts(self) -> Array:
        """`[T, B]` where a decision begins: each step, unless the collector marks `turn_start`."""
        return self["mask"] & self.get("turn_start", True)

    @property
    def keep(self) -> Array:
        """`[B]` the columns that no filter has dropped."""
        return self["keep"][0] if "keep" in self else jnp.ones(self.width, bool)

    @property
    def counted(self) -> Array:
        """`[T, B]` the unmasked samples of the sequences that no filter has dropped."""
        return self["mask"] & self["keep"] if "keep" in self else self["mask"]

    def keeping(self, columns: Array) -> "Batch":
        """Drop some sequences from every loss, without changing the batch's shape.

        Args:
            columns: `[B]` true for those to keep.

        Returns:
            The new batch.
        """
        return self | {"keep": jnp.broadcast_to(self.keep & columns, self["mask"].shape)}

    def map(self, function: Callable[[Array], Array]) -> "Batch":
        """Apply a function to every array.

        Args:
            function: it is given each `[T, B, ...]` array, and no scalar.

        Returns:
            The new batch.
        """
        return jax.tree.map(lambda x: function(x) if jnp.ndim(x) else x, self)

    def columns(self, index: Array) -> "Batch":
        """Gather sequences.

        Args:
            index: `[N]` their positions.

        Returns:
            A `[T, N]` batch.
        """
        return self.map(lambda x: jnp.take(x, index, 1, mode="clip"))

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
