"""Environments: adapters for other suites, wrappers, the cluster simulator and the mixer."""

from jaxrl.envs import cluster
from jaxrl.envs.interop import to_gymnasium, to_gymnax
from jaxrl.envs.mixer import Mixer
from jaxrl.envs.registry import env_names, make
from jaxrl.envs.simulators.building import from_fmu, from_gymnasium
from jaxrl.envs.suites.brax import from_brax
from jaxrl.envs.suites.gymnax_objects import from_gymnax
from jaxrl.envs.suites.jaxmarl import from_jaxmarl
from jaxrl.envs.suites.jumanji import from_jumanji
from jaxrl.envs.suites.navix import from_navix
from jaxrl.envs.suites.pgx import from_pgx
from jaxrl.envs.suites.playground import from_playground
from jaxrl.envs.wrappers.observations import frame_stack, select_observations
from jaxrl.envs.wrappers.pooled import pool_resets
from jaxrl.envs.wrappers.randomization import one_of, randomize, scaled, uniform
from jaxrl.envs.wrappers.timing import action_repeat, time_limit

__all__ = [
    "Mixer",
    "action_repeat",
    "cluster",
    "env_names",
    "frame_stack",
    "from_brax",
    "from_fmu",
    "from_gymnasium",
    "from_gymnax",
    "from_jaxmarl",
    "from_jumanji",
    "from_navix",
    "from_pgx",
    "from_playground",
    "make",
    "one_of",
    "pool_resets",
    "randomize",
    "scaled",
    "select_observations",
    "time_limit",
    "to_gymnasium",
    "to_gymnax",
    "uniform",
]
