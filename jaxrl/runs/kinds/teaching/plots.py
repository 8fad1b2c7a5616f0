"""An assessment's traces: a column for each scenario and a row for each sensor."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxrl.errors import unknown_name
from jaxrl.runs.storage.figures import drawing
from jaxrl.teaching import Assessment
from jaxrl.teaching.assessment import Trace

_MOST_ROWS, _MOST_COLUMNS, _MOST_EPISODES = 12, 8, 16
_STYLES: dict[str, Any] = {
    "set-point": {"color": "tab:green", "linestyle": "--", "linewidth": 1.2},
    "limit": {"color": "tab:red", "linestyle": "-.", "linewidth": 1.2},
}
_FARTHEST_LIMIT = 3  # spans of the readings, beyond which a limit would flatten them


def plot_assessment(
    assessment: Assessment, sensors: Sequence[str] = (), out: str | os.PathLike[str] | None = None
) -> Figure:
    """Draw each scenario's first episode, shaded by the skill that acts, over the others in grey.

    Its set-points are dashed in green, and its limits in red.

    Args:
        assessment: as `teaching.assess` gives it.
        sensors: the rows; by default the first twelve of the action and the sensors.
        out: a picture's path, to save it.

    Returns:
        The Matplotlib figure.
    """
    traces = dict(itertools.islice(assessment.traces.items(), _MOST_COLUMNS))
    known = [*_series(next(iter(traces.values())))]
    for name in set(sensors) - set(known):
        raise unknown_name("sensor", name, known)
    stated = {name for x in traces.values() for name in (*x.action, *x.set_points, *x.forbidden)}
    rows = sensors or sorted(known, key=lambda name: name not in stated)[:_MOST_ROWS]
    active = np.unique(np.concatenate([x.skill[:, 0][x.live[:, 0]] for x in traces.values()]))
    colors = {skill: f"C{index}" for index, skill in enumerate(active)}
    with drawing((2 + 3.5 * len(traces), 0.8 + 1.2 * len(rows)), out) as figure:
        grid = figure.subplots(len(rows), len(traces), sharex="col", sharey="row", squeeze=False)
        for column, (scenario, trace) in zip(grid.T, traces.items(), strict=True):
            for axes, name in zip(column, rows, strict=True):
                _draw(axes, trace, _series(trace)[name], colors)
                _draw_references(axes, trace, name)
            column[0].set_title(scenario)
            column[-1].set_xlabel("step")
        for axes, name in zip(grid[:, 0], rows, strict=True):
            unit = next(iter(traces.values())).units.get(name)
            axes.set_ylabel(f"{name} ({unit})" if unit else name)
        marks: dict[str, Any] = {
            assessment.skills[n]: Patch(color=x, alpha=0.25) for n, x in colors.items()
        }
        marks |= {
            x.get_label(): x for axes in grid.flat for x in axes.lines if x.get_label() in _STYLES
        }
        figure.legend(marks.values(), marks, loc="outside lower center", ncols=5, frameon=False)
    return figure


def _series(trace: Trace) -> dict[str, np.ndarray]:
    return trace.action | trace.sensors


def _draw(axes: Axes, trace: Trace, values: np.ndarray, colors: dict[int, str]) -> None:
    shown = np.where(trace.live, values, np.nan)[:, :_MOST_EPISODES]
    steps = np.arange(1, len(shown) + 1)
    axes.plot(steps, shown, color="0.6", linewidth=0.5)
    axes.plot(steps, shown[:, 0], color="black", linewidth=1.3)
    start = 0
    for skill, stretch in itertools.groupby(trace.skill[:, 0][trace.live[:, 0]]):
        end = start + len(list(stretch))
        axes.axvspan(start, end, color=colors[skill], alpha=0.25, linewidth=0)
        start = end
    axes.set_xlim(0, trace.live.sum(0).max())


def _draw_references(axes: Axes, trace: Trace, name: str) -> None:
    live = trace.live[:, 0]
    lines = [("set-point", trace.set_points[name][live, 0, 0])] if name in trace.set_points else []
    if name in trace.forbidden:
        seen, ranges = trace.sensors[name][trace.live], trace.forbidden[name][live, 0]
        for ends in ranges.swapaxes(0, 1):  # of each range, the end that faces the readings
            if not (applies := ends[:, 0] <= ends[:, 1]).any():
                continue
            first = ends[applies.argmax()].astype(np.float64)
            side = np.abs(first - trace.start[name][0]).argmin()
            if np.abs(seen - first[side]).min() <= _FARTHEST_LIMIT * np.ptp(seen):
                lines.append(("limit", np.where(applies, ends[:, side], np.nan)))
            else:
                note = f"limit at {first[side]:.4g}"
                axes.annotate(
                    note, (0.99, 0.05), xycoords="axes fraction", ha="right", color="tab:red"
                )
    for kind, values in lines:
        axes.plot(np.arange(1, len(values) + 1), values, label=kind, **_STYLES[kind])
