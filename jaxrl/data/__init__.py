"""Stored experience: data sets in Minari's and D4RL's formats, as arrays on the device."""

from jaxrl.data.assembling import from_trajectory, join
from jaxrl.data.dataset import Dataset
from jaxrl.data.reading import read
from jaxrl.data.writing import write

__all__ = ["Dataset", "from_trajectory", "join", "read", "write"]
