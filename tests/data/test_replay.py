import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.data import sum_tree
from jaxrl.data.replay import Prioritized, Replay
from tests.probes import close


@pytest.mark.parametrize("size", [5, 32, 1100])
def test_draws_follow_the_weights_and_never_a_zero(size, key):
    rng = np.random.default_rng(size)
    index = rng.permutation(size)[:5]
    tree = sum_tree.assign(sum_tree.empty(size), index, jnp.full(5, 1e9))
    tree = sum_tree.assign(tree, index, jnp.array([0.0, 1, 2, 3, 4]))
    drawn, weights = jax.jit(sum_tree.sample, static_argnums=2)(tree, key, 20_000)
    shares = (np.asarray(drawn)[:, None] == index).mean(0)
    close(shares, [0, 0.1, 0.2, 0.3, 0.4], 0.01)
    assert (index[np.asarray(weights, int)] == drawn).all()
    assert weights.min() == 1


@pytest.mark.parametrize("prioritized", [None, Prioritized(1.0, 1.0)])
@pytest.mark.parametrize(("block_rows", "window"), [(1, 1), (1, 4), (3, 2), (2, 5)])
def test_every_whole_window_is_drawn_and_no_other(block_rows, window, prioritized, key):
    replay = Replay(blocks=5, block_rows=block_rows, envs=2, window=window)

    @jax.jit
    def write_and_draw(ring, priorities, clock):
        time = clock * block_rows + jnp.arange(block_rows) + 1
        ring = replay.write(ring, 10 * time[:, None] + jnp.arange(2), clock)
        places = replay.uniform_places(clock, key, 1000)
        if prioritized:
            priorities = prioritized.admit(priorities, replay, clock)
            places, _ = prioritized.places(priorities, key, 1000)
        return ring, priorities, replay.read(ring, places)

    ring, priorities = replay.empty(jnp.zeros((1, 2), int)), Prioritized(1, 1).empty(replay)
    for clock in range(12):
        ring, priorities, windows = write_and_draw(ring, priorities, clock)
        newest = (clock + 1) * block_rows
        if newest >= window:
            starts = range(max(newest - replay.rows, 0) + 1, newest - window + 2)
            assert set(windows[0].tolist()) == {10 * t + env for t in starts for env in (0, 1)}
            assert (np.diff(windows, axis=0) == 10).all()


def test_priorities_set_the_odds_and_importance_undoes_them(key):
    replay, prioritized = Replay(4, 1, 1, 1), Prioritized(exponent=0.5, correction=1.0)
    state = prioritized.revise(prioritized.empty(replay), jnp.arange(2), jnp.array([[1.0, 9]]))
    state = prioritized.admit(state, replay, jnp.int32(2))  # a newcomer gets the highest
    places, importance = prioritized.places(state, key, 20_000)
    close(np.bincount(places) / 20_000, [1 / 7, 3 / 7, 3 / 7], 0.01)
    close(np.bincount(places, importance) / 20_000, [1 / 7] * 3, 0.01)
