"""What every collector hands to a learner."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl.core.agent import Named
from jaxrl.core.devices import tuning
from jaxrl.core.metrics import Mean, MetricSums, joined, sums
from jaxrl.core.struct import PyTree

# Logs have columns of their own under these names, so an env's figure gets a prefix.
RESERVED = {
    *("member", "seed", "steps", "iterations", "eval_return"),
    *("episode_return", "episode_length", "truncated", "episodes", "live_steps", "extra_steps"),
    *("kept", "counted", "failed", "staleness"),
}


def logged(figures: Named) -> Named:
    """An env's figures under the names that they have in the logs."""
    apart = joined(figures, dict.fromkeys(RESERVED))
    return {name: x for name, x in apart.items() if name not in RESERVED}


class Trajectory(NamedTuple):
    """`T` transitions in each of `B` envs. All fields but `carry` are `[T, B, ...]`.

    Attributes:
        obs: what the agent saw.
        action: what the env was given.
        reward: what that action earned.
        next_obs: what followed; at an episode's end, its true last observation.
        terminated: nothing is earned after this step.
        truncated: the episode was cut short after this step.
        duration: the time that the step took.
        first: the step starts an episode.
        live: false for padding after an episode's end, whose values mean nothing.
        episode_return: the episode's undiscounted reward so far, this step included.
        episode_length: the episode's steps so far, this one included.
        info: the env's episode metrics.
        extras: what the collector recorded besides: the policy's `draw` and its `log_prob`; the
            episode's `group`; `cut`, where the collector and not the env ended it; `acted`, if
            there are live steps in which the agent chose nothing; and, from stored episodes,
            `hindsight`, which networks get as an input.
        carry: `[B, ...]` the acting agent's recurrent state before the first step.
    """

    obs: PyTree
    action: PyTree
    reward: Array
    next_obs: PyTree
    terminated: Array
    truncated: Array
    duration: Array
    first: Array
    live: Array
    episode_return: Array
    episode_length: Array
    info: Named
    extras: Named
    carry: PyTree

    @property
    def done(self) -> Array:
        """`[T, B]` true where an episode ended, in either way."""
        return self.live & (self.terminated | self.truncated)

    @tuning.per_platform
    def tallies(self) -> MetricSums:
        """The return, length and figures of the episodes that ended here, and counts."""
        done, figures = self.done, logged(self.info)
        figures |= {"episode_return": self.episode_return, "episode_length": self.episode_length}
        figures["truncated"] = ~self.terminated
        counts = {"episodes": done.astype(jnp.int32), "live_steps": self.live.astype(jnp.int32)}
        return sums({name: Mean.summands(x, done) for name, x in figures.items()} | counts)


def cut_at_restarts(first: Any, terminated: Any, truncated: Any) -> Any:
    """`[T, B]` `truncated`, also where an episode gave way to the next without having ended.

    An outside simulator's does when it is lost, or when a run resumes. NumPy arrays stay NumPy's.
    """
    xp = first.__array_namespace__()
    return truncated | (xp.concat([first[1:], xp.zeros_like(first[:1])]) & ~terminated)
