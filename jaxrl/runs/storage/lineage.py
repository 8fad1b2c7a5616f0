"""The record of a population: who continued from whom, and with which settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxrl.errors import UsageError
from jaxrl.runs.config.settings import Config
from jaxrl.runs.storage import folder


class Generation(NamedTuple):
    """One evaluation. Each list has an entry for each place in the population.

    Attributes:
        scores: before any copying; None for a member that had diverged, and at step 0.
        parents: the place that each continues from, which is its own unless it was replaced.
        settings: those that each trains with from here on.
    """

    steps: int
    scores: list[float | None]
    parents: list[int]
    settings: list[Config]


def ancestry(generations: Sequence[Generation], place: int) -> list[int]:
    """For each generation, the place that led from there to the last one's `place`."""
    places = [place]
    for generation in generations[:0:-1]:
        places.append(generation.parents[places[-1]])
    return places[::-1]


def is_population(config: Config) -> bool:
    return config.get("search") == "pbt"


def read_best(path: Path) -> tuple[list[Generation], int]:
    """The population that a finished sweep's best member is in, and its place there."""
    if not (is_population(folder.require_run(path)) and (path / "summary.json").exists()):
        raise UsageError(f"{path} has no lineage: it is not a finished sweep with search=pbt.")
    summary = folder.read_json(path / "summary.json", "ranking", "populations")
    best = summary["ranking"][0]["best_member"]
    own = next(each for each in summary["populations"] if best in each["members"])
    return [Generation(**each) for each in own["generations"]], own["members"].index(best)
