"""Schedules as pictures: a Gantt chart, the cluster's use over time, and who waited."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from jaxrl.envs.cluster import Schedule, Trace
from jaxrl.envs.cluster.traces.trace import coded
from jaxrl.runs.storage.figures import drawing

_MOST_ROWS = 256
_MOST_BINS = 300
_MOST_GROUPS = 16
# A bar needs about two pixels each way in the saved picture, or rounding can erase it.
_ROW_INCHES, _THINNEST_POINTS, _SHORTEST_SHARE = 0.015, 0.96, 1 / 500
_WAITING, _RUNNING = "#f2b880", "#1f5fa8"
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60}
_LAST_DATE = 200 * 10**9  # Unix time; matplotlib's dates end in the year 9999
Schedules = dict[str, Schedule]


class _Clock(NamedTuple):
    """A time axis: dates if the log has them, or else the time since `zero`."""

    zero: int
    scale: int
    label: str
    has_dates: bool

    @staticmethod
    def of(result: dict[str, Any], first_submit: int, ended: int, span: int) -> "_Clock":
        epoch, unit = result.get("epoch"), result["time_unit"]
        if epoch is not None and 0 <= epoch + ended < _LAST_DATE:
            return _Clock(-epoch, _UNITS["days"], "UTC", True)
        fitting = [name for name, size in _UNITS.items() if span > 3 * size]
        name = fitting[0] if fitting and unit == "seconds" else unit
        label = f"{name} since the first submission"
        return _Clock(first_submit, _UNITS.get(name, 1), label, False)

    def at(self, times: np.ndarray) -> np.ndarray:
        return (times - self.zero) / self.scale

    def mark(self, axes: Axes, note: str = "") -> None:
        axes.set_xlabel(self.label + note)
        if self.has_dates:
            axes.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=3, maxticks=7))
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))


def save(out: Path, result: dict[str, Any], schedules: Schedules) -> None:
    title = Path(result["source"]).name
    if "protocol" in result:
        title += f", {result['protocol']} protocol, backfill {result['backfill']}"
    rows = min(max(len(one.job) for one in schedules.values()), _MOST_ROWS)
    tall = max(1.7, 0.5 + rows * _ROW_INCHES)
    for name, draw, height in (("gantt", _gantt, tall), ("utilisation", _utilisation, 1.7)):
        with drawing((9, 1 + height * len(schedules)), out / f"{name}.png") as figure:
            figure.suptitle(title)
            draw(figure, schedules, result)


def busiest(one: Schedule) -> slice:
    """The consecutive jobs, by submit time, that waited longest in all."""
    waited = np.append(0, np.cumsum(one.wait[np.argsort(one.submit, kind="stable")]))
    totals = waited[_MOST_ROWS:] - waited[: max(len(waited) - _MOST_ROWS, 0)]
    first = int(np.argmax(totals)) if len(totals) else 0
    return slice(first, first + _MOST_ROWS)


def _span(schedules: Schedules, rows: slice) -> tuple[int, int]:
    """The first and last times of these rows by submit time."""
    orders = [(one, np.argsort(one.submit, kind="stable")[rows]) for one in schedules.values()]
    began = min((one.submit[order].min() for one, order in orders if len(order)), default=0)
    ends = (np.max((one.start + one.run)[order], initial=began + 1) for one, order in orders)
    return int(began), int(max(ends))


def _gantt(figure: Figure, schedules: Schedules, result: dict[str, Any]) -> None:
    shown = busiest(next(iter(schedules.values())))
    began, ended = _span(schedules, shown)
    clock = _Clock.of(result, _span(schedules, slice(1))[0], ended, ended - began)
    shortest = _SHORTEST_SHARE * (ended - began) / clock.scale
    panels = figure.subplots(len(schedules), sharex=True, squeeze=False)[:, 0]
    for axes, (label, one) in zip(panels, schedules.items(), strict=True):
        order = np.argsort(one.submit, kind="stable")[shown]
        submit, start = clock.at(one.submit[order]), clock.at(one.start[order])
        rows, started = np.arange(len(order)), one.started[order]
        run = np.maximum(one.run[order] / clock.scale, shortest) * started
        waited = np.where(started, start, np.maximum(start, submit + shortest))
        thickness = np.clip(80 / max(len(rows), 1), _THINNEST_POINTS, 8)
        axes.hlines(rows, submit, waited, _WAITING, linewidth=thickness)
        axes.hlines(rows, start, start + run, _RUNNING, linewidth=thickness)
        if one.machine is not None and len(rows) <= 16:
            for row in rows[started]:
                text = f" machine {one.machine[order[row]]}"
                axes.text(start[row] + run[row], row, text, va="center", fontsize=6)
        axes.set_title(label, loc="left")
        axes.set(ylim=(1.02 * len(rows), -1 - 0.02 * len(rows)), ylabel="job, by submit time")
        axes.margins(x=0.08)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    cut = any(len(one.job) > _MOST_ROWS for one in schedules.values())
    clock.mark(panels[-1], f"; the {_MOST_ROWS} jobs of the busiest period" if cut else "")
    handles = [Patch(color=_WAITING, label="waiting"), Patch(color=_RUNNING, label="running")]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)


def _utilisation(figure: Figure, schedules: Schedules, result: dict[str, Any]) -> None:
    began, ended = _span(schedules, slice(None))
    clock = _Clock.of(result, began, ended, ended - began)
    edges = np.linspace(0, ended - began, min(ended - began, _MOST_BINS) + 1)
    panels = figure.subplots(len(schedules), 2, sharex=True, sharey="col", squeeze=False)
    for (left, right), (label, one) in zip(panels, schedules.items(), strict=True):
        submit, start = one.submit - began, one.start - began
        used = mean_load(start, start + one.run, one.started * one.share, edges)
        left.stairs(100 * used, clock.at(began + edges), fill=True, color=_RUNNING)
        queued = mean_load(submit, start, np.ones(len(start)), edges)
        right.stairs(queued, clock.at(began + edges), fill=True, color=_WAITING)
        left.set_title(label, loc="left")
        left.set(ylabel="in use, %", ylim=(0, 102))
        right.set(ylabel="jobs waiting")
    for axes in panels[-1]:
        clock.mark(axes)


def mean_load(
    begin: np.ndarray, end: np.ndarray, weight: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Between each pair of edges, the mean total weight of the spans that are open."""
    times, changes = np.concatenate([[0], begin, end]), np.concatenate([[0], weight, -weight])
    order = np.argsort(times, kind="stable")
    area = np.append(0, np.cumsum(np.cumsum(changes[order])[:-1] * np.diff(times[order])))
    return np.diff(np.interp(edges, times[order], area)) / np.diff(edges)


