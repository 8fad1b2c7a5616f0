"""Episodes laid end to end on the device, and draws from them."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import PyTree, Struct, Trajectory, Tree, trees
from jaxrl.core.settings import Count, checked
from jaxrl.core.spaces import Space


class Dataset(Struct):
    """`N` steps in `E` episodes. A pytree, so pass it to a jitted function as an argument.

    Attributes:
        obs: `[N + E, ...]` each episode's observations, its last one included.
        action: `[N, ...]` the actions.
        reward: `[N]` the rewards.
        duration: `[N]` the time that each step took.
        earned: `[N]` the episode's undiscounted reward so far, this step included.
        episode: `[N]` the episode of each step.
        starts: `[E + 1]` each episode's first step, and then `N`.
        terminated: `[E]` nothing is earned after the episode's end; otherwise it was cut short.
        has_last_obs: `[E]` false where the file lacks it, and the one before stands in.
        observation_space: the space that the observations lie in.
        action_space: the space that the actions lie in.
        source: names the data in messages.
    """

    obs: Tree
    action: Tree
    reward: Array
    duration: Array
    earned: Array
    episode: Array
    starts: Array
    terminated: Array
    has_last_obs: Array
    observation_space: Space
    action_space: Space
    source: str

    @property
    def steps(self) -> int:
        """`N`, the number of transitions."""
        return len(self.reward)

    @property
    def episodes(self) -> int:
        """`E`, the number of episodes."""
        return len(self.terminated)

    @property
    def truncated(self) -> Array:
        """`[E]` true for the episodes that were cut short."""
        return ~self.terminated

    @property
    def lengths(self) -> Array:
        """`[E]` the steps in each episode."""
        return jnp.diff(self.starts)

    @property
    def returns(self) -> Array:
        """`[E]` the undiscounted return of each episode."""
        return self.earned[self.starts[1:] - 1]

    def __repr__(self) -> str:
        return f"Dataset({self.source}: {self.episodes:,} episodes, {self.steps:,} steps)"

    @checked()
    def sample(self, key: Array, count: Count, length: Count = 1) -> Trajectory:
        """Sample a minibatch. This works under `jit`.

        Args:
            key: a PRNG key.
            count: the number of windows.
            length: the steps in each. With 1, transitions are sampled uniformly.

        Returns:
            A `[length, count]` trajectory, whose `live` is false past an episode's end.
        """
        return self.windows(self.draw_starts(key, count, length), length)

    def draw_starts(self, key: Array, count: int, length: int) -> Array:
        """`[count]` the first steps of windows, each around a uniformly random step.

        A window is moved to lie within its episode, so one that is short enough is drawn whole.
        """
        step_key, shift_key = jax.random.split(key)
        step = jax.random.randint(step_key, (count,), 0, self.steps, jnp.int32)
        if length == 1:
            return step
        begin, end = self.starts[self.episode[step]], self.starts[self.episode[step] + 1]
        start = step - jax.random.randint(shift_key, (count,), 0, length, jnp.int32)
        return jnp.maximum(jnp.minimum(start, end - length), begin)

    def windows(self, first_steps: Array, length: int) -> Trajectory:
        """`[length, B]` from each of `[B]` steps on. Rows past the episode's end are not `live`.

        The `extras` are `has_next`, false where a value would need a `next_obs` that the file
        lacks, and `hindsight`: the `return_to_go` from this step on, the episode's `total_return`,
        the `previous_action`, zero at first, and the `time`, which counts the steps before this.
        """
        episode = trees.repeat(self.episode[first_steps], length)
        begin, last = self.starts[episode], self.starts[episode + 1] - 1
        wanted = first_steps + jnp.arange(length, dtype=jnp.int32)[:, None]
        step = jnp.minimum(wanted, last)
        ends, terminal = step == last, self.terminated[episode]
        # Before an episode's first step is no action: an index past the end reads as zeros.
        before = jnp.where(step > begin, step - 1, self.steps)
        previous = jax.tree.map(lambda x: x.at[before].get(mode="fill", fill_value=0), self.action)
        hindsight = {
            "return_to_go": self.earned[last] - self.earned[step] + self.reward[step],
            "total_return": self.earned[last],
            "previous_action": previous,
            "time": step - begin,
        }
        has_next = ~ends | terminal | self.has_last_obs[episode]
        return Trajectory(
            obs=_rows(self.obs, step + episode),
            action=_rows(self.action, step),
            reward=self.reward[step],
            next_obs=_rows(self.obs, step + episode + 1),
            terminated=ends & terminal,
            truncated=ends & ~terminal,
            duration=self.duration[step],
            first=step == begin,
            live=wanted <= last,
            episode_return=self.earned[step],
            episode_length=step - begin + 1,
            info={},
            extras={"has_next": has_next, "hindsight": hindsight},
            carry=(),
        )


def _rows(tree: PyTree, index: Array) -> PyTree:
    return jax.tree.map(lambda x: jnp.take(x, index, 0, mode="clip"), tree)
