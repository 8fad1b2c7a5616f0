"""Scores over several envs and seeds, as Agarwal et al. (2021) advise reporting them.

Scores are `[..., seeds, envs]`. Intervals are 95% stratified bootstrap intervals: seeds are drawn
with replacement within each env.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl.runs.statistics import interquartile_mean

_RESAMPLES, _RESAMPLES_AT_ONCE = 2_000, 50
_THRESHOLDS = 61

AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "iqm": lambda scores: interquartile_mean(scores.reshape(*scores.shape[:-2], -1)),
    "median": lambda scores: np.median(scores.mean(-2), -1),
    "mean": lambda scores: scores.mean((-2, -1)),
    "optimality_gap": lambda scores: 1 - np.minimum(scores, 1).mean((-2, -1)),
}


def profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """`[..., thresholds]` the share of runs that score above each: the performance profile."""
    return (scores[..., None] > thresholds).mean((-3, -2))


def improvement(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`[...]` the chance that a run of one beats a run of the other, on a random env.

    A tie counts half, so for each env this is the Mann-Whitney statistic.
    """
    differences = own[..., :, None, :] - other[..., None, :, :]
    return (np.sign(differences).mean((-3, -2, -1)) + 1) / 2


def estimate(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> dict[str, Any]:
    """A statistic's `value` and `interval`. With one seed, the interval is NaN."""
    rng = np.random.default_rng(0)

    def resampled(scores: np.ndarray) -> np.ndarray:
        seeds = rng.integers(len(scores), size=(_RESAMPLES_AT_ONCE, *scores.shape))
        return np.take_along_axis(scores[None], seeds, 1)

    rounds = range(_RESAMPLES // _RESAMPLES_AT_ONCE)
    drawn = np.concatenate([statistic(*map(resampled, samples)) for _ in rounds])
    interval = np.quantile(drawn, [0.025, 0.975], axis=0)
    interval *= 1 if min(map(len, samples)) > 1 else np.nan
    return {"value": statistic(*samples).tolist(), "interval": interval.tolist()}


def report(scores: dict[str, np.ndarray]) -> dict[str, Any]:
    """Each learner's aggregates and profile, and each ordered pair's probability of improvement."""
    everything = np.concatenate([np.ravel(x) for x in scores.values()] + [[0, 1]])
    thresholds = np.linspace(everything.min(), everything.max(), _THRESHOLDS)
    return {
        "aggregates": {
            learner: {name: estimate(statistic, x) for name, statistic in AGGREGATES.items()}
            for learner, x in scores.items()
        },
        "thresholds": thresholds.tolist(),
        "profiles": {
            learner: estimate(lambda x: profile(x, thresholds), x) for learner, x in scores.items()
        },
        "improvement": {
            a: {b: estimate(improvement, scores[a], scores[b]) for b in scores if b != a}
            for a in scores
        },
    }
