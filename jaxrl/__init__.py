"""jaxrl: environment × agent × objective → learner, all as pure JAX functions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl import agents, distributions, envs, learners, objectives, runs, spaces
    from jaxrl.core.agent import Agent
    from jaxrl.core.check import check_env
    from jaxrl.core.env import Env, Step
    from jaxrl.core.errors import UsageError
    from jaxrl.core.evaluation import Evaluation, evaluate
    from jaxrl.core.policy import Policy
    from jaxrl.core.trajectory import Trajectory
    from jaxrl.envs import make, to_gymnasium, to_gymnax
    from jaxrl.learners.es import es
    from jaxrl.learners.grpo import grpo
    from jaxrl.learners.ppo import ppo
    from jaxrl.learners.sac import sac
    from jaxrl.runs import load, run, sweep

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "Env",
    "Evaluation",
    "Policy",
    "Step",
    "Trajectory",
    "UsageError",
    "agents",
    "check_env",
    "distributions",
    "envs",
    "es",
    "evaluate",
    "grpo",
    "learners",
    "load",
    "make",
    "objectives",
    "ppo",
    "run",
    "runs",
    "sac",
    "spaces",
    "sweep",
    "to_gymnasium",
    "to_gymnax",
]

# Names are imported on first use, so that `jaxrl --help` does not wait for JAX.
_PACKAGES = ("agents", "distributions", "envs", "learners", "objectives", "runs", "spaces")
_HOMES = {
    "Agent": "core.agent",
    "Env": "core.env",
    "Evaluation": "core.evaluation",
    "Policy": "core.policy",
    "Step": "core.env",
    "Trajectory": "core.trajectory",
    "UsageError": "core.errors",
    "check_env": "core.check",
    "evaluate": "core.evaluation",
    "es": "learners",
    "grpo": "learners",
    "load": "runs",
    "make": "envs",
    "ppo": "learners",
    "run": "runs",
    "sac": "learners",
    "sweep": "runs",
    "to_gymnasium": "envs",
    "to_gymnax": "envs",
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"jaxrl.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxrl.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
