"""Groups that wait for the trainer. Each is one row, so it is written and read whole."""

import dataclasses
import json
from collections.abc import Sequence

import sqlalchemy as sa

from jaxrl.language.episodes import Episode, Group
from jaxrl.language.sql.schema import Database, as_json, groups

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
            connection.execute(groups.update().where(chosen).values(iteration=iteration))
            return _read(
                connection, sa.select(groups.c.episodes).where(chosen).order_by(groups.c.number)
            )

    def newest(self, count: int) -> list[Group]:
        with self.database.transaction() as connection:
            return _read(
                connection,
                sa.select(groups.c.episodes).order_by(groups.c.number.desc()).limit(count),
            )


def _read(connection: sa.Connection, query: sa.Select[str]) -> list[Group]:
    return [list(map(Episode.of, json.loads(text))) for text in connection.scalars(query)]