def save_waits(path: Path, jobs: Trace, schedules: Mapping[str, Sequence[Schedule]]) -> None:
    """The mean wait of each size of job, and of the users with the most jobs, over all windows."""
    groupings = {"processors": _by_size(jobs.size)}
    if np.any(jobs.details.get("gpus", 0) > 0):
        groupings["GPUs"] = _by_size(np.maximum(jobs.details["gpus"], 0))
    if "user" in jobs.details and any((users := coded(jobs.details["user"]))[0]):
        groupings["user"] = users
    with drawing((9, 0.6 + 2.3 * len(groupings)), path) as figure:
        panels = figure.subplots(len(groupings), squeeze=False)[:, 0]
        for axes, (title, (names, codes)) in zip(panels, groupings.items(), strict=True):
            _wait_bars(axes, title, names, codes, schedules)
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside upper center", ncols=7, frameon=False)


def _by_size(sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Classes that end at 0, 1, 2, 4, 8 and so on."""
    ends = np.append(0, 2 ** np.arange(54))
    names = [f"{end // 2 + 1}–{end}" if end > 2 else str(end) for end in ends]
    return names, np.searchsorted(ends, sizes)


def _wait_bars(
    axes: Axes,
    title: str,
    names: list[str],
    codes: np.ndarray,
    schedules: Mapping[str, Sequence[Schedule]],
) -> None:
    def totals(windows: Sequence[Schedule]) -> np.ndarray:
        each = [[np.bincount(codes[x.job], w, len(names)) for w in (None, x.wait)] for x in windows]
        return np.sum(each, axis=0)

    summed = [totals(windows) for windows in schedules.values()]
    counts, width = summed[-1][0], 0.8 / len(schedules)
    shown = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_GROUPS)]
    shown, places = shown if title == "user" else np.sort(shown), np.arange(len(shown))
    for index, (label, (own, waits)) in enumerate(zip(schedules, summed, strict=True)):
        hours = waits[shown] / np.maximum(own[shown], 1) / 3600
        color = "0.3" if label == "recorded" else None
        axes.bar(places + (index + 0.5) * width - 0.4, hours, width, label=label, color=color)
    axes.set_xticks(places, [f"{names[n][:9] or 'unknown'}\n{counts[n]:,.0f}" for n in shown])
    axes.tick_params("x", labelsize=7)
    axes.set(xlabel=f"{title}, and the number of jobs", ylabel="mean wait, hours")
