"""Estimates with bootstrap intervals (Agarwal et al. 2021, "The Statistical Precipice")."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2_000
_MOST_VALUES_AT_ONCE = 2**22


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean along the last axis, less its lowest and highest quarters, rounded down."""
    ordered = np.sort(np.asarray(values, float))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(-1)


def mean(values: ArrayLike) -> np.ndarray:
    return np.asarray(values).mean(-1)


def bootstrap_interval(
    values: ArrayLike, statistic: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`[2, ...]` the 95% percentile interval, resampling the last axis. NaN for a lone value."""
    values = np.asarray(values, float)
    size, rng = values.shape[-1], np.random.default_rng(0)
    if size < 2:
        return np.full((2, *values.shape[:-1]), np.nan)
    blocks = min(-(-_RESAMPLES * values.size // _MOST_VALUES_AT_ONCE), _RESAMPLES)
    estimates = [
        statistic(values[..., rng.integers(size, size=(_RESAMPLES // blocks, size))])
        for _ in range(blocks)
    ]
    return np.quantile(np.concatenate(estimates, -1), [0.025, 0.975], axis=-1, method="nearest")
