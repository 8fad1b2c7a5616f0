"""Estimates with bootstrap intervals (Agarwal et al. 2021, "The Statistical Precipice")."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2_000
_MOST_VALUES_AT_ONCE = 2**22


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean along the last axis, without its lowest and highest quarters, rounded down."""
    ordered = np.sort(np.asarray(values, float))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(-1)


def mean(values: ArrayLike) -> np.ndarray:
    return np.asarray(values).mean(-1)


def bootstrap_interval(
    values: ArrayLike, statistic: Callable[[np.ndarray], np.ndarray], block: int = 1
) -> np.ndarray:
    """`[2, ...]` the 95% percentile interval, resampling the last axis.

    Values that depend on their neighbours are drawn in circular runs of `block` (Politis and Romano
    1992). The interval is NaN if there are not two such runs.
    """
    values = np.asarray(values, float)
    size, rng = values.shape[-1], np.random.default_rng(0)
    if size < 2 * block:
        return np.full((2, *values.shape[:-1]), np.nan)
    parts = min(-(-_RESAMPLES * values.size // _MOST_VALUES_AT_ONCE), _RESAMPLES)

    def resampled() -> np.ndarray:
        starts = rng.integers(size, size=(_RESAMPLES // parts, -(-size // block), 1))
        return values[..., (starts + np.arange(block)).reshape(len(starts), -1)[:, :size] % size]

    estimates = [statistic(resampled()) for _ in range(parts)]
    return np.quantile(np.concatenate(estimates, -1), [0.025, 0.975], axis=-1, method="nearest")
