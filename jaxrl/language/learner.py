"""The on-policy update with a token sampler for a collector. Only the update is one program."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Agent, MetricSums, Policy, PyTree, Trajectory, Variables, metrics
from jaxrl.core.agent import with_frozen, without_frozen
from jaxrl.core.devices import packing, sharding, tuning
from jaxrl.core.keys import as_key
from jaxrl.errors import logger
from jaxrl.language import episodes
from jaxrl.language.buffers import Buffer, Held
from jaxrl.language.episodes import Group, flat, mean_of
from jaxrl.language.models.model import model_of, trainable, with_value_head
from jaxrl.language.sources import Choices, Examples, Source
from jaxrl.language.trajectories import as_trajectory
from jaxrl.learners import LearnerState
from jaxrl.learners.collectors.groups import kept_groups, require_groups
from jaxrl.learners.learner import Collector, HostCollector, UpdateRule
from jaxrl.learners.rules.on_policy import Epochs, OnPolicy
from jaxrl.learners.state import NetworkStates


class SamplerState(NamedTuple):
    choices: Choices
    expert_choices: Choices | None
    behaviour: PyTree  # the parameters that collect; None if they are always the actor's own
    held: Held


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LanguageLearner(OnPolicy):
    """`step` and `train` run on the host, and call compiled parts: do not wrap them in `jit`.

    The metrics of `train` have a row for each iteration, and are NaN where it lacks one.

    Attributes:
        sync_interval: the weights that collect are renewed every this many iterations.
        sync_offset: collecting runs this many batches ahead of learning.
        max_staleness: groups whose weights are more iterations old than this are let go.
        expert_groups: this many groups of each batch are filled with `expert` examples.
        learns: if not, an iteration only collects.
        watch: is shown each iteration's number, from 1, and the groups that it collected.
    """

    env: Source  # type: ignore[assignment]
    model: Policy
    group_size: int
    buffer: Buffer
    sync_interval: int = 1
    sync_offset: int = 0
    max_staleness: int | None = None
    expert: Examples | None = None
    expert_groups: int = 0
    learns: bool = True
    watch: Callable[[int, list[Group]], None] | None = None

    def parts(self) -> tuple[Collector, UpdateRule]:
        require_groups(self, self.group_size)
        rule = CompiledEpochs(self)
        return TokenSampler(self, rule), rule

    @property
    def actor(self) -> Agent:
        return self.networks["actor"].agent

    def init(self, key: Array, variables: Mapping[str, Variables] | None = None) -> LearnerState:
        lag = self.sync_interval - 1 + self.sync_offset
        if self.max_staleness is not None and self.max_staleness < lag:
            logger.warning(
                "Batches are up to %d iterations old, so max_staleness=%d will let some go unused.",
                *(lag, self.max_staleness),
            )
        key, adapter_key = jax.random.split(as_key(key))
        actor = sharding.spread(self.mesh, trainable(self.model, adapter_key))
        given = {"actor": actor}
        if "critic" in self.networks:
            given["critic"] = with_value_head(actor, model_of(self.model).architecture.width)
        for name, earlier in (variables or {}).items():
            given[name] = given[name]._replace(params=earlier.params)
        # Unpacked, so that each matrix can be split over the devices.
        state, frozen = without_frozen(packing.unpacked(self._init_with({}, key, given)))
        # Each array is copied, as one that two parts of the state share cannot be donated.
        state = sharding.spread(self.mesh, jax.tree.map(jnp.copy, state))
        state = with_frozen(state, sharding.spread(self.mesh, frozen))
        tasks_key, expert_key = jax.random.split(jax.random.fold_in(key, 1))
        experts = self.expert.init(expert_key) if self.expert else None
        lags = self.sync_interval > 1
        behaviour = _copied_params(state) if lags else None
        return state._replace(
            memory=SamplerState(self.env.init(tasks_key), experts, behaviour, Held())
        )


class CompiledEpochs(Epochs):
    """Frozen weights are an argument and no result of its program, so they are never copied."""

    def __init__(self, learner: LanguageLearner) -> None:
        super().__init__(learner)
        self._require_whole_minibatches(self._envs_together({}))

        @tuning.on_default_device()
        def learn(moving: LearnerState, frozen: PyTree, trajectory: Trajectory, key: Array) -> Any:
            after, sums = Epochs.learn(self, with_frozen(moving, frozen), trajectory, key)
            return sharding.spread(learner.mesh, without_frozen(after)[0]), sums

        self._compiled = {False: jax.jit(learn), True: jax.jit(learn, donate_argnums=0)}

    def start(self, state: LearnerState) -> LearnerState:
        return state

    def learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array, donate: bool = False
    ) -> tuple[LearnerState, MetricSums]:
        moving, frozen = without_frozen(state._replace(memory={}))
        moving, sums = self._compiled[donate](moving, frozen, trajectory, key)
        return with_frozen(moving, frozen)._replace(memory=state.memory), sums

    def _envs_together(self, networks: NetworkStates) -> int:
        shared = model_of(Policy(self.learner.actor)).shared
        return math.lcm(shared, self.learner.objective.columns_together or 1)


class TokenSampler(HostCollector):
    """Plays groups of episodes into the buffer, and feeds the update from there."""

    learner: LanguageLearner
    has_fixed_metrics = False
    _has_cut = False

    def __init__(self, learner: LanguageLearner, rule: CompiledEpochs) -> None:
        super().__init__(learner)
        self._rule = rule
        self._own_groups = learner.num_envs // learner.group_size - learner.expert_groups
        self._kept = jax.jit(functools.partial(kept_groups, learner, learner.group_size))

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        return self._batch(*self._explore(state))

    def collecting(self, state: LearnerState) -> tuple[Policy, int]:
        """The policy that collects now, and its version."""
        policy, interval = self.learner.policy(state), self.learner.sync_interval
        if (behaviour := state.memory.behaviour) is not None:
            policy = policy._replace(variables=policy.variables._replace(params=behaviour))
        return policy, int(state.clock) // interval * interval

    def draw(
        self, choices: Choices, key: Array, count: int, policy: Policy, version: int
    ) -> tuple[Choices, list[Group]]:
        greedy = self.learner.objective.needs.greedy_return
        choices, groups = self.learner.env.draw(choices, key, count, policy, greedy)
        return choices, [self._fitted(group, version) for group in groups]

    def _fitted(self, group: Group, version: int) -> Group:
        length = self.learner.rollout_length
        longest = max(len(episode.tokens) for episode in group)
        if longest > length and not self._has_cut:
            self._has_cut = True
            logger.warning(
                "An episode has %d tokens, and is cut to rollout_length=%d. Raise that.",
                *(longest, length),
            )
        return [dataclasses.replace(episode.within(length), version=version) for episode in group]

    def iterate(self, state: LearnerState, donate: bool = False) -> tuple[LearnerState, Any]:
        learner, buffer, clock = self.learner, self.learner.buffer, int(state.clock)
        fresh: list[Group] = []
        held, sampled, sums = state.memory.held, 0, MetricSums()
        for _ in range(1 + learner.sync_offset * (clock == 0 and learner.learns)):
            state, first = self._explore(state)
            state, groups, rounds = self._refilled(state, first)
            held = buffer.put(held, groups) if learner.learns else held
            fresh, sampled = fresh + first, sampled + rounds
        if learner.watch:
            learner.watch(clock + 1, fresh)
        least = 0 if learner.max_staleness is None else clock - learner.max_staleness
        for read in range(buffer.reads * clock, buffer.reads * (clock + 1)):
            key, take_key, learn_key = jax.random.split(state.key, 3)
            held, groups = buffer.take(held, self._own_groups, read, least, take_key)
            state = state._replace(key=key)
            if groups:
                state, learned = self._rule.learn(*self._batch(state, groups), learn_key, donate)
                learned["staleness"] = mean_of([clock - group[0].version for group in groups])
                sums = metrics.add(sums, learned) if sums else learned
        if learner.objective.needs.rounds > 1:
            sums["extra_steps"] = jnp.int32(sampled * learner.steps_per_iteration)
        state = state._replace(clock=state.clock + 1, memory=state.memory._replace(held=held))
        return self._synced(state), metrics.joined(episodes.metric_sums(flat(fresh)), sums)

    def after_update(
        self, state: LearnerState, trajectory: Trajectory
    ) -> tuple[LearnerState, MetricSums]:
        return self._synced(state), trajectory.tallies()

    def _synced(self, state: LearnerState) -> LearnerState:
        if state.memory.behaviour is None or int(state.clock) % self.learner.sync_interval:
            return state
        return state._replace(memory=state.memory._replace(behaviour=_copied_params(state)))

    def _explore(self, state: LearnerState) -> tuple[LearnerState, list[Group]]:
        (key, draw_key), memory = jax.random.split(state.key), state.memory
        choices, groups = self.draw(
            memory.choices, draw_key, self._own_groups, *self.collecting(state)
        )
        return state._replace(key=key, memory=memory._replace(choices=choices)), groups

    def _refilled(
        self, state: LearnerState, groups: list[Group]
    ) -> tuple[LearnerState, list[Group], int]:
        """Explore again while the objective's filters drop groups, and count the further rounds."""
        rounds, added = self.learner.objective.needs.rounds if self.learner.learns else 1, 0
        if rounds == 1:
            return state, groups, 0
        kept: list[Group] = []
        dropped: list[Group] = []
        while True:
            trajectory = self._trajectory(self._filled(groups))
            alive = self._kept(state._replace(memory={}), trajectory, state.key)
            for group, survives in zip(groups, alive.tolist(), strict=False):
                (kept if survives else dropped).append(group)
            if len(kept) >= self._own_groups or added + 1 == rounds:
                return state, (kept + dropped)[: self._own_groups], added
            (state, groups), added = self._explore(state), added + 1

    def _trajectory(self, groups: list[Group]) -> Trajectory:
        longest = max(x.longest_prompt for x in (self.learner.env, self.learner.expert) if x)
        return as_trajectory(
            groups, model_of(self.learner.model), longest, self.learner.rollout_length
        )

    def _filled(self, groups: list[Group]) -> list[Group]:
        """To a whole batch of whole groups, with copies that count for nothing."""

        def fillers(group: Group, count: int) -> Group:
            return [dataclasses.replace(group[0], error="filler")] * count

        size, missing = self.learner.group_size, self._own_groups - len(groups)
        return [x + fillers(x, size - len(x)) for x in groups] + [
            fillers(groups[0], size)
        ] * missing

    def _batch(self, state: LearnerState, groups: list[Group]) -> tuple[LearnerState, Trajectory]:
        """Filled up, and with any experts."""
        learner, groups = self.learner, self._filled(groups)
        if learner.expert:
            key, draw_key = jax.random.split(state.key)
            count, choices = learner.expert_groups * learner.group_size, state.memory.expert_choices
            choices, drawn = learner.expert.draw(choices, draw_key, count, learner.model)
            groups += [[dataclasses.replace(episode, expert=True)] for episode in flat(drawn)]
            state = state._replace(key=key, memory=state.memory._replace(expert_choices=choices))
        return state, self._trajectory(groups)


def _copied_params(state: LearnerState) -> PyTree:
    return jax.tree.map(jnp.copy, state.networks["actor"].variables.params)
