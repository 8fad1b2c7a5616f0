"""jaxrl: environment × agent × objective → learner, all as pure JAX functions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl import (
        agents,
        continual,
        data,
        distributions,
        envs,
        language,
        learners,
        objectives,
        runs,
        spaces,
        teaching,
    )
    from jaxrl.core.agent import Agent
    from jaxrl.core.check import check_env
    from jaxrl.core.env import Env, Step, Wrapper
    from jaxrl.core.errors import SimulatorError, UsageError
    from jaxrl.core.evaluation import Evaluation, evaluate, record
    from jaxrl.core.policy import Policy
    from jaxrl.core.trajectory import Trajectory
    from jaxrl.envs import from_gymnasium, make, to_gymnasium, to_gymnax
    from jaxrl.learners.a2c import a2c, reinforce
    from jaxrl.learners.bc import bc, dt
    from jaxrl.learners.dqn import dqn
    from jaxrl.learners.es import es
    from jaxrl.learners.grpo import grpo
    from jaxrl.learners.iql import iql
    from jaxrl.learners.ppo import ppo
    from jaxrl.learners.pqn import pqn
    from jaxrl.learners.sac import sac
    from jaxrl.learners.td3 import ddpg, td3
    from jaxrl.runs import load, run, sweep

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "Env",
    "Evaluation",
    "Policy",
    "SimulatorError",
    "Step",
    "Trajectory",
    "UsageError",
    "Wrapper",
    "a2c",
    "agents",
    "bc",
    "check_env",
    "continual",
    "data",
    "ddpg",
    "distributions",
    "dqn",
    "dt",
    "envs",
    "es",
    "evaluate",
    "from_gymnasium",
    "grpo",
    "iql",
    "language",
    "learners",
    "load",
    "make",
    "objectives",
    "ppo",
    "pqn",
    "record",
    "reinforce",
    "run",
    "runs",
    "sac",
    "spaces",
    "sweep",
    "td3",
    "teaching",
    "to_gymnasium",
    "to_gymnax",
]

# Names are imported on first use, so that `jaxrl --help` does not wait for JAX.
_PACKAGES = (
    "agents",
    "continual",
    "data",
    "distributions",
    "envs",
    "language",
    "learners",
    "objectives",
    "runs",
    "spaces",
    "teaching",
)
_LEARNERS = (
    *("a2c", "ddpg", "dqn", "es", "grpo", "ppo", "pqn", "reinforce", "sac", "td3"),
    *("bc", "dt", "iql"),
)
_HOMES = {
    "Agent": "core.agent",
    "Env": "core.env",
    "Evaluation": "core.evaluation",
    "Policy": "core.policy",
    "SimulatorError": "core.errors",
    "Step": "core.env",
    "Trajectory": "core.trajectory",
    "UsageError": "core.errors",
    "Wrapper": "core.env",
    "check_env": "core.check",
    "evaluate": "core.evaluation",
    "from_gymnasium": "envs",
    "load": "runs",
    "make": "envs",
    "record": "core.evaluation",
    "run": "runs",
    "sweep": "runs",
    "to_gymnasium": "envs",
    "to_gymnax": "envs",
    **dict.fromkeys(_LEARNERS, "learners"),
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"jaxrl.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxrl.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
