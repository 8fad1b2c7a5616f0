"""A population's lineage, and the schedules that its settings followed."""

import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from jaxrl.runs.config.settings import section
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.lineage import ancestry, read_best

_OTHERS = {"color": "0.65", "linewidth": 0.8}
_BEST = {"color": "C3", "linewidth": 2.2}


def draw_lineage(figure: Figure, path: Path) -> None:
    """A line leaves each member's parent. The best member's ancestors are drawn in bold."""
    generations, best = read_best(path)
    domains, line = section(folder.require_run(path), "sweep"), ancestry(generations, best)
    figure.set_figheight(3 + 1.4 * len(domains))
    top, *panels = figure.subplots(
        1 + len(domains), sharex=True, height_ratios=[2] + [1] * len(domains)
    )
    for index, (before, after) in enumerate(itertools.pairwise(generations)):
        steps = before.steps, after.steps
        for place, parent in enumerate(before.parents):
            style = _BEST | {"zorder": 3} if place == line[index] else _OTHERS
            scores = np.array([before.scores[parent], after.scores[place]], float)
            top.plot(steps, scores, marker="o", markersize=2.5, **style)
            for axes, name in zip(panels, domains, strict=True):
                inherited = generations[max(index - 1, 0)].settings[parent][name]
                own = before.settings[place][name]
                axes.plot([steps[0], *steps], [inherited, own, own], **style)
    top.set(ylabel="evaluation return")
    for axes, (name, domain) in zip(panels, domains.items(), strict=True):
        axes.set(ylabel=name)
        if str(domain).startswith("log("):
            axes.set(yscale="log")
            axes.yaxis.set_major_formatter(LogFormatter())  # the usual one writes mathtext
            axes.yaxis.set_minor_formatter(LogFormatter())
    panels[-1].set(xlabel="steps")
    keys = [top.plot([], [], **style)[0] for style in (_BEST, _OTHERS)]
    labels = ["the best member and its ancestors", "the other members"]
    figure.legend(keys, labels, loc="outside lower center", ncols=2, frameon=False)
