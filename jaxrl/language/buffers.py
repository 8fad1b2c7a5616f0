"""Groups that wait between being collected and being learned from."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrl.core.settings import Count, Range, Whole, checked
from jaxrl.errors import import_extra
from jaxrl.language.episodes import Episode, Group

__all__ = ["priority", "queue", "sql"]


class Waiting(NamedTuple):
    group: Group
    uses: int = 0
    ready_at: int = 0  # the read from which it may be taken

    @property
    def version(self) -> int:
        return self.group[0].version


@dataclasses.dataclass(frozen=True)
class Held:
    """A buffer's contents, oldest first. To a checkpoint it is one array of bytes, in JSON."""

    waiting: tuple[Waiting, ...] = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.frombuffer(json.dumps(self.waiting, default=vars).encode(), np.uint8)

    @staticmethod
    def of(stored: np.ndarray) -> "Held":
        entries = json.loads(stored.tobytes())
        return Held(tuple(Waiting(list(map(Episode.of, group)), *rest) for group, *rest in entries))


@dataclasses.dataclass(frozen=True)
class Buffer:
    """Build one with `queue`, `priority` or `sql`."""

    capacity: int
    prioritized: bool = False
    reads: int = 1
    decay: float = 0.0
    cooldown: int = 0
    noise: float = 0.0
    max_uses: int | None = 1

    def _ranked(self, waiting: Sequence[Waiting], noise: Any = 0.0) -> list[int]:
        """Best first, and of equals the oldest."""
        priorities = np.array([self.prioritized * x.version - self.decay * x.uses for x in waiting])
        return np.argsort(-(priorities + noise), kind="stable").tolist()

    def put(self, held: Held, groups: Sequence[Group]) -> Held:
        """When full, the lowest priority goes, and of equals the oldest."""
        waiting = [*held.waiting, *map(Waiting, groups)][::-1]
        staying = sorted(self._ranked(waiting)[: self.capacity], reverse=True)
        return Held(tuple(waiting[index] for index in staying))

    def take(
        self, held: Held, count: int, read: int, least_version: int, key: Array
    ) -> tuple[Held, list[Group]]:
        """Up to `count` groups, for read number `read`. Those that are too stale are let go."""
        waiting = [x for x in held.waiting if x.version >= least_version]
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        ranked = self._ranked(waiting, rng.normal(0, self.noise, len(waiting)))
        taken = [index for index in ranked if waiting[index].ready_at <= read][:count]
        for index in taken:
            group, uses, _ = waiting[index]
            waiting[index] = Waiting(group, uses + 1, read + 1 + self.cooldown)
        left = tuple(x for x in waiting if x.uses != self.max_uses)
        return Held(left), [waiting[index].group for index in taken]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SqlBuffer(Buffer):
    """`owner` names the one run that may take its groups."""

    url: str
    timeout: float
    owner: str | None = None


@checked()
def sql(
    url: str | os.PathLike[Any] = "buffer.db", timeout: Annotated[float, Range(0)] = 1800.0
) -> Buffer:
    """A database that explorers and servers fill, and in which the learner publishes weights.

    Args:
        url: a SQLite file's path, or `postgresql://user@host/database`.
        timeout: the seconds to wait for a batch.

    Returns:
        The buffer.
    """
    import_extra("jaxrl.language.sql.schema", "serve").checked_url(os.fspath(url))
    return SqlBuffer(queue().capacity, url=os.fspath(url), timeout=timeout)


@checked()
def queue(capacity: Count = 10_000) -> Buffer:
    """A first-in, first-out buffer, from which each group is learned once.

    Args:
        capacity: the most groups that it holds.

    Returns:
        The buffer.
    """
    return Buffer(capacity)


@checked()
def priority(
    capacity: Count = 1_000,
    *,
    reads: Count = 2,
    decay: float = 2.0,
    cooldown: Whole = 0,
    noise: Annotated[float, Range(0)] = 0.0,
    max_uses: Count | None = None,
) -> Buffer:
    """A replay buffer that gives the groups with the highest `version - decay × uses`.

    Args:
        capacity: the most groups that it holds.
        reads: the batches to learn from for each one that is collected.
        decay: what each use takes off a group's priority.
        cooldown: the reads that a group sits out after it is used.
        noise: the std of Gaussian noise on the priorities.
        max_uses: retire a group after this many uses.

    Returns:
        The buffer.
    """
    return Buffer(capacity, True, reads, decay, cooldown, noise, max_uses)
