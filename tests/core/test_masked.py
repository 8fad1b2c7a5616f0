import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.core.masked import masked_mean, masked_moments, merge_moments
from tests.probes import close


def test_padding_enters_neither_mean_nor_gradient():
    mean, gradient = jax.value_and_grad(masked_mean)(jnp.array([1, jnp.nan]), jnp.array([1, 0]))
    assert mean == 1
    assert gradient.tolist() == [1, 0]


def test_empty_mask_gives_zero():
    assert masked_mean(jnp.array([1, jnp.nan]), jnp.zeros(2, bool)) == 0


def merged(x, masks):
    return functools.reduce(merge_moments, [masked_moments(x, jnp.array(m)) for m in masks])


@pytest.mark.parametrize("parts", [[0, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [0, 1, 2]])
def test_variance_near_ten_thousand_in_any_split(parts):
    x = jnp.array([10000, 10001, 10002], jnp.float32)
    moments = merged(x, [np.equal(parts, part) for part in range(3)])
    close(np.sqrt(moments.variance), 0.8165, 1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_merged_moments_equal_numpys(seed):
    rng = np.random.default_rng(seed)
    x, parts = rng.normal(50, 3, (40, 2)).astype(np.float32), rng.integers(0, 4, 40)
    count, mean, variance = merged(jnp.asarray(x), [parts == part for part in range(4)])
    assert count == 40
    close(mean, x.mean(0))
    close(variance, x.var(0), 1e-4)
