"""A control engineer's measures of recorded episodes. Arrays are `[steps, episodes]`."""

import math
from typing import Any, NamedTuple

import numpy as np

_SETTLED_SHARE = 0.02  # of the largest error, where no goal gives a band


class _Response(NamedTuple):
    integrated_error: float
    overshoot: float
    step: float
    settling_time: float  # NaN if it never settles


def tracking(
    readings: np.ndarray, set_points: np.ndarray, live: np.ndarray, sample_time: float
) -> dict[str, Any] | None:
    """Means over the episodes that have a set-point; None if none has.

    Args:
        readings: with a further first row, from before the first step.
        set_points: `[steps, episodes, 3]`: the target and the settled range, NaN where unstated.
    """
    responses = [
        _response(np.float64(readings[: n + 1, i]), np.float64(set_points[:n, i]), sample_time)
        for i, n in enumerate(live.sum(0))
        if not np.isnan(set_points[:n, i, 0]).all()
    ]
    if not responses:
        return None
    errors, overshoots, steps, times = np.array(responses).T
    rested, settled = overshoots[~np.isnan(overshoots)], times[~np.isnan(times)]
    return {
        "integrated_error": float(errors.mean()),
        "overshoot": _mean(rested),
        "worst_overshoot": float(rested.max()) if rested.size else math.nan,
        "overshoot_percent": 100 * _mean(overshoots[steps > 0]) / _mean(steps[steps > 0]),
        "settling_time": _mean(settled),
        "settled": settled.size / times.size,
    }


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else math.nan


def _response(readings: Any, set_points: Any, sample_time: float) -> _Response:
    """Overshoot and settling are those of the last stretch in which the set-point rests."""
    integral = np.nansum(np.abs(readings[1:] - set_points[:, 0])) * sample_time
    end = np.flatnonzero(~np.isnan(set_points[:, 0]))[-1] + 1
    readings, (targets, low, high) = readings[: end + 1], set_points[:end].T
    offsets = targets - targets[-1]
    noise = _SETTLED_SHARE * np.nanmax(np.abs([*offsets, *(readings[:-1] - targets)]), initial=0)
    begin = np.flatnonzero(np.append(True, ~(np.abs(offsets) <= noise)))[-1]
    if begin > 0 and begin == end - 1:
        return _Response(integral, math.nan, math.nan, math.nan)
    start = begin - 1  # a ramp is one move, from where the set-point began to come nearer
    while start > 0 and offsets[start - 1] / offsets[start] > 1:
        start -= 1
    errors = readings[begin:] - targets[-1]
    step = -(errors[0] if start < 0 or np.isnan(offsets[start]) else offsets[start])
    band = _SETTLED_SHARE * max(np.abs(errors).max(), abs(step))
    step = step * (abs(step) > band)
    beyond = np.abs(errors[1:]) if step == 0 else np.sign(step) * errors[1:]
    limits = (-band, band) if np.isnan(low[-1]) else (low[-1] - targets[-1], high[-1] - targets[-1])
    is_within = (errors >= limits[0]) & (errors <= limits[1])
    arrival = np.flatnonzero(np.append(True, ~is_within))[-1]
    time = math.nan if arrival == errors.size else arrival * sample_time
    return _Response(integral, max(beyond.max(), 0), abs(step), time)


def travel(actions: np.ndarray, live: np.ndarray) -> float:
    """The mean over episodes of Σ |a_t - a_{t-1}|."""
    return float(np.where(live[1:], np.abs(np.diff(np.float64(actions), axis=0)), 0).sum(0).mean())


def violations(readings: np.ndarray, forbidden: np.ndarray, live: np.ndarray) -> dict[str, Any]:
    """`forbidden` is `[steps, episodes, ranges, 2]`. A reading that is NaN violates a limit."""
    x = np.nan_to_num(readings, nan=np.nan)[..., None]  # an open range ends at the largest float
    inside = live & ~((x < forbidden[..., 0]) | (x > forbidden[..., 1])).all(-1)
    seen = readings[inside]
    return {
        "episodes": int(inside.any(0).sum()),
        "steps": int(inside.sum()),
        "readings": [float(seen.min()), float(seen.max())] if seen.size else None,
    }
