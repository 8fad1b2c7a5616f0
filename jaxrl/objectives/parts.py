"""The two kinds of part, and decorators that make one from a function."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from jaxrl.core import PyTree
from jaxrl.core.docstrings import plain_signature, shares_arguments
from jaxrl.core.metrics import Mean
from jaxrl.core.settings import Scalar
from jaxrl.errors import UsageError
from jaxrl.objectives.aggregation import Aggregation, sample_mean
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks

# To log: a `[T, B]` array is averaged over the samples that count, and a scalar is taken as it is.
Figures = Mapping[str, Array | Mean]
Transformed = Batch | tuple[Batch, Figures]
LossFunction = Callable[[Batch, Networks, Array], Array | tuple[Array, Figures]]


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a transform asks of the loop that supplies its batches.

    Attributes:
        rows_ahead: rows that replay must add after those that get a loss.
        rounds: collect up to this many times, to replace the groups that this transform drops.
        greedy_return: also play each group's episode greedily, and record its `greedy_return`.
        group_size: groups must have at least this many episodes, and with `pairs` an even number.
    """

    rows_ahead: int = 0
    rounds: int = 1
    greedy_return: bool = False
    group_size: int = 1
    pairs: bool = False


@plain_signature
@dataclasses.dataclass(frozen=True)
class Transform:
    """Maps a batch to a batch, once per batch.

    Attributes:
        name: its name in error messages.
        apply: `(state, batch, nets, key) -> (state, batch)`, or `(state, (batch, metrics))`.
        init: `nets -> state`, for a transform that remembers something between batches. If it has
            parameters named `key` or `batch`, it also gets a key, and zeros in the shapes of a
            batch as collected.
        needs: what it asks of the learner, such as groups of episodes. Leave it as it is.
        observe: `(state, batch, updates) -> (state, metrics)`, for one that must follow the present
            policy. A learner with a replay buffer calls it on each batch as collected, with the
            number of optimiser steps to come; what it gives `apply` has the entry `replayed`.
    """

    name: str
    apply: Callable[[PyTree, Batch, Networks, Array], tuple[PyTree, Transformed]]
    init: Callable[..., PyTree] = lambda nets: ()
    needs: Needs = Needs()
    observe: Callable[[PyTree, Batch, Array], tuple[PyTree, Figures]] | None = None

    @property
    def init_needs(self) -> list[str]:
        """Which of `key` and `batch` its `init` takes."""
        further = list(inspect.signature(self.init).parameters)[1:]
        return [name for name in further if name in ("key", "batch")]

    def needing(self, **needs: Any) -> "Transform":
        """A copy that asks for these `Needs`."""
        return dataclasses.replace(self, needs=dataclasses.replace(self.needs, **needs))


@plain_signature
@dataclasses.dataclass(frozen=True)
class Term:
    """Gives a loss per sample, once per minibatch.

    Attributes:
        name: it is logged as `loss/<name>`.
        loss: `(batch, nets, key) -> [T, B]` losses, or those and a dict of metrics to log.
        trains: the networks that its gradient reaches; the rest are constants to it.
        weight: multiplies the aggregated loss; a number, or a function of the batch.
        mask: the batch entry that says which samples count.
        aggregation: how the losses are reduced to one number.
        among: the batch entries that say which sequences count; any one of them is enough.
        reads_columns: the number of whole neighbouring sequences that one loss depends on, which
            minibatches keep together; 0 if it depends on its own sample alone.
    """

    name: str
    loss: LossFunction
    trains: tuple[str, ...]
    weight: Scalar | Callable[[Batch], Array] = 1.0
    mask: str = "mask"
    aggregation: Aggregation = sample_mean
    among: tuple[str, ...] = ("keep",)
    reads_columns: int = 0

    def replace(self, **changes: Any) -> "Term":
        """Copy the term with some fields changed.

        Args:
            **changes: such as another `weight`, `mask` or `aggregation`.

        Returns:
            The copy.
        """
        return dataclasses.replace(self, **changes)


@plain_signature
def transform(function: Callable[[Batch, Networks, Array], Transformed]) -> Transform:
    """Decorate a function to make a transform without state.

    Args:
        function: `function(batch, nets, key)` gives a batch, or a batch and a dict of metrics.

    Returns:
        The transform.

    Examples:
        >>> @obj.transform
        ... def clip_rewards(batch, nets, key):
        ...     return batch | {"reward": jnp.clip(batch["reward"], -1, 1)}
    """
    return Transform(function.__name__, lambda state, *inputs: (state, function(*inputs)))


@shares_arguments(Term)
def term(
    trains: str | tuple[str, ...],
    *,
    weight: Scalar = 1.0,
    mask: str = "mask",
    aggregation: Aggregation = sample_mean,
    reads_columns: int = 0,
) -> Callable[[LossFunction], Term]:
    """Decorate `function(batch, nets, key)`, which gives `[T, B]` losses, to make a `Term`.

    Args:
        trains: the network, or networks, that its gradient reaches. The rest are constants to it.
        weight: the coefficient of the aggregated loss.

    Returns:
        A decorator. The term is logged as `loss/<function name>`.

    Examples:
        >>> @obj.term("actor", weight=1e-3)
        ... def small_logits(batch, nets, key):
        ...     return jnp.square(nets["actor"](batch)["dist"].logits).sum(-1)
    """
    if callable(trains):
        raise UsageError('Name the network that the term trains, as in @term("actor").')
    networks = (trains,) if isinstance(trains, str) else tuple(trains)
    return lambda loss: Term(
        loss.__name__, loss, networks, weight, mask, aggregation, reads_columns=reads_columns
    )
