"""Action distributions."""

from jaxrl.core.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    MultiCategorical,
    TanhGaussian,
)

__all__ = ["Categorical", "Distribution", "Gaussian", "MultiCategorical", "TanhGaussian"]
