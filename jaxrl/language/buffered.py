"""The learner whose groups come through a SQL buffer, and the explorer that fills that."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxrl.core.stepping import watchdog
from jaxrl.errors import SimulatorError, UsageError
from jaxrl.language.buffers import SqlBuffer
from jaxrl.language.episodes import Group
from jaxrl.language.learner import CompiledEpochs, LanguageLearner, TokenSampler
from jaxrl.language.models.model import model_of
from jaxrl.language.sql.groups import Groups
from jaxrl.language.sql.schema import Database
from jaxrl.language.sql.weights import Subscription, publish
from jaxrl.learners import LearnerState
from jaxrl.learners.learner import Collector, UpdateRule

_POLL_SECONDS = 0.1


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class BufferedLearner(LanguageLearner):
    """`while_waiting` is called as it waits for groups, and may raise if none can come."""

    buffer: SqlBuffer
    while_waiting: Callable[[], object] = lambda: None

    def parts(self) -> tuple[Collector, UpdateRule]:
        if self.sync_offset:
            raise UsageError("Explorers run ahead by themselves: drop sync_offset.")
        if self.max_staleness is not None and self.max_staleness < self.sync_interval - 1:
            raise UsageError(
                f"With this sync_interval, max_staleness must be at least {self.sync_interval - 1}."
            )
        rule = super().parts()[1]
        assert isinstance(rule, CompiledEpochs)
        return BufferReader(self, rule), rule

    @functools.cached_property
    def groups(self) -> Groups:
        return Groups(Database(self.buffer.url, model_of(self.model)))

    def explore(self, key: Array, explorers: int = 1) -> None:
        """Play tasks into the buffer with the newest weights, until the learner has finished.

        Args:
            key: the same for all explorers, so that they go through the tasks in one order.
            explorers: how many do so, as each plays its share of a batch at a time.
        """
        assert isinstance(self.collector, BufferReader)
        subscription, published = Subscription(self.groups.database, self.model), None
        batch = self.num_envs // self.group_size - self.expert_groups
        # One batch is being learned from, and one played. More than this would wait in vain.
        enough = batch * max((self.max_staleness or 0) - self.sync_interval, 1)
        choices, place, share = self.env.init(key), 0, math.ceil(batch / explorers)
        while not ((published := subscription.newer() or published) and published.is_final):
            if published is None or self.groups.count_waiting() >= enough:
                time.sleep(_POLL_SECONDS)
                continue
            first = self.groups.claim(share)
            for others in range(place, first, share):
                choices, _ = self.env.choose(
                    choices, jax.random.fold_in(key, others), min(share, first - others)
                )
            place, draw_key = first + share, jax.random.fold_in(key, first)
            choices, groups = self.collector.draw(choices, draw_key, share, *published[:2])
            self.groups.put(groups)


class BufferReader(TokenSampler):
    """The database notes which iteration took each group. So a run that resumes gives back just
    those that its checkpoint has not learned from."""

    learner: BufferedLearner
    _ready_for: int | None = None  # the iteration counter at which the database is up to date
    _stale = 0

    def iterate(self, state: LearnerState, donate: bool = False) -> tuple[LearnerState, Any]:
        self._stale = 0
        state, sums = super().iterate(state, donate)
        self._publish(state, int(state.clock) % self.learner.sync_interval == 0)
        return state, sums | {"stale_groups": jax.numpy.int32(self._stale)}

    def _publish(self, state: LearnerState, has_changed: bool = True) -> None:
        learner, clock = self.learner, int(state.clock)
        is_final = clock >= learner.iterations
        policy, version = (learner.policy(state), clock) if is_final else self.collecting(state)
        if has_changed or is_final:
            publish(learner.groups.database, policy, version, is_final)
        self._ready_for = clock

    def _explore(self, state: LearnerState) -> tuple[LearnerState, list[Group]]:
        learner, clock, size = self.learner, int(state.clock), self.learner.group_size
        if self._ready_for != clock:
            if learner.buffer.owner:
                learner.groups.database.require("run", learner.buffer.owner, "another run")
            learner.groups.rewind(clock)
            self._publish(state)
        pieces = []
        for group in self._awaited(clock):
            # Weights that were lost in a crash may have been ahead of these.
            fitted = self._fitted(group, min(clock, *(episode.version for episode in group)))
            pieces += [fitted[first : first + size] for first in range(0, len(fitted), size)]
        return state, pieces

    def _awaited(self, clock: int) -> list[Group]:
        learner, deadline = self.learner, time.monotonic() + self.learner.buffer.timeout
        least = 0 if learner.max_staleness is None else clock - learner.max_staleness
        with watchdog.calling():  # so that Ctrl-C ends the wait, and the run is saved
            while True:
                self._stale += learner.groups.drop_stale(clock + 1, least) if least > 0 else 0
                if groups := learner.groups.take(
                    clock + 1, least, self._own_groups, learner.group_size
                ):
                    return groups
                if time.monotonic() > deadline:
                    raise SimulatorError(
                        f"{learner.buffer.url} did not get {self._own_groups} groups within "
                        f"buffer.timeout={learner.buffer.timeout:g} seconds."
                    )
                learner.while_waiting()
                time.sleep(_POLL_SECONDS)
