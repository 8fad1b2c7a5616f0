"""The sets that observations and actions belong to. Shapes are static; bounds may be traced."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxrl.core.settings import Count, coerce, is_traced
from jaxrl.core.struct import PyTree
from jaxrl.errors import UsageError


class Space(abc.ABC):
    """A set of arrays, or of dicts of arrays."""

    @abc.abstractmethod
    def zeros(self) -> PyTree:
        """Give an example of an element.

        Returns:
            Zeros with an element's structure, shapes and dtypes.
        """

    @abc.abstractmethod
    def sample(self, key: Array) -> PyTree:
        """Sample from the space.

        Args:
            key: a PRNG key.

        Returns:
            A random element.
        """

    @abc.abstractmethod
    def contains(self, x: PyTree) -> Array:
        """Test for membership.

        Args:
            x: an array, or a dict of arrays.

        Returns:
            `[]` whether `x` has an element's shape and lies within the bounds.
        """


class Box(Space):
    """Arrays with `low <= x <= high`.

    Args:
        low: the lower bounds, which broadcast to `shape` and may be infinite.
        high: the upper bounds, likewise.
        shape: an element's shape; by default that of the bounds.
        dtype: an element's dtype.
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        traced = any(map(is_traced, jax.tree.leaves((low, high))))
        xp: Any = jnp if traced else np
        self.dtype = np.dtype(dtype)
        bound_type = np.promote_types(self.dtype, np.float32) if not traced else np.float32
        low, high = xp.asarray(low, bound_type), xp.asarray(high, bound_type)
        shape = np.broadcast_shapes(low.shape, high.shape) if shape is None else shape
        self.shape: tuple[int, ...] = coerce("shape", shape, tuple[int, ...])
        self.low, self.high = xp.broadcast_to(low, self.shape), xp.broadcast_to(high, self.shape)
        if not traced and not np.all(self.low <= self.high):
            raise UsageError(f"A Box needs low <= high, but low={low} and high={high}.")

    @property
    def is_bounded(self) -> bool:
        """Whether every range's width is finite in float32. Traced bounds are taken to be."""
        if is_traced(self.low):
            return True
        with np.errstate(over="ignore", invalid="ignore"):
            return bool(np.isfinite(np.float32(self.high - self.low)).all())

    def zeros(self) -> Array:
        return jnp.zeros(self.shape, self.dtype)

    def sample(self, key: Array) -> Array:
        """Uniform where both bounds are finite, else a standard normal clipped to them."""
        if self.dtype.kind != "f" and self.is_bounded:
            drawn = jax.random.uniform(key, self.shape, jnp.float32, self.low, self.high + 1)
            return jnp.minimum(jnp.floor(drawn), self.high).astype(self.dtype)
        share = jax.random.uniform(key, self.shape, jnp.float32)
        drawn = (1 - share) * self.low + share * self.high
        if not self.is_bounded:
            drawn = jnp.where(jnp.isfinite(drawn), drawn, jax.random.normal(key, self.shape))
        drawn = drawn if self.dtype.kind == "f" else drawn.round()
        return jnp.clip(drawn, self.low, self.high).astype(self.dtype)

    def contains(self, x: Array) -> Array:
        if jnp.shape(x) != self.shape:
            return jnp.asarray(False)
        return jnp.all((x >= self.low) & (x <= self.high))

    def _identity(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.low.tobytes(), self.high.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        def show(bound: Any) -> str:
            uniform = not is_traced(bound) and np.unique(bound).size == 1
            return f"{bound.flat[0]:g}" if uniform else str(bound)

        return f"Box({show(self.low)}, {show(self.high)}, {self.shape}, {self.dtype})"


@dataclasses.dataclass(frozen=True)
class Discrete(Space):
    """The integers `0, …, n - 1`.

    Attributes:
        n: the number of choices.
    """

    n: int
    shape = ()
    dtype = np.dtype(np.int32)

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", coerce("n", self.n, Count))

    @property
    def num_options(self) -> int:
        """The length of a mask, or of logits, over this space."""
        return self.n

    def zeros(self) -> Array:
        return jnp.zeros((), self.dtype)

    def sample(self, key: Array) -> Array:
        return jax.random.randint(key, (), 0, self.n, self.dtype)

    def contains(self, x: Array) -> Array:
        return _within_counts(x, np.asarray(self.n))


@dataclasses.dataclass(frozen=True)
class MultiDiscrete(Space):
    """Vectors of integers with `0 <= x[i] < nvec[i]`.

    Attributes:
        nvec: the number of options in each choice.
    """

    nvec: Sequence[int]
    dtype = np.dtype(np.int32)

    def __post_init__(self) -> None:
        counts = coerce("nvec", np.asarray(self.nvec).tolist(), tuple[Count, ...])
        object.__setattr__(self, "nvec", counts)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.nvec),)

    @property
    def num_options(self) -> int:
        """The length of a mask, or of logits: each choice's options, one after another."""
        return sum(self.nvec)

    def zeros(self) -> Array:
        return jnp.zeros(self.shape, self.dtype)

    def sample(self, key: Array) -> Array:
        return jax.random.randint(key, self.shape, 0, np.asarray(self.nvec), self.dtype)

    def contains(self, x: Array) -> Array:
        return _within_counts(x, np.asarray(self.nvec))


def _within_counts(x: Array, counts: np.ndarray) -> Array:
    x = jnp.asarray(x)
    if x.shape != counts.shape or not jnp.issubdtype(x.dtype, jnp.integer):
        return jnp.asarray(False)
    return jnp.all((x >= 0) & (x < counts))


class Dict(Space, Mapping[str, Space]):
    """Dicts with one space per name: `Dict({"position": …})` or `Dict(position=…)`.

    Args:
        spaces: the spaces by name.
        **named: further spaces.
    """

    def __init__(self, spaces: Mapping[str, Space] | None = None, /, **named: Space) -> None:
        given = sorted({**(spaces or {}), **named}.items())
        self.spaces: dict[str, Space] = {name: coerce(name, x, Space) for name, x in given}

    def zeros(self) -> dict[str, PyTree]:
        return {name: space.zeros() for name, space in self.items()}

    def sample(self, key: Array) -> dict[str, PyTree]:
        keys = jax.random.split(key, len(self))
        return {name: self[name].sample(key) for name, key in zip(self, keys, strict=True)}

    def contains(self, x: PyTree) -> Array:
        if not isinstance(x, Mapping) or set(x) != set(self):
            return jnp.asarray(False)
        return jnp.all(jnp.array([space.contains(x[name]) for name, space in self.items()]))

    def __getitem__(self, name: str) -> Space:
        return self.spaces[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.spaces)

    def __len__(self) -> int:
        return len(self.spaces)

    def __hash__(self) -> int:
        return hash(tuple(self.items()))

    def __repr__(self) -> str:
        return f"Dict({self.spaces})"


def stacked(space: Any, count: int | None) -> Space:
    """The space of `count` agents' elements, one after another."""
    if count is None:
        return space
    if isinstance(space, Dict):
        return Dict({name: stacked(part, count) for name, part in space.items()})
    if isinstance(space, Discrete):
        return MultiDiscrete([space.n] * count)
    if isinstance(space, MultiDiscrete):
        return Box(0, np.subtract(space.nvec, 1), (count, *space.shape), space.dtype)
    return Box(space.low, space.high, (count, *space.shape), space.dtype)
