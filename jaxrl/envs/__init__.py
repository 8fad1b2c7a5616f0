"""Environments: adapters for gymnax and Brax, and the cluster simulator."""

from jaxrl.envs.interop import to_gymnasium, to_gymnax
from jaxrl.envs.pooled import pool_resets
from jaxrl.envs.registry import env_names, make

__all__ = ["env_names", "make", "pool_resets", "to_gymnasium", "to_gymnax"]
