"""From exchanges to episodes to groups. Each step is one transaction, so a crash loses none."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from jaxrl.errors import UsageError
from jaxrl.language.episodes import Episode, Group, Turn
from jaxrl.language.exchanges import Exchange, episode_of
from jaxrl.language.sql import groups
from jaxrl.language.sql.schema import Database, as_json, exchanges, rewarded
from jaxrl.tables.text import quoted

KEPT_DAYS = 7


class UnknownError(UsageError):
    """No exchange has this id."""


class RepeatedError(UsageError):
    """The exchange has its reward already."""


@dataclasses.dataclass(frozen=True)
class Feedback:
    database: Database

    def record(self, new: Sequence[Exchange]) -> None:
        fresh = {"created": time.time(), "is_rewarded": False}
        rows = [x._asdict() | fresh | {"turn": as_json(x.turn)} for x in new]
        with self.database.transaction() as connection:
            connection.execute(exchanges.insert(), rows)

    def reward(self, ids: Sequence[str], reward: float, task: str | None, run: str | None) -> int:
        """Make one episode of these exchanges, or change nothing. Gives its number of turns.

        An id is a response's, for all its choices, or `id:index` for one.
        """
        with self.database.transaction() as connection:
            rows = sorted(row for name in ids for row in _claimed(connection, name))
            own = [
                Exchange(x.id, x.choice, x.version, Turn(**json.loads(x.turn)), x.cut) for x in rows
            ]
            # Without a task, the episodes with one first prompt are a group.
            episode = episode_of(own, task or "").paid(reward)
            if task is None:
                prompt = as_json([episode.turns[0].told, episode.turns[0].images]).encode()
                episode.task = f"prompt {hashlib.sha256(prompt).hexdigest()[:16]}"
            row = {"task": episode.task, "run": run, "episode": as_json(episode)}
            connection.execute(rewarded.insert(), row)
        return len(own)

    def commit(self) -> list[int]:
        """Release the rewarded episodes, a group for each task. Gives the groups' sizes."""
        with self.database.transaction() as connection:
            by_task: dict[str, Group] = {}
            for row in sorted(connection.execute(rewarded.delete().returning(rewarded))):
                by_task.setdefault(row.task, []).append(Episode.of(json.loads(row.episode)))
            groups.insert(connection, list(by_task.values()))
            expired = exchanges.c.created < time.time() - KEPT_DAYS * 86_400
            connection.execute(exchanges.delete().where(expired))
        return list(map(len, by_task.values()))


def _claimed(connection: sa.Connection, name: str) -> Sequence[Any]:
    response, has_index, index = name.partition(":")
    named = exchanges.c.id == response
    if has_index:
        named &= exchanges.c.choice == (int(index) if index.isdecimal() and len(index) < 9 else -1)
    claim = exchanges.update().where(named, ~exchanges.c.is_rewarded).values(is_rewarded=True)
    rows = connection.execute(claim.returning(exchanges)).all()
    known = connection.scalar(sa.select(sa.func.count()).where(named))
    if not known:
        raise UnknownError(f"No response of the last {KEPT_DAYS} days has the id {quoted(name)}.")
    if len(rows) < known:
        raise RepeatedError(f"{quoted(name)} has been rewarded already, or is listed twice.")
    return rows
