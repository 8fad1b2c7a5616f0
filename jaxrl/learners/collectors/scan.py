"""Step compiled envs in a scan. Episodes run on from one iteration to the next."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from jaxrl.core import Env, MetricSums, Policy, PyTree, Trajectory, loops, trees
from jaxrl.core.devices import tuning
from jaxrl.core.keys import derive_array, derive_several
from jaxrl.core.loops import any_in_batch
from jaxrl.core.metrics import joined
from jaxrl.core.stepping import curriculum
from jaxrl.core.stepping.rollout import Episodes, on_devices, start, stepping, take_step
from jaxrl.learners.learner import Collector
from jaxrl.learners.state import LearnerState

_MOST_BYTES_AHEAD = 2**25  # of fresh episodes, one for each step of a rollout
_ENVS_PER_RESET = 32


class EnvCollector(Collector):
    """Steps the learner's env, at the lesson that any curriculum in it has reached."""

    def start(self, state: LearnerState, key: Array) -> LearnerState:
        return state._replace(curriculum=curriculum.begin(self.learner.env))

    def env_at(self, state: LearnerState) -> Env:
        return curriculum.at(self.learner.env, state.curriculum)

    def after_update(
        self, state: LearnerState, trajectory: Trajectory
    ) -> tuple[LearnerState, MetricSums]:
        lessons, standing = curriculum.advance(self.learner.env, state.curriculum, trajectory)
        return state._replace(curriculum=lessons), joined(trajectory.tallies(), standing)


class Scan(EnvCollector):
    continues_episodes = True

    def start(self, state: LearnerState, key: Array) -> LearnerState:
        state, keys = super().start(state, key), derive_array(key, (self.learner.num_envs,))
        return state._replace(episodes=start(self.env_at(state), self.learner.policy(state), keys))

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        assert state.episodes is not None
        learner, (key, rollout_key) = self.learner, derive_several(state.key, 2)
        env, policy, length = self.env_at(state), learner.policy(state), learner.rollout_length
        options = learner.rule.exploration(state)
        episodes, trajectory = roll_on(
            env, policy, state.episodes, rollout_key, length, learner.mesh, **options
        )
        return state._replace(key=key, episodes=episodes), trajectory


def roll_on(
    env: Env,
    policy: Policy,
    episodes: Episodes,
    key: Array,
    length: int,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[Episodes, Trajectory]:
    """Continue `episodes` for `length` steps, starting a fresh episode wherever one ends."""
    shape = (length, episodes.episode_length.shape[0])
    keys = tuple(derive_array(own, shape) for own in derive_several(key, 3))
    step_envs = stepping(env)
    fresh_episodes = jax.jit(functools.partial(start, env, policy))

    def one_step(now: Episodes, inputs: PyTree) -> tuple[Episodes, Trajectory]:
        env_keys, action_keys, reset_keys, drawn = inputs
        now, row = take_step(step_envs, policy, now, env_keys, action_keys, **options)

        def restart() -> Episodes:
            return trees.where(row.done, drawn or fresh_episodes(reset_keys), now)

        if drawn:
            return restart(), row
        if env.costly_reset:
            return _restart_few_at_once(fresh_episodes, reset_keys, row.done, now), row
        return jax.lax.cond(any_in_batch(row.done), restart, lambda: now), row

    def play(now: Episodes, keys: tuple[Array, ...]) -> tuple[Episodes, Trajectory]:
        # A branch pays for a reset only if an episode has ended, but costs launches of its own.
        ahead = tuning.form().resets_ahead and length * trees.nbytes(now) <= _MOST_BYTES_AHEAD
        drawn = jax.vmap(fresh_episodes)(keys[2]) if ahead and not env.costly_reset else None
        return loops.scan(one_step, now, (*keys, drawn))

    after, trajectory = on_devices(mesh, play, episodes, keys)
    return after, trajectory._replace(live=jnp.ones(shape, bool), carry=episodes.carry)


def _restart_few_at_once(
    fresh_episodes: Callable[[Array], Episodes], keys: Array, done: Array, now: Episodes
) -> Episodes:
    """The same restarts, for the price of about as many resets as there are episodes that ended."""
    count = len(done)
    width = -(-count // _ENVS_PER_RESET)

    def restart_some(sofar: tuple[Array, Episodes]) -> tuple[Array, Episodes]:
        (chosen,) = jnp.nonzero(sofar[0], size=width, fill_value=count)
        fresh = jnp.zeros(width, bool), fresh_episodes(keys[jnp.minimum(chosen, count - 1)])
        return jax.tree.map(lambda x, new: x.at[chosen].set(new, mode="drop"), sofar, fresh)

    def goes_on(sofar: tuple[Array, Episodes]) -> Array:
        return any_in_batch(sofar[0])

    return jax.lax.while_loop(goes_on, restart_some, (done, now))[1]
