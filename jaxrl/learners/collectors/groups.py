"""Play one whole episode in each env, in groups that share their randomness."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import MetricSums, Trajectory
from jaxrl.core.keys import derive_several
from jaxrl.core.settings import require_divisible
from jaxrl.core.stepping.rollout import rollout_groups
from jaxrl.errors import UsageError
from jaxrl.learners.collectors.scan import EnvCollector
from jaxrl.learners.collectors.simulator import refuse_simulator
from jaxrl.learners.learner import Learner
from jaxrl.learners.networks import bind
from jaxrl.learners.state import LearnerState, initial_carries
from jaxrl.objectives import Batch, Objective
from jaxrl.objectives.episodes import scores

_Search = tuple[Array, Trajectory, Array, Array]


class Groups(EnvCollector):
    def __init__(self, learner: Learner, size: int) -> None:
        super().__init__(learner)
        refuse_simulator(learner)
        require_groups(learner, size)
        self.size = size

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        learner, (key, rollout_key) = self.learner, derive_several(state.key, 2)
        sizes = learner.rollout_length, learner.num_envs // self.size
        play = functools.partial(
            rollout_groups, self.env_at(state), learner.policy(state), rollout_key, *sizes
        )
        trajectory = play(self.size, learner.mesh, **learner.rule.exploration(state))
        if learner.objective.needs.greedy_return:
            greedy = scores(Batch.of(play(1, greedy=True), learner.gamma))
            extras = {"greedy_return": greedy[trajectory.extras["group"]]}
            trajectory = trajectory._replace(extras=trajectory.extras | extras)
        return state._replace(key=key), trajectory

    def iterate(self, state: LearnerState) -> tuple[LearnerState, MetricSums]:
        if self.learner.objective.needs.rounds == 1:
            return super().iterate(state)
        state, first = self.learner.collect(state)
        state, trajectory, more_rounds = self._resample(state, first)
        # The episodes that were kept are a biased sample, so the first round's are logged.
        state, sums = self.learner.absorb(state, trajectory, first.tallies())
        return state, sums | {"extra_steps": more_rounds * self.learner.steps_per_iteration}

    def _resample(
        self, state: LearnerState, first: Trajectory
    ) -> tuple[LearnerState, Trajectory, Array]:
        """Replace the groups that the objective's filters drop, and count the rounds that took."""
        learner, size = self.learner, self.size
        survivors = functools.partial(kept_groups, learner, size, state)

        def lacking(search: _Search) -> Array:
            _, _, kept, added = search
            return ~kept.all() & (added + 1 < learner.objective.needs.rounds)

        def one_more_round(search: _Search) -> _Search:
            key, best, kept, added = search
            after, fresh = learner.collect(state._replace(key=key))
            kept = jnp.concatenate([kept, survivors(fresh, after.key)])
            groups = jnp.argsort(~kept, stable=True)[: kept.size // 2]
            columns = (groups[:, None] * size + jnp.arange(size)).ravel()
            return after.key, _columns_of_both(best, fresh, columns), kept[groups], added + 1

        start = state.key, first, survivors(first, state.key), jnp.zeros((), jnp.int32)
        key, trajectory, _, added = jax.lax.while_loop(lacking, one_more_round, start)
        return state._replace(key=key), trajectory, added


def require_groups(learner: Learner, size: int) -> None:
    """Refuse a group size that the envs or the objective do not fit."""
    require_divisible(learner.num_envs, "num_envs", size, "group_size")
    needs = learner.objective.needs
    if size < needs.group_size or (needs.pairs and size % 2):
        raise UsageError(
            f"The objective compares episodes, but each group has {size}. "
            "Use grpo, with an even group_size."
        )


def kept_groups(
    learner: Learner, group_size: int, state: LearnerState, trajectory: Trajectory, key: Array
) -> Array:
    """Which groups survive the transforms up to the last one that asks for more rounds."""
    transforms = learner.objective.transforms
    count = 1 + max(index for index, part in enumerate(transforms) if part.needs.rounds > 1)
    carries = initial_carries(state.networks, learner.num_envs)
    nets = bind(learner.networks, state.networks, carries, key)
    filters, batch = Objective(tuple(transforms[:count])), learner.batch_of(trajectory)
    kept = filters.prepare(state.objective[:count], batch, nets, key)[1].keep
    return kept.reshape(-1, group_size).any(1)


def _columns_of_both(old: Trajectory, new: Trajectory, columns: Array) -> Trajectory:
    """Every episode starts from the initial carry, and a group is labelled by where it lies."""
    pair = old._replace(carry=()), new._replace(carry=())
    merged = jax.tree.map(lambda *both: jnp.concatenate(both, 1)[:, columns], *pair)
    return merged._replace(carry=old.carry, extras=merged.extras | {"group": old.extras["group"]})
