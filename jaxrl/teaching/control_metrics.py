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
    settled = times[~np.isnan(times)]
    return {
        "integrated_error": float(errors.mean()),
        "overshoot": float(overshoots.mean()),
        "worst_overshoot": float(overshoots.max()),
        "overshoot_percent": float(100 * overshoots.sum() / steps.sum())
        if steps.any()
        else math.nan,
        "settling_time": float(settled.mean()) if settled.size else math.nan,
        "settled": settled.size / times.size,
    }


def _response(readings: Any, set_points: Any, sample_time: float) -> _Response:
    """Overshoot and settling are those of the last stretch with one set-point."""
    integral = np.nansum(np.abs(readings[1:] - set_points[:, 0])) * sample_time
    end = np.flatnonzero(~np.isnan(set_points[:, 0]))[-1] + 1
    readings, (targets, low, high) = readings[: end + 1], set_points[:end].T
    moves = np.append(True, targets[1:] != targets[:-1])
    begin = np.flatnonzero(moves)[-1]
    # A ramp is one move, from where the set-point last rested.
    rested = np.flatnonzero(~moves[:begin])
    before = targets[rested[-1] if rested.size else 0] if begin else math.nan
    step = targets[-1] - (readings[begin] if np.isnan(before) else before)
    errors = readings[begin:] - targets[-1]
    beyond = np.abs(errors[1:]) if step == 0 else np.sign(step) * errors[1:]
    band = _SETTLED_SHARE * max(np.abs(errors).max(), abs(step))
    limits = (-band, band) if np.isnan(low[-1]) else (low[-1] - targets[-1], high[-1] - targets[-1])
    last_outside = np.flatnonzero(
        np.append(True, ~((errors >= limits[0]) & (errors <= limits[1])))
    )[-1]
    time = math.nan if last_outside == errors.size else last_outside * sample_time
    return _Response(integral, max(beyond.max(), 0), abs(step), time)


def travel(actions: np.ndarray, live: np.ndarray) -> float:
    """The mean over episodes of Σ |a_t - a_{t-1}|."""
    return float(np.where(live[1:], np.abs(np.diff(np.float64(actions), axis=0)), 0).sum(0).mean())


def violations(readings: np.ndarray, forbidden: np.ndarray, live: np.ndarray) -> dict[str, Any]:
    """`forbidden` is `[steps, episodes, ranges, 2]`. A reading that is NaN violates a limit."""
    x = readings[..., None]
    inside = live & ~((x < forbidden[..., 0]) | (x > forbidden[..., 1])).all(-1)
    seen = readings[inside]
    return {
        "episodes": int(inside.any(0).sum()),
        "steps": int(inside.sum()),
        "readings": [float(seen.min()), float(seen.max())] if seen.size else None,
    }
