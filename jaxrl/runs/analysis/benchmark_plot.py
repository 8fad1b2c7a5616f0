"""A benchmark's aggregate scores, performance profiles and probabilities of improvement."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl.errors import UsageError
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.benchmarks import is_benchmark

_TITLES = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}


def draw_benchmark(figure: Figure, path: Path, labels: Sequence[str]) -> None:
    if not (is_benchmark(folder.require_run(path)) and (path / "summary.json").exists()):
        raise UsageError(f"{path} is not a finished benchmark, so only its curves can be drawn.")
    parts = "learners", "envs", "scores", "aggregates", "thresholds", "profiles", "improvement"
    report = folder.read_json(path / "summary.json", *parts)
    shown = labelled(report["learners"], labels, "learner")
    pairs = list(itertools.combinations(shown, 2))
    heights = 0.9 + 0.3 * len(shown), max(3.2, 0.3 * len(pairs))
    figure.set_size_inches(9, sum(heights) + 0.9)
    top, bottom = figure.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
    for axes, name in zip(top.subplots(1, len(_TITLES), sharey=True), _TITLES, strict=True):
        _draw_intervals(axes, {shown[x]: report["aggregates"][x][name] for x in shown})
        axes.set(title=_TITLES[name], xlabel="normalised score")
    panels = bottom.subplots(1, 1 + bool(pairs), squeeze=False)[0]
    _draw_profiles(
        panels[0], report["thresholds"], {shown[x]: report["profiles"][x] for x in shown}
    )
    if pairs:
        chances = {f"{shown[a]} > {shown[b]}": report["improvement"][a][b] for a, b in pairs}
        _draw_intervals(panels[1], chances, "0.5")
        panels[1].axvline(0.5, color="0.3", linestyle=":")
        panels[1].set(title="Probability of improvement", xlim=(-0.02, 1.02), xlabel="probability")
    seeds = len(report["scores"][report["learners"][0]][report["envs"][0]])
    intervals = "Bars and bands are 95% stratified bootstrap intervals."
    figure.supxlabel(
        f"Envs: {len(report['envs'])}. Seeds: {seeds}. Marks and lines are the estimates. "
        + (intervals if seeds > 1 else "One seed gives no intervals."),
        fontsize=8,
    )


def labelled(names: Sequence[Any], labels: Sequence[str], what: str) -> dict[Any, str]:
    if labels and len(labels) != len(names):
        raise UsageError(f"Give one label for each {what}: {len(names)}, not {len(labels)}.")
    return dict(zip(names, labels or names, strict=True))


def _draw_intervals(axes: Axes, estimates: dict[str, Any], color: str | None = None) -> None:
    axes.use_sticky_edges = False
    for row, estimate in enumerate(estimates.values()):
        low, high = np.array(estimate["interval"], float)
        axes.barh(row, high - low, 0.6, low, color=color or f"C{row}", alpha=0.6)
        axes.vlines(estimate["value"], row - 0.3, row + 0.3, "black")
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set_ylim(len(estimates) - 0.4, -0.6)
    axes.grid(axis="x", alpha=0.3)


def _draw_profiles(axes: Axes, thresholds: list[float], profiles: dict[str, Any]) -> None:
    lines = []
    for row, estimate in enumerate(profiles.values()):
        lines += axes.plot(thresholds, estimate["value"], color=f"C{row}")
        low, high = np.array(estimate["interval"], float)
        axes.fill_between(thresholds, low, high, color=f"C{row}", alpha=0.2, linewidth=0)
    axes.set(
        title="Performance profile", xlabel="normalised score τ", ylabel="share of runs above τ"
    )
    axes.legend(lines, list(profiles), frameon=False)
    axes.grid(alpha=0.3)
