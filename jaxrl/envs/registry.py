"""From a name to an env. Each suite is imported on first use."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, get_origin

from jaxrl.core import Env
from jaxrl.core.settings import coerce_arguments
from jaxrl.core.struct import field_annotations
from jaxrl.envs import cluster
from jaxrl.envs.cluster.machines.env import Cluster
from jaxrl.envs.cluster.machines.models import ORIGINAL_IDS
from jaxrl.envs.cluster.placement.env import Placement, pod_placement
from jaxrl.envs.cluster.traces.env import IN_MEMORY
from jaxrl.envs.importing import import_object
from jaxrl.envs.mixer import Mixer
from jaxrl.envs.simulators.building import from_fmu, from_gymnasium, from_urls, is_fmu, is_url
from jaxrl.envs.simulators.description import stand_in
from jaxrl.envs.suites import brax, gymnax, named
from jaxrl.envs.suites.adapter import SuiteEnv
from jaxrl.envs.suites.physics import stored_settings
from jaxrl.errors import UsageError, unknown_name

CLUSTERS: dict[str, Callable[..., Env]] = {
    "cluster/deeprm": cluster.DeepRM,
    "cluster/single_slot": cluster.SingleSlot,
    "cluster/cells": cluster.Cells,
    "cluster/metric": cluster.Metric,
    "cluster/trace": cluster.trace_replay,
    "cluster/placement": pod_placement,
    **ORIGINAL_IDS,
}
_CLUSTER_CONTROLS = ("two_step", "kernel", "pool", "fill", "zoom_out", "slots")
_FILES = {
    "cluster/trace": ("trace", "cluster", "jobs_checksum"),
    "cluster/placement": ("nodes", "pods", "files_checksum"),
}
_OURS = CLUSTERS | {"mixer": Mixer}
# Beside a Gymnasium env's own settings, these say how jaxrl runs it.
_SIMULATOR_OPTIONS = (
    *("subprocesses", "subprocess_timeout", "max_steps"),
    *("figures", "action_masks", "eval_copies"),
)


def file_settings(name: str) -> tuple[str, ...]:
    """The settings that hold an env's file and its checksum, which a run stores as built."""
    return _FILES.get(name, ())


def interface_settings(env: str | Env) -> tuple[str, ...]:
    """The settings for how an agent sees and acts, which leave the episodes as they are."""
    has_controls = isinstance(env, str) and env in CLUSTERS and env != "cluster/deeprm"
    return (
        "observation",
        "wrap.frame_stack",
        "wrap.select_observations",
        *(_CLUSTER_CONTROLS if has_controls else ()),
    )


def caution(env: Env) -> str | None:
    """Why training on an env would teach nothing, if that is known."""
    if isinstance(env, Cluster) and env.reward == "placement":
        return "Every finished episode earns the same placement reward. Try env.reward=slowdown."
    if getattr(getattr(env, "wiring", None), "reward", True) is None:
        return "This FMU pays no reward. Name a variable as env.reward, or give it a teacher."
    return None


def env_names(suite: str | None = None) -> list[str]:
    """List the envs that `make` knows without an extra.

    Args:
        suite: give the names of this suite instead, such as `"jumanji"`. It is imported.

    Returns:
        Their names.
    """
    if suite is not None:
        return named.names(suite)
    return [*_OURS, *gymnax.names(), *(f"brax/{name}" for name in brax.names())]


def is_of_an_extra(name: str) -> bool:
    """Whether a name begins with a suite that `env_names()` leaves out."""
    return "/" in name and name.partition("/")[0] in ("gymnasium", *named.SUITES)


def names_a_factory(name: str) -> bool:
    """Whether an env's name is `my.module:factory`."""
    return ":" in name and not (name.startswith("gymnasium/") or is_url(name) or is_fmu(name))


