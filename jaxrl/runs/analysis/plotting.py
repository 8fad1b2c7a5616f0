"""Pictures of folders: learning curves, and a sweep as a heat map or parallel coordinates."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl.core.docstrings import plain_signature
from jaxrl.core.settings import Count, coerce
from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs.analysis.benchmark_plot import draw_benchmark
from jaxrl.runs.analysis.curves_plot import draw_curves
from jaxrl.runs.analysis.lineage_plot import draw_lineage
from jaxrl.runs.config.options import is_sweep
from jaxrl.runs.config.settings import show
from jaxrl.runs.kinds.registry import kind_of
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.benchmarks import is_benchmark, refuse_benchmark
from jaxrl.runs.storage.figures import drawing
from jaxrl.runs.storage.lineage import is_population
from jaxrl.runs.storage.plan import Plan, split_member

Kind = Literal["curves", "heatmap", "parallel", "lineage", "benchmark"]
_MOST_TICKS = 12
_SCORE = "evaluation return, interquartile mean over seeds"


@plain_signature
def plot(
    *folders: str | os.PathLike[str],
    kind: Kind = "curves",
    metric: str = "episode_return",
    axes: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    labels: Sequence[str] = (),
    smooth: int = 1,
) -> Figure:
    """Draw runs and sweeps, and save the picture if `out` is given.

    Args:
        *folders: runs, sweeps, their members, or benchmarks.
        kind: `curves` draws `metric` with a 95% band over seeds, in a panel for each env; runs that
            differ only in their seed share a band, and a sweep shows its best ten trials. `heatmap`
            and `parallel` draw one finished sweep's returns, `lineage` the history of its best
            population, and `benchmark` a benchmark's aggregate scores.
        metric: a column of `metrics.csv`.
        axes: the swept settings in a heat map or parallel plot; by default the first two, or all.
        out: a picture's path.
        labels: one for each folder, or for each learner of a single benchmark. Runs with the same
            label and env share a band.
        smooth: average each run's curve over this many logged points.

    Returns:
        The Matplotlib figure.
    """
    paths = [Path(coerce("folders", path, str | os.PathLike)) for path in folders]
    if not paths or (coerce("kind", kind, Kind) != "curves" and len(paths) > 1):
        raise UsageError(f"A {kind} plot takes {'a' if paths else 'at least one'} folder.")
    labels, smooth = coerce("labels", labels, tuple[str, ...]), coerce("smooth", smooth, Count)
    with drawing((8, 4.5), out) as figure:
        if kind == "curves":
            draw_curves(figure, paths, metric, labels, smooth)
        elif kind == "benchmark":
            draw_benchmark(figure, paths[0], labels)
        elif kind == "lineage":
            draw_lineage(figure, paths[0])
        else:
            draw = _draw_heatmap if kind == "heatmap" else _draw_parallel
            draw(figure.subplots(), *_ranking(paths[0], axes))
        configs = [folder.require_run(split_member(path)[0]) for path in paths]
        titles = {kind_of([x]).title(x): 0 for x in configs if not is_benchmark(x)}
        if titles and not (kind == "curves" and len(figure.axes) > 1):  # panels have their own
            figure.suptitle(", ".join(titles))
    return figure


def _ranking(path: Path, chosen: Sequence[str]) -> tuple[dict[str, list[Any]], np.ndarray]:
    """Each shown setting's value in every trial, and the trials' scores, worst first."""
    refuse_benchmark(path, folder.require_run(path))
    if is_population(folder.require_run(path)):
        raise UsageError(f"The settings of {path} changed as it trained: draw it as a lineage.")
    ranked = Plan.read(path).ranked() if is_sweep(folder.require_run(path)) else None
    if ranked is None:
        raise UsageError(f"{path} is not a finished sweep, so only its curves can be drawn.")
    trials, scores = zip(*ranked[::-1], strict=True)
    swept = trials[0]
    for name in chosen:
        if name not in swept:
            raise unknown_name("swept setting", name, swept)
    if not swept:
        raise UsageError(f"{path} varies only its seeds, so only its curves can be drawn.")
    if not np.isfinite(scores).any():
        raise UsageError(f"Every trial of {path} diverged, so only its curves can be drawn.")
    return {name: [trial[name] for trial in trials] for name in chosen or swept}, np.array(scores)


def _positions(values: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Each value's place among the distinct ones, and those in order."""
    distinct = list({repr(value): value for value in values}.values())
    distinct.sort(
        key=lambda x: (type(x) in (int, float), x if type(x) in (int, float) else show(x))
    )
    return np.array([distinct.index(value) for value in values]), distinct


