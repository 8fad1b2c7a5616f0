"""A chain of parts, and the one place where losses are masked and aggregated."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Iterator

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import MetricSums, PyTree
from jaxrl.core.keys import derive, derive_several
from jaxrl.core.masked import masked_count
from jaxrl.core.metrics import Mean, sums
from jaxrl.errors import UsageError
from jaxrl.objectives.batch import Batch, MissingInputError
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Figures, Needs, Term, Transform

_FROM_REWARDS = ("advantage", "returns")


@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss: transforms that prepare a batch, and then terms. Build one with `chain`.

    Attributes:
        parts: the transforms and the terms, in order.
    """

    parts: tuple[Transform | Term, ...]

    @property
    def transforms(self) -> list[Transform]:
        return [part for part in self.parts if isinstance(part, Transform)]

    @property
    def terms(self) -> dict[str, Term]:
        """By name, numbered where a name repeats."""
        named: dict[str, Term] = {}
        for part in self.parts:
            if isinstance(part, Term):
                named[f"{part.name}_{len(named)}" if part.name in named else part.name] = part
        return named

    @property
    def trains(self) -> set[str]:
        """The networks that some term trains."""
        return {network for term in self.terms.values() for network in term.trains}

    @property
    def needs(self) -> Needs:
        """The most that any transform asks for."""
        asked = (dataclasses.astuple(part.needs) for part in self.transforms)
        return Needs(*map(max, zip(dataclasses.astuple(Needs()), *asked, strict=True)))

    @property
    def columns_together(self) -> int:
        """How many whole neighbouring columns a minibatch must keep together; 0 if none."""
        terms = self.terms.values()
        runs = [max(term.reads_columns, int(term.aggregation.needs_sequences)) for term in terms]
        return math.lcm(*filter(None, runs)) if any(runs) else 0

    def counts(self, columns: str) -> bool:
        """Whether some term is `among` these columns."""
        return any(columns in term.among for term in self.terms.values())

    def init(
        self, nets: Networks, key: Array | None = None, batch: Batch | None = None
    ) -> tuple[PyTree, ...]:
        """Initialise the transforms.

        Args:
            nets: the learner's networks.
            key: a PRNG key, for the transforms whose `init` has a parameter `key`.
            batch: zeros in the shapes of a collected batch, for those with a parameter `batch`.

        Returns:
            The state of each transform.
        """
        self._check(nets)
        states = []
        for index, part in enumerate(self.transforms):
            offered = {"key": None if key is None else derive(key, index), "batch": batch}
            asked = {name: offered[name] for name in part.init_needs}
            if lacking := [name for name, value in asked.items() if value is None]:
                raise UsageError(f"{part.name} needs a {lacking[0]} to start, and was given none.")
            with _blaming(part):
                states.append(part.init(nets, **asked))
        return tuple(states)

    def observe(
        self, states: tuple[PyTree, ...], batch: Batch, updates: Array
    ) -> tuple[tuple[PyTree, ...], MetricSums]:
        """Show the transforms that ask for it a batch on its way into replay."""
        next_states = list(states)
        logged: MetricSums = {}
        for index, part in enumerate(self.transforms):
            if part.observe:
                next_states[index], figures = part.observe(states[index], batch, updates)
                logged |= _summands(figures, batch.counted)
        return tuple(next_states), sums(logged)

    def prepare(
        self, states: tuple[PyTree, ...], batch: Batch, nets: Networks, key: Array
    ) -> tuple[tuple[PyTree, ...], Batch, MetricSums]:
        """Apply the transforms in order.

        Args:
            states: the state of each transform.
            batch: a `[T, B]` batch.
            nets: the learner's networks.
            key: a PRNG key.

        Returns:
            The next states, the transformed batch, and the metric sums to log.
        """
        next_states, acted, keys = [], batch["mask"], derive_several(key, len(states))
        logged: MetricSums = {}
        for index, (part, state) in enumerate(zip(self.transforms, states, strict=True)):
            with _blaming(part):
                state, result = part.apply(state, batch, nets, keys[index])
            after, figures = result if isinstance(result, tuple) else (result, {})
            batch = _checked_result(part, batch, after)
            logged |= _summands(figures, batch.counted)
            next_states.append(state)
        if "keep" in batch:
            logged["kept"] = Mean.of(batch.keep)
        if "keep" in batch or batch["mask"] is not acted:
            logged["counted"] = Mean.of(batch.counted | batch.get("expert", False), acted)
        return tuple(next_states), batch, sums(logged)

    def weighed(self, batch: Batch) -> Batch:
        """The batch with each term's weight for each sample.

        The losses of its parts then add up to the loss of the whole.
        """
        weights = {}
        for name, term in self.terms.items():
            mask, columns = _counted_by(term, batch)
            count = jnp.maximum(masked_count(columns), 1)
            weights[name] = term.aggregation.weights(mask, count, batch.horizon)
            if "importance" in batch:
                weights[name] *= batch["importance"]
        return batch | {"term_weights": weights}

    def loss(
        self, batch: Batch, nets: Networks, key: Array, training: Collection[str] | None = None
    ) -> tuple[Array, MetricSums]:
        """Compute the weighted sum of the terms.

        Args:
            batch: a minibatch of what `prepare` gave.
            nets: the learner's networks.
            key: a PRNG key. All terms get the same one, so those that sample alike share the work.
            training: count only the terms that train one of these networks; by default all.

        Returns:
            The `[]` loss, and the metric sums to log.
        """
        batch = batch if "term_weights" in batch else self.weighed(batch)
        constants = {name: net.constant for name, net in nets.items()}
        total: Array = jnp.zeros((), jnp.float32)
        logged: MetricSums = {}
        for name, term in self.terms.items():
            if training is not None and not set(term.trains) & set(training):
                continue
            mask, _ = _counted_by(term, batch)
            with _blaming(term):
                view = Networks(constants | {trained: nets[trained] for trained in term.trains})
                result = term.loss(batch | {"mask": mask}, view, key)
                weight = term.weight(batch) if callable(term.weight) else term.weight
            losses, figures = result if isinstance(result, tuple) else (result, {})
            if jnp.shape(losses) != mask.shape:
                raise UsageError(
                    f"The term {name} must give one loss per sample, shape {mask.shape}, "
                    f"but gave shape {jnp.shape(losses)}."
                )
            weighted = jnp.where(mask, losses, 0) * batch["term_weights"][name]
            total += weight * weighted.sum()
            logged[f"loss/{name}"] = Mean(weighted.astype(jnp.float32), jnp.float32(1))
            logged |= _summands(figures, mask)
        return total, sums(jax.lax.stop_gradient(logged))

    def _check(self, nets: Networks) -> None:
        if not self.terms:
            raise UsageError("The objective has no loss: add a term, such as clipped_surrogate().")
        for before, after in itertools.pairwise(self.parts):
            if isinstance(before, Term) and isinstance(after, Transform):
                raise UsageError(
                    f"{after.name} is a transform, so it runs before every term: "
                    f"move it ahead of {next(iter(self.terms))} in the chain."
                )
        for term in self.terms.values():
            with _blaming(term):
                for name in term.trains:
                    nets[name]


