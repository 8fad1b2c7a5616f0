"""The sets that observations and actions belong to."""

from jaxrl.core.spaces import Box, Dict, Discrete, MultiDiscrete, Space

__all__ = ["Box", "Dict", "Discrete", "MultiDiscrete", "Space"]
