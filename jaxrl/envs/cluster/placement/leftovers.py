"""What the free part of a GPU is worth, given the `units` that a workload's pods ask for."""

import numpy as np

from jaxrl.envs.cluster.placement.files import WHOLE_GPU

_MOST_PATTERNS = 200


def unfilled(units: np.ndarray) -> np.ndarray:
    """Each free amount takes a random one of the pods that fit it, until none does."""
    counts, left = np.bincount(units, minlength=WHOLE_GPU + 1), np.arange(WHOLE_GPU + 1.0)
    for free in range(units.min(), WHOLE_GPU + 1):
        left[free] = np.average(left[free - 1 :: -1], weights=counts[1 : free + 1])
    return left / WHOLE_GPU


def unpackable(units: np.ndarray) -> np.ndarray:
    """Each free amount, less the most that the pods which fit it are worth.

    A pod's worth is its dual price in the linear program that packs all pods on the fewest GPUs,
    which is solved by column generation (Gilmore and Gomory 1961).
    """
    from scipy.optimize import linprog

    sizes, counts = np.unique(units[units > 0], return_counts=True)
    patterns = list(np.diag(WHOLE_GPU // sizes))
    for _ in range(_MOST_PATTERNS):
        prices = linprog(-counts, np.array(patterns), np.ones(len(patterns))).x
        worth, pattern = _knapsack(sizes, prices)
        if worth[-1] < 1 + 1e-6:
            break
        patterns.append(pattern)
    return np.linspace(0, 1, WHOLE_GPU + 1) - worth / worth[-1]


def _knapsack(sizes: np.ndarray, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most that each free amount can hold, and how many of each size a whole GPU then has."""
    worth, last = np.zeros(WHOLE_GPU + 1), np.full(WHOLE_GPU + 1, -1)
    for index, size in enumerate(sizes):
        for first in range(size, WHOLE_GPU + 1, size):
            own = slice(first, first + size)
            more = worth[first - size : first][: len(worth[own])] + prices[index]
            last[own] = np.where(more > worth[own], index, last[own])
            worth[own] = np.maximum(more, worth[own])
    pattern, free = np.zeros(len(sizes)), WHOLE_GPU
    while (index := last[free]) >= 0:
        pattern[index], free = pattern[index] + 1, free - sizes[index]
    return worth, pattern
