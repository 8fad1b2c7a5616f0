"""Action distributions."""

from jaxrl.core.distributions import (
    Categorical,
    Deterministic,
    Distribution,
    Gaussian,
    Greedy,
    MultiCategorical,
    TanhGaussian,
)

__all__ = [
    "Categorical",
    "Deterministic",
    "Distribution",
    "Gaussian",
    "Greedy",
    "MultiCategorical",
    "TanhGaussian",
]