def chain(*parts: Transform | Term | Objective) -> Objective:
    """Join parts into an objective, in the manner of `optax.chain`.

    Args:
        *parts: transforms, terms and other objectives. Transforms come first and run in order.

    Returns:
        The objective.

    Examples:
        >>> ppo = obj.chain(obj.gae(), obj.clipped_surrogate(), obj.value_loss())
        >>> list(ppo.terms)
        ['clipped_surrogate', 'value_loss']
    """
    flat: list[Transform | Term] = []
    for part in parts:
        if not isinstance(part, Transform | Term | Objective):
            raise UsageError(
                f"{getattr(part, '__name__', part)!r} is not a part of an objective. Call a "
                "built-in one, as in gae(); decorate your own with @term(...) or @transform."
            )
        flat += part.parts if isinstance(part, Objective) else [part]
    return Objective(tuple(flat))


@contextlib.contextmanager
def _blaming(part: Transform | Term) -> Iterator[None]:
    try:
        yield
    except MissingInputError as error:
        raise MissingInputError(f"{part.name} lacks an input. {error}") from None


def _counted_by(term: Term, batch: Batch) -> tuple[Array, Array]:
    """The `[T, B]` samples and the `[B]` columns that count in a term."""
    with _blaming(term):
        among = [batch.keep if name == "keep" else batch[name][0] for name in term.among]
        columns = functools.reduce(jnp.logical_or, among)
        return batch[term.mask].astype(bool) & columns, columns


def _summands(figures: Figures, mask: Array) -> MetricSums:
    return {
        name: x if isinstance(x, Mean) else Mean.summands(x, mask) if jnp.ndim(x) else Mean.of(x)
        for name, x in figures.items()
    }


def _checked_result(part: Transform, before: Batch, after: Batch) -> Batch:
    if not isinstance(after, dict) or not set(before) <= set(after):
        raise UsageError(
            f"The transform {part.name} must return the whole batch, as in batch | {{name: array}}."
        )
    shape = before["mask"].shape
    for name, entry in after.items():
        for leaf in map(jnp.shape, jax.tree.leaves(entry)):
            if leaf and leaf[:2] != shape and not (name in ("obs", "next_obs") and leaf[0] == 1):
                raise UsageError(
                    f"The transform {part.name} wrote {name!r} with shape {leaf}, "
                    f"but the batch is [T, B] = {shape}."
                )
    stale = [name for name in _FROM_REWARDS if name in before and after[name] is before[name]]
    if stale and after.get("reward") is not before.get("reward"):
        raise UsageError(
            f"{part.name} changes the rewards, but {stale[0]!r} has been computed from them "
            f"already: move {part.name} ahead of the transform that writes {stale[0]!r}."
        )
    return Batch(after)
