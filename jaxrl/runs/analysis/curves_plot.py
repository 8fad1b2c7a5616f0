"""Learning curves: a panel for each env, and a line with a band for each set of seeds."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs import statistics
from jaxrl.runs.analysis.benchmark_plot import labelled
from jaxrl.runs.config.fingerprint import name_of
from jaxrl.runs.config.options import is_sweep
from jaxrl.runs.config.settings import Config, label_words
from jaxrl.runs.logs.callbacks import as_text
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.benchmarks import AXES, by_name, cell_path, is_benchmark
from jaxrl.runs.storage.lineage import is_population
from jaxrl.runs.storage.metrics_file import read_metrics
from jaxrl.runs.storage.plan import Plan, split_member
from jaxrl.runs.storage.stage_folders import stage_paths

Curve = dict[int, float]
Bands = dict[str, list[Curve]]  # each label, with a curve for each seed
_MOST_CURVES, _MOST_COLUMNS = 10, 3


class _Entry(NamedTuple):
    """A run, a member or a sweep, with any label that it was given."""

    path: Path
    label: str | None = None
    trials: int = _MOST_CURVES

    @property
    def config(self) -> Config:
        return folder.require_run(split_member(self.path)[0])


def draw_curves(
    figure: Figure, paths: list[Path], metric: str, labels: Sequence[str], smooth: int
) -> None:
    entries = list(_entries(paths, labels))
    if not entries:
        raise UsageError(f"{paths[0]} has not begun to train.")
    if metric == "episode_return" and entries[0].config.keys() & {"data", "sweep.data"}:
        metric = "eval_return"  # an offline learner plays no episodes of its own
    panels: dict[str, Bands] = collections.defaultdict(lambda: collections.defaultdict(list))
    first_alike: dict[str, str] = {}
    for entry in entries:
        env = name_of(entry.config.get("env") or "")
        for label, curve in _labelled_curves(entry, metric, first_alike, len(entries) > 1):
            panels[env][label].append(curve)
    columns = min(len(panels), _MOST_COLUMNS if len(panels) != 4 else 2)
    rows = math.ceil(len(panels) / columns)
    if len(panels) > 1:
        figure.set_size_inches(max(8, 3.6 * columns), 2.8 * rows + 1.1)
    seeds = {label: len(curves) for bands in panels.values() for label, curves in bands.items()}
    colors = {label: f"C{index}" for index, label in enumerate(seeds)}
    for place, (env, bands) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for label, curves in bands.items():
            _draw_band(axes, curves, colors[label], smooth)
        axes.set(xlabel="steps", ylabel=metric, title=env if len(panels) > 1 else "")
        axes.locator_params(axis="x", nbins="auto" if len(panels) == 1 else 4)
        axes.grid(alpha=0.3)
    _draw_legend(figure, colors, seeds, smooth)


def _entries(paths: list[Path], labels: Sequence[str]) -> Iterator[_Entry]:
    """The labels of one benchmark are for its learners."""
    own = folder.require_run(split_member(paths[0])[0])
    is_alone = len(paths) == 1 and is_benchmark(own)
    given = list(labelled(range(len(paths)), labels, "folder").values()) if not is_alone else [""]
    for path, label in zip(paths, given if labels else [""] * len(paths), strict=True):
        config = folder.require_run(split_member(path)[0])
        if not is_benchmark(config):
            stages = stage_paths(path)
            for stage in stages:
                yield _Entry(stage, label and (label if stage == path else f"{label} {stage.name}"))
            continue
        learners, envs = (list(by_name(config, axis)) for axis in AXES)
        shown = labelled(learners, labels if is_alone else (), "learner")
        for env, learner in itertools.product(envs, learners):
            if ((cell := cell_path(path, learner, env)) / "metrics.csv").exists():
                whose = "" if is_alone else f"{label or path} "
                yield _Entry(cell, whose + shown[learner], trials=1)


def _labelled_curves(
    entry: _Entry, metric: str, first_alike: dict[str, str], is_among_others: bool
) -> Iterator[tuple[str, Curve]]:
    path, member = split_member(entry.path)
    config, by_member = entry.config, _read_curves(path, metric)
    if member is not None:
        if member not in by_member:
            raise UsageError(f"{path} has logged no {metric} for a member {member}.")
        yield entry.label or str(entry.path), by_member[member]
        return
    if not is_sweep(config):
        alike = first_alike.setdefault(repr(config | {"seed": 0}), str(path))
        yield entry.label or alike, by_member[0]
        return
    plan = Plan.read(path)
    if is_population(config):  # a member's settings change, so they cannot label it
        trials = [(index, {"trial": index}) for index in range(len(plan.trials))]
    else:
        ranked = [settings for settings, _ in plan.ranked() or []] or plan.trials
        trials = [(plan.trials.index(settings), settings) for settings in ranked[: entry.trials]]
    for trial, settings in trials[: entry.trials]:
        words = label_words(settings) if entry.trials > 1 else []
        whose = [entry.label or str(path)] if entry.label or is_among_others or not words else []
        for index in range(trial * len(plan.seeds), (trial + 1) * len(plan.seeds)):
            if index in by_member:
                yield " ".join(whose + words), by_member[index]


def _read_curves(path: Path, metric: str) -> dict[int, Curve]:
    rows, metric = read_metrics(path / "metrics.csv"), as_text(metric)
    if rows and metric not in rows[0]:
        if metric == "eval_return":
            raise UsageError(f"{path} has logged no eval_return. Train it with --eval-every.")
        raise UsageError(f"{path}: {unknown_name('metric', metric, rows[0])}")
    curves: dict[int, Curve] = collections.defaultdict(dict)
    try:
        for row in rows:
            if row[metric]:
                curves[int(row["member"])][int(row["steps"])] = float(row[metric])
    except ValueError:
        raise UsageError(
            f"{metric} in {path / 'metrics.csv'} is not a column of numbers."
        ) from None
    if not curves:
        raise UsageError(f"{path} has logged no {metric} yet.")
    return dict(curves)


def _draw_band(axes: Axes, curves: list[Curve], color: str, smooth: int) -> None:
    steps = sorted({step for curve in curves for step in curve})
    # A seed without a finished episode in some row keeps to its neighbouring values there.
    each = [np.interp(steps, list(c), moving_average(list(c.values()), smooth)) for c in curves]
    values = np.stack(each, axis=-1)
    axes.plot(steps, statistics.interquartile_mean(values), color=color, linewidth=1.5)
    band = statistics.bootstrap_interval(values, statistics.interquartile_mean)
    axes.fill_between(steps, *band, color=color, alpha=0.2, linewidth=0)


def moving_average(values: Sequence[float], window: int) -> np.ndarray:
    """Centred, so that it does not lag. Near the ends it has fewer points."""
    reach = window // 2, (window + 1) // 2
    array = np.asarray(values, float)
    return np.array([array[max(n - reach[0], 0) : n + reach[1]].mean() for n in range(len(array))])


def _draw_legend(
    figure: Figure, colors: dict[str, str], seeds: dict[str, int], smooth: int
) -> None:
    caption = "Each line is one run."
    if max(seeds.values(), default=1) > 1:
        caption = "Lines are interquartile means over seeds, and bands 95% bootstrap intervals."
    caption += f" Each run is first averaged over {smooth} logged points." * (smooth > 1)
    figure.legend(
        [Line2D([], [], color=color) for color in colors.values()],
        [label + f" ({count} seeds)" * (count > 1) for label, count in seeds.items()],
        title=caption,
        title_fontsize=8,
        loc="outside lower center",
        ncols=2 if max(map(len, seeds), default=0) > 16 else 4,
        frameon=False,
    )
