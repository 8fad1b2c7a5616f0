import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.objectives import maths
from tests.probes import close

NEVER, MIDDLE = np.zeros(3, bool), np.array([False, True, False])


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(NEVER, MIDDLE, [2, 4, 2]), (MIDDLE, NEVER, [0.75, -1, 2]), (MIDDLE, MIDDLE, [0.75, -1, 2])],
)
def test_gae_stops_at_an_ending(terminated, truncated, expected):
    reward, value, next_value = jnp.array([[1.0, 1, 1], [1, 2, 3], [2, 10, 8]])
    close(
        maths.gae(reward, value, next_value, terminated, truncated, discount=0.5, lam=0.5), expected
    )


@pytest.mark.parametrize("seed", range(5))
def test_gae_equals_its_defining_sum(seed):
    rng = np.random.default_rng(seed)
    reward, value, next_value = rng.normal(size=(3, 12)).astype(np.float32)
    terminated, truncated = rng.random((2, 12)) < 0.2
    discount, lam = 0.9 ** rng.integers(0, 3, 12).astype(np.float32), 0.7
    error = reward + discount * next_value * ~terminated - value
    carried = discount * lam * ~(terminated | truncated)
    expected = [sum(error[k] * carried[t:k].prod() for k in range(t, 12)) for t in range(12)]
    endings = terminated, truncated
    close(maths.gae(reward, value, next_value, *endings, discount=discount, lam=lam), expected)


def test_returns_restart_after_an_ending():
    close(maths.discounted_returns(jnp.array([1.0, 2, 4]), MIDDLE, 0.5), [2, 2, 4])


def test_the_clip_takes_the_pessimistic_term():
    log_ratio, advantage = jnp.log(jnp.array([1.5, 0.5, 1.5, 0.5])), jnp.array([1.0, 1, -1, -1])
    close(maths.clipped_surrogate(log_ratio, advantage), [-1.2, -0.5, 1.5, 0.8])
    gradient = jax.grad(lambda x: maths.clipped_surrogate(x, advantage).sum())(log_ratio)
    close(gradient, [0, -0.5, 1.5, 0])
    close(maths.clipped_surrogate(log_ratio, advantage, low=0.1, high=0.28)[::3], [-1.28, 0.9])


def test_groups_are_standardised_apart():
    score, group = jnp.array([1.0, 0, 0, 0, 3, 1, 2, 5]), jnp.arange(8) // 4
    relative = maths.group_relative(score, group)
    close(relative[:4], [1.5, -0.5, -0.5, -0.5])
    close(maths.group_relative(score, group, ddof=0)[:4], [1.732, -0.577, -0.577, -0.577], 1e-3)
    close(maths.group_relative(score + 8 * group, group), relative)


def test_a_group_of_equal_scores_gives_exactly_zero():
    assert not maths.group_relative(jnp.full(3, 1234.567), jnp.zeros(3, int)).any()


def test_one_advantage_standardises_to_zero():
    assert maths.standardize(jnp.array([3.0])) == 0
    close(maths.standardize(jnp.array([1, jnp.nan, 3]), ~MIDDLE), [-0.70711, 0, 0.70711])


def test_the_clipped_value_loss_takes_the_larger_error():
    value, target, old = jnp.array([[2.0, 2], [3, 0], [1, 1]])
    close(maths.value_loss(value, target), [0.5, 2])
    close(maths.value_loss(value, target, old, 0.5), [1.125, 2])


def test_kl_estimators():
    p, q = np.array([0.7, 0.3]), np.array([0.4, 0.6])
    log_ratio = jnp.log(p / q)
    for unbiased in ("k1", "k3"):
        close(p @ maths.kl_estimate(log_ratio, unbiased), p @ np.log(p / q))
    close(maths.kl_estimate(log_ratio, "k2"), np.log(p / q) ** 2 / 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda column, row: maths.td_target(column, row, row > 0, 0.9),
        lambda column, row: maths.gae(column, row, row, row > 0, row > 0, discount=1, lam=1),
        lambda column, row: maths.clipped_surrogate(column, row),
        lambda column, row: maths.value_loss(column, row),
    ],
)
def test_a_column_never_broadcasts_against_a_row(call):
    with pytest.raises(AssertionError, match="different shapes"):
        jax.eval_shape(call, jnp.zeros((4, 1)), jnp.zeros(4))
