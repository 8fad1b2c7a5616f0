"""A sweep's trials, from the best to the worst."""

from typing import Any

import numpy as np

from jaxrl.runs import statistics

Result = dict[str, Any]  # a member's entry in the summary


def returns_of(members: list[Result]) -> np.ndarray:
    """A member that diverged counts as worse than any other."""
    returns = [member["eval_return"] for member in members]
    return np.where(np.isnan(returns), -np.inf, returns)


def trials_of(members: list[Result], repeats: int) -> list[list[Result]]:
    return [members[first : first + repeats] for first in range(0, len(members), repeats)]


def scores_of(members: list[Result], repeats: int) -> list[float]:
    """What a search is told of each trial."""
    trials = trials_of(members, repeats)
    return [float(statistics.interquartile_mean(returns_of(trial))) for trial in trials]


def places_of(members: list[Result], repeats: int) -> list[list[Result]]:
    """Each population's best member, then each one's second best, and so on."""
    populations = [members[repeat::repeats] for repeat in range(repeats)]
    ordered = [[own[n] for n in np.argsort(-returns_of(own), kind="stable")] for own in populations]
    return [list(place) for place in zip(*ordered, strict=True)]


def rank(trials: list[list[Result]]) -> list[dict[str, Any]]:
    """Best first, by the interquartile mean of their members' returns."""
    ranking = []
    for members in trials:
        returns = returns_of(members)
        best = members[int(returns.argmax())]
        interval = statistics.bootstrap_interval(returns, statistics.interquartile_mean)
        ranking.append(
            {
                "settings": best["settings"],
                "iqm": float(statistics.interquartile_mean(returns)),
                "interval": interval.tolist(),
                "diverged": int(np.isinf(returns).sum()),
                "members": [member["member"] for member in members],
                "best_member": best["member"],
            }
        )
    return sorted(ranking, key=lambda entry: -entry["iqm"])
