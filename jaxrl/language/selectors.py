"""Which tasks come next. `select` and `feedback` are pure, and may be jitted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import PyTree, Struct
from jaxrl.core.settings import Fraction, NonNegative, Positive, checked
from jaxrl.errors import UsageError
from jaxrl.language.tasks import Task
from jaxrl.tables.records import column_key

__all__ = ["Selector", "by_difficulty", "easy_to_hard", "random", "sequential", "shuffle"]


class Selector(Struct):
    """Chooses which tasks come next, as a curriculum does.

    Its state is a pytree of arrays, which a run keeps in its checkpoints.
    """

    def init(self, tasks: Sequence[Task], key: Array) -> PyTree:
        """Start the selector.

        Args:
            tasks: all the tasks of the set.
            key: a PRNG key.

        Returns:
            Its state.
        """
        raise NotImplementedError

    def select(self, state: PyTree, key: Array, count: int) -> tuple[PyTree, Array]:
        """Choose the next tasks.

        Args:
            state: the selector's state.
            key: a PRNG key.
            count: the number of tasks.

        Returns:
            The next state, and `[count]` indices of tasks.
        """
        raise NotImplementedError

    def feedback(self, state: PyTree, indices: Array, pass_rates: Array) -> PyTree:
        """Take note of how well the model did.

        Args:
            state: the selector's state.
            indices: `[n]` the tasks that were played.
            pass_rates: `[n]` their results, from 0 to 1.

        Returns:
            The next state.
        """
        return state


def _features(tasks: Sequence[Task], columns: Sequence[str]) -> np.ndarray:
    def number(task: Task, column: str) -> float:
        try:
            value = float(task.row[column_key(column)])
        except (KeyError, TypeError, ValueError):
            value = math.nan
        if not math.isfinite(value):
            raise UsageError(f"{task.place}: The selector needs a number in the column {column!r}.")
        return value

    return np.array([[number(task, column) for task in tasks] for column in columns])


class Place(NamedTuple):
    order: Array
    position: Array


class Cycle(Selector):
    """Every task once an epoch."""

    columns: tuple[str, ...] = ()
    shuffled: bool = False

    def init(self, tasks: Sequence[Task], key: Array) -> Place:
        order = np.arange(len(tasks))
        if self.columns:
            order = np.lexsort(-_features(tasks, self.columns)[::-1])
        return Place(self._reordered(jnp.asarray(order, jnp.int32), key), jnp.zeros((), jnp.int32))

    def select(self, state: Place, key: Array, count: int) -> tuple[Place, Array]:
        size = len(state.order)
        later = [self._reordered(state.order, k) for k in jax.random.split(key, count // size + 1)]
        epochs, end = jnp.stack([state.order, *later]), state.position + count
        indices = epochs.ravel()[state.position + jnp.arange(count)]
        return Place(epochs[end // size], end % size), indices

    def _reordered(self, order: Array, key: Array) -> Array:
        return jax.random.permutation(key, order) if self.shuffled else order


def sequential() -> Selector:
    """Take the tasks in the file's order, and then again.

    Returns:
        The selector.
    """
    return Cycle()


def shuffle() -> Selector:
    """Take the tasks in a new order each epoch.

    Returns:
        The selector.
    """
    return Cycle(shuffled=True)


@checked()
def easy_to_hard(columns: tuple[str, ...]) -> Selector:
    """Take the tasks by descending numbers, such as pass rates.

    Args:
        columns: the columns that hold those numbers. The first decides first.

    Returns:
        The selector.
    """
    return Cycle(columns)


def _best(scores: Array, count: int) -> Array:
    """The highest; with repeats only if there are too few."""
    return jnp.resize(jax.lax.top_k(scores, min(count, len(scores)))[1], (count,))


class Random(Selector):
    def init(self, tasks: Sequence[Task], key: Array) -> Array:
        return jnp.zeros(len(tasks), jnp.float32)

    def select(self, state: Array, key: Array, count: int) -> tuple[Array, Array]:
        return state, _best(state + jax.random.gumbel(key, state.shape), count)


def random() -> Selector:
    """Sample each batch independently, without replacement.

    Returns:
        The selector.
    """
    return Random()


class Beliefs(NamedTuple):
    weak: Array
    strong: Array
    passes: Array  # α
    failures: Array  # β
    ability: Array  # from 0, as the weak model, to 1, as the strong one; NaN before any feedback
    trust: Array  # ρ


class Difficulty(Selector):
    weak: str | None = None
    strong: str | None = None
    target: Fraction = 0.5
    temperature: NonNegative = 1.0
    sample: bool = False
    evidence: Positive = 16.0
    forgetting: Fraction = 0.2
    trust: Fraction = 0.2
    adapt_trust: bool = False

    def init(self, tasks: Sequence[Task], key: Array) -> Beliefs:
        ones, trust = jnp.ones(len(tasks), jnp.float32), jnp.float32(self.trust)
        if (self.weak is None) != (self.strong is None):
            raise UsageError("Give the selector both of the columns weak and strong, or neither.")
        if self.weak is None or self.strong is None:
            return Beliefs(0 * ones, ones, ones, ones, jnp.float32(math.nan), 0 * trust)
        weak, strong = jnp.asarray(_features(tasks, [self.weak, self.strong]), jnp.float32)
        return Beliefs(weak, strong, ones, ones, jnp.float32(math.nan), trust)

    def select(self, state: Beliefs, key: Array, count: int) -> tuple[Beliefs, Array]:
        belief_key, choice_key = jax.random.split(key)
        rate = state.passes / (state.passes + state.failures)
        if self.sample:
            rate = jax.random.beta(belief_key, state.passes, state.failures)
        noise = self.temperature * jax.random.gumbel(choice_key, rate.shape)
        return state, _best(noise - jnp.abs(self.target - rate), count)

    def feedback(self, state: Beliefs, indices: Array, pass_rates: Array) -> Beliefs:
        weak, span = state.weak, state.strong - state.weak
        shown = (pass_rates.mean() - weak[indices].mean()) / (span[indices].mean() + 1e-6)
        ability = jnp.where(jnp.isnan(state.ability), shown, 0.9 * state.ability + 0.1 * shown)
        guess, trust = jnp.clip(weak + ability * span, 0, 1), state.trust
        if self.adapt_trust:
            trust /= 1 + (jnp.abs(guess[indices] - pass_rates).mean() >= 0.25)
        guess = guess.at[indices].set(pass_rates)
        weight = self.evidence * jnp.full_like(guess, trust).at[indices].set(1)
        passes, failures = (
            (1 - self.forgetting) * count + self.forgetting + weight * share
            for count, share in ((state.passes, guess), (state.failures, 1 - guess))
        )
        return state._replace(passes=passes, failures=failures, ability=ability, trust=trust)


@checked()
def by_difficulty(
    weak: str | None = None,
    strong: str | None = None,
    *,
    target: Fraction = 0.5,
    temperature: NonNegative = 1.0,
    sample: bool = False,
    evidence: Positive = 16.0,
    forgetting: Fraction = 0.2,
    trust: Fraction = 0.2,
    adapt_trust: bool = False,
) -> Selector:
    """Favour the tasks whose pass rate is believed to be near `target` (Shen et al. 2025, BOTS).

    Args:
        weak: a column with a weaker model's pass rates. With `strong`, it lets the selector guess
            those of the tasks that were not tried. Without them, only a task's own results count.
        strong: a column with a stronger model's pass rates.
        target: the pass rate to aim for.
        temperature: that of the softmax over minus the distance from `target`. At 0 the nearest
            win.
        sample: sample from each task's Beta belief (Thompson sampling), rather than take its mean.
        evidence: the counts that one result adds to a belief.
        forgetting: the share of the counts that is lost at each feedback.
        trust: a guess's weight beside a result.
        adapt_trust: halve that weight after poor guesses.

    Returns:
        The selector.
    """
    return Difficulty(
        weak, strong, target, temperature, sample, evidence, forgetting, trust, adapt_trust
    )
