"""Groups that wait for the trainer. Each is one row, so it is written and read whole."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from jaxrl.language.episodes import Episode, Group
from jaxrl.language.sql.schema import Database, as_json, facts, groups, settled

_WAITS = groups.c.iteration.is_(None)


def insert(connection: sa.Connection, new: Sequence[Group]) -> None:
    for group in new:
        row = {"version": min(x.version for x in group), "size": len(group), "is_stale": False}
        connection.execute(groups.insert(), row | {"episodes": as_json(group)})


@dataclasses.dataclass(frozen=True)
class Groups:
    database: Database

    def put(self, new: Sequence[Group]) -> None:
        with self.database.transaction() as connection:
            insert(connection, new)

    def count_waiting(self) -> int:
        with self.database.transaction() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(_WAITS)) or 0

    def rewind(self, iterations: int) -> None:
        """Give back what was taken after so many iterations, by a trainer that was then lost."""
        with self.database.transaction() as connection:
            later = groups.update().where(groups.c.iteration > iterations)
            connection.execute(later.values(iteration=None, is_stale=False))

    def drop_stale(self, iteration: int, least_version: int) -> int:
        with self.database.transaction() as connection:
            stale = groups.update().where(_WAITS, groups.c.version < least_version)
            return connection.execute(stale.values(iteration=iteration, is_stale=True)).rowcount

    def take(self, iteration: int, least_version: int, count: int, size: int) -> list[Group]:
        """The oldest that fill `count` places of `size` episodes, or none while too few wait.

        A larger group takes several places, and waits for the next batch if they are not left.
        Of one that is larger than a whole batch, the rest becomes a group of its own.
        """
        waiting = sa.select(groups.c.number, groups.c.size).order_by(groups.c.number).limit(count)
        with self.database.transaction() as connection:
            taken, places = list[int](), 0
            for number, own in connection.execute(
                waiting.where(_WAITS, groups.c.version >= least_version)
            ).all():
                places += -(-own // size)
                if places <= count or not taken:
                    taken.append(number)
            if places < count:
                return []
            chosen = groups.c.number.in_(taken)
            found = _read(
                connection, sa.select(groups.c.episodes).where(chosen).order_by(groups.c.number)
            )
            changes: dict[str, Any] = {"iteration": iteration}
            if rest := found[0][count * size :]:
                insert(connection, [rest])
                found = [found[0][: count * size]]
                changes |= {"size": count * size, "episodes": as_json(found[0])}
            connection.execute(groups.update().where(chosen).values(changes))
            return found

    def claim(self, count: int) -> int:
        """The first of the next `count` places in the order of tasks, which explorers share."""
        with self.database.alone() as connection:
            first = int(settled(connection, "tasks_claimed", "0"))
            own = facts.update().where(facts.c.name == "tasks_claimed")
            connection.execute(own.values(value=str(first + count)))
        return first

    def newest(self, count: int) -> list[Group]:
        with self.database.transaction() as connection:
            return _read(
                connection,
                sa.select(groups.c.episodes).order_by(groups.c.number.desc()).limit(count),
            )


def _read(connection: sa.Connection, query: sa.Select[str]) -> list[Group]:
    return [list(map(Episode.of, json.loads(text))) for text in connection.scalars(query)]
