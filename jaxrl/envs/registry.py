"""From a name to an env. Each suite is imported on first use."""

import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError, unknown_name
from jaxrl.core.settings import coerce_arguments
from jaxrl.envs import brax_adapter, cluster, gymnax_adapter
from jaxrl.envs.cluster.machines.models import ORIGINAL_IDS
from jaxrl.envs.cluster.traces.env import IN_MEMORY

CLUSTERS: dict[str, Callable[..., Env]] = {
    "cluster/deeprm": cluster.DeepRM,
    "cluster/single_slot": cluster.SingleSlot,
    "cluster/cells": cluster.Cells,
    "cluster/metric": cluster.Metric,
    "cluster/trace": cluster.trace_replay,
    **ORIGINAL_IDS,
}


def env_names() -> list[str]:
    """Every name that `make` knows."""
    return [*CLUSTERS, *gymnax_adapter.names(), *(f"brax/{name}" for name in brax_adapter.names())]


def make(name: str, /, **settings: Any) -> Env:
    """Build an env.

    Args:
        name: a gymnax id such as `CartPole-v1`, `brax/<name>`, `cluster/<name>`, or
            `my.module:factory`, which imports that module and calls the factory.
        **settings: the env's own, such as `gravity=5`. Floats may be traced.
    """
    if name in CLUSTERS:
        return CLUSTERS[name](**settings)
    if ":" in name:
        return _from_factory(name, settings)
    if name.startswith("brax/") and name.removeprefix("brax/") in brax_adapter.names():
        return brax_adapter.make(name.removeprefix("brax/"), **settings)
    if name in gymnax_adapter.names():
        return gymnax_adapter.make(name, **settings)
    raise unknown_name("env", name, env_names())


def describe(env: Env) -> tuple[str, dict[str, Any]] | None:
    """The name and settings from which `make` rebuilds an env; None for a user's own."""
    settings = dict(vars(env))
    if isinstance(env, gymnax_adapter.GymnaxEnv):
        return env.id, settings | dict(env.options)
    if type(env) is brax_adapter.BraxEnv:
        name, options = settings.pop("name"), settings.pop("options")
        return f"brax/{name}", settings | dict(options)
    for name, build in CLUSTERS.items():
        replays_file = type(env) is cluster.TraceReplay and env.trace != IN_MEMORY
        if type(env) is build or (build is cluster.trace_replay and replays_file):
            return name, {key: settings[key] for key in inspect.signature(build).parameters}
    return None


def import_object(path: str) -> Any:
    """The object that `my.module:name` stands for."""
    module_name, _, attribute = path.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
        raise UsageError(f"{path!r} must have the form my.module:factory, with dots for folders.")
    # A stored config names what it imports, so it must not reach the likes of os:system.
    if module_name.split(".")[0] in sys.stdlib_module_names:
        raise UsageError(f"{path!r} is in Python's standard library. Name a module of your own.")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Cannot import {path!r}: {error}. Install it, or put its folder on PYTHONPATH."
        ) from error
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise unknown_name(f"name in {module_name}", attribute, public)
    return getattr(module, attribute)


def _from_factory(path: str, settings: dict[str, Any]) -> Env:
    factory = import_object(path)
    if not callable(factory):
        raise UsageError(
            f"{path!r} is {factory!r}; name an Env class or a function that gives one."
        )
    coerce_arguments(path, inspect.signature(factory), {}, (), settings)
    env = factory(**settings)
    if not isinstance(env, Env):
        raise UsageError(f"{path!r} gave a {type(env).__name__}, but it must give a jaxrl.Env.")
    return env
