"""Environments: adapters for gymnax, Brax and Gymnasium, the cluster simulator and the mixer."""

from jaxrl.envs import cluster
from jaxrl.envs.interop import to_gymnasium, to_gymnax
from jaxrl.envs.mixer import Mixer
from jaxrl.envs.pooled import pool_resets
from jaxrl.envs.registry import env_names, from_gymnasium, make

__all__ = [
    "Mixer",
    "cluster",
    "env_names",
    "from_gymnasium",
    "make",
    "pool_resets",
    "to_gymnasium",
    "to_gymnax",
]