def _draw_heatmap(axes: Axes, columns: dict[str, list[Any]], scores: np.ndarray) -> None:
    (x_name, xs), (y_name, ys) = [*columns.items(), ("", [""] * len(scores))][:2]
    (x, x_values), (y, y_values) = _positions(xs), _positions(ys)
    grid = np.full((len(y_values), len(x_values)), np.nan)
    np.fmax.at(grid, (y, x), scores)  # the best over any further settings
    image = axes.imshow(grid, origin="lower", aspect="auto")
    axes.figure.colorbar(image, label=_SCORE)
    for axis, values in ((axes.xaxis, x_values), (axes.yaxis, y_values)):
        stride = -(-len(values) // _MOST_TICKS)
        axis.set_ticks(range(0, len(values), stride), [_tick(value) for value in values[::stride]])
    if max(grid.shape) <= _MOST_TICKS:
        for row, column in np.argwhere(np.isfinite(grid)):
            color = "black" if np.asarray(image.norm(grid[row, column])) > 0.6 else "white"
            axes.text(column, row, f"{grid[row, column]:.4g}", ha="center", va="center", c=color)
    axes.set(xlabel=x_name, ylabel=y_name)


def _tick(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else show(value)


def _draw_parallel(axes: Axes, columns: dict[str, list[Any]], scores: np.ndarray) -> None:
    finite = np.isfinite(scores)
    norm = mpl.colors.Normalize(scores[finite].min(), scores[finite].max())
    colors = mpl.cm.ScalarMappable(norm)
    bar = axes.figure.colorbar(colors, ax=axes, label=_SCORE, pad=0.08)
    # The return's axis is the colour bar's, which has a range even if all returns are equal.
    low, high = bar.ax.get_ylim()
    marks = [((x - low) / (high - low), f"{x:.7g}") for x in bar.get_ticks() if low <= x <= high]
    returns = np.where(finite, (scores - low) / (high - low), 0)  # diverged trials are grey
    heights = []
    for place, (height, ticks) in enumerate([*map(_scale, columns.values()), (returns, marks)]):
        heights.append(height)
        axes.axvline(place, color="0.3", linewidth=1)
        for level, text in ticks:
            box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
            axes.annotate(
                text, (place, level), (4, 0), textcoords="offset points", va="center", bbox=box
            )
    for line, score in zip(np.transpose(heights), scores, strict=True):
        color = colors.to_rgba(score) if np.isfinite(score) else "0.8"
        axes.plot(line, color=color, linewidth=1.5, clip_on=False)
    axes.set_xticks(range(len(heights)), [*columns, "return"])
    axes.set(yticks=[], ylim=(0, 1))
    axes.spines[:].set_visible(False)


def _scale(values: list[Any]) -> tuple[np.ndarray, list[tuple[float, str]]]:
    """Heights in [0, 1] and labelled ticks: a few values evenly, many on a linear or log scale."""
    places, distinct = _positions(values)
    if len(distinct) <= _MOST_TICKS // 2 or not all(type(x) in (int, float) for x in values):
        levels = np.linspace(0, 1, len(distinct))
        return levels[places], list(zip(levels, map(_tick, distinct), strict=True))
    low, high, levels = min(values), max(values), np.linspace(0, 1, 5)
    if low > 0 and high > 30 * low:
        heights = np.log(np.divide(values, low)) / np.log(high / low)
        marks = np.geomspace(low, high, 5)
    else:
        heights, marks = np.subtract(values, low) / (high - low), np.linspace(low, high, 5)
    return heights, list(zip(levels, map(_tick, marks), strict=True))