def make(name: str, /, **settings: Any) -> Env:
    """Build an env.

    Args:
        name: a gymnax id such as `CartPole-v1`, `brax/<name>`, `cluster/<name>`, `mixer`,
            `my.module:factory`, which is imported and called, `<suite>/<id>` for `gymnasium`,
            `playground`, `jumanji`, `craftax`, `pgx`, `navix` or `jaxmarl`, the path of an FMU, or
            a remote simulator's URL. Several URLs joined by commas are replicas.
        **settings: the env's own, such as `gravity=5`. Floats may be traced.

    Returns:
        The env.

    Examples:
        >>> jaxrl.make("CartPole-v1", gravity=5).action_space
        Discrete(n=2)
    """
    if name in _OURS:
        return _OURS[name](**settings)
    if is_url(name):
        return from_urls(name, **settings)
    if is_fmu(name):
        return from_fmu(name, **settings)
    if name.startswith("gymnasium/"):
        return from_gymnasium(name.removeprefix("gymnasium/"), **settings)
    if is_of_an_extra(name):
        return named.make(name, **settings)
    if ":" in name:
        return _from_factory(name, settings)
    if name.startswith("brax/") and name.removeprefix("brax/") in brax.names():
        return brax.make(name.removeprefix("brax/"), **settings)
    if name in gymnax.names():
        return gymnax.make(name, **settings)
    raise unknown_name("env", name, [*env_names(), *(f"{suite}/<id>" for suite in named.SUITES)])


def describe(env: Env) -> tuple[str, dict[str, Any]] | None:
    """The name and settings from which `make` rebuilds an env; None for a user's own."""
    settings = dict(vars(env))
    if isinstance(env, gymnax.GymnaxEnv) and env.options is not None:
        return env.id, settings | dict(env.options)
    if type(env) is brax.BraxEnv:
        name, options = settings.pop("name"), settings.pop("options")
        return f"brax/{name}", stored_settings(settings) | dict(options)
    if isinstance(env, SuiteEnv) and (source := settings.pop("source")).name:
        return source.name, stored_settings(settings) | dict(source.options)
    builders = {cluster.TraceReplay: cluster.trace_replay, Placement: pod_placement}
    for name, build in _OURS.items():
        if builders.get(type(env), type(env)) is build and settings.get("trace") != IN_MEMORY:
            return name, {key: settings[key] for key in inspect.signature(build).parameters}
    return None


def factory_defaults(path: str) -> dict[str, Any]:
    """Those defaults of `my.module:factory` that come back from a config unchanged."""
    factory = import_object(path)
    is_env = isinstance(factory, type) and issubclass(factory, Env)
    # A config gives lists, which an Env turns into tuples where its annotation says so.
    fields = field_annotations(factory) if is_env else {}
    tuples = {name for name, kind in fields.items() if (get_origin(kind) or kind) is tuple}

    def is_plain(name: str, value: Any) -> bool:
        items = value if name in tuples and type(value) is tuple else [value]
        kinds = (bool, int, float, str, type(None))
        return all(type(x) in kinds and str(x) != "nan" and x != "None" for x in items)

    return {
        name: parameter.default
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind != parameter.POSITIONAL_ONLY and is_plain(name, parameter.default)
    }


def _from_factory(path: str, settings: dict[str, Any]) -> Env:
    if (stored := stand_in()) and stored.made_from == path:
        return stored
    factory = import_object(path)
    if not callable(factory):
        raise UsageError(
            f"{path!r} is {factory!r}; name an Env class or a function that gives one."
        )
    signature = inspect.signature(factory)
    takes_any = any(x.kind == x.VAR_KEYWORD for x in signature.parameters.values())
    # What a function does not take may be a setting of the env that it gives.
    later = _SIMULATOR_OPTIONS if takes_any or inspect.isclass(factory) else settings
    own = {k: x for k, x in settings.items() if k in signature.parameters or k not in later}
    coerce_arguments(path, signature, {}, (), own)
    env, rest = factory(**own), {k: x for k, x in settings.items() if k not in own}
    if isinstance(env, Env) and takes_any:
        return factory(**settings) if rest else env
    known = env.current_settings() if isinstance(env, Env) else _SIMULATOR_OPTIONS
    for name in rest.keys() - set(known):
        raise unknown_name(f"{path} setting", name, dict.fromkeys([*signature.parameters, *known]))
    if isinstance(env, Env):
        return env.replace(**rest) if rest else env
    if not all(hasattr(env, name) for name in ("unwrapped", "observation_space", "close")):
        raise UsageError(
            f"{path!r} gave a {type(env).__name__}, not a jaxrl.Env or a gymnasium.Env. Adapt an "
            "env of another suite with jaxrl.from_gymnax, from_brax or their like in jaxrl.envs."
        )
    env.close()
    return from_gymnasium(functools.partial(factory, **own), **rest).replace(made_from=path)
