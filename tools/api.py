"""What is public, and the snapshot that holds it for good. Running this adds what is new."""

import dataclasses
import functools
import importlib
import inspect
import json
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from jaxrl.cli.app import app
from jaxrl.cli.training import Tracker
from jaxrl.envs import cluster, registry
from jaxrl.runs.analysis import plotting
from jaxrl.runs.catalogue import catalogue, defaults
from jaxrl.runs.config.options import SWEEP_OPTIONS
from jaxrl.runs.exporting.graphs import FORMATS
from jaxrl.runs.kinds.continual.kind import METHODS, SEQUENCES
from jaxrl.runs.kinds.language.build import CHOICES

SNAPSHOT = Path(__file__).parents[1] / "tests" / "promises" / "api.json"
# An entry's words are its parameters, members or flags. `name=` is optional, and those before `*`
# may be given by position; those before `/` must be.
Snapshot = dict[str, str]

# The methods and properties that users call or override. The others serve jaxrl's own modules.
_MEMBERS = {
    "Agent": "init step replay adapt adapts_in_training",
    "Assessment": "summary",
    "Batch": "of discount done counted keeping map columns",
    "Box": "is_bounded",
    "Callback": "start log finish close",
    "Categorical": "log_probs probs",
    "Dataset": "steps episodes truncated lengths returns sample",
    "Cells": "render",
    "DeepRM": "reset_to render schedule",
    "Design": "env_for policy",
    "Distribution": "sample mode log_prob entropy to_action",
    "Env": "reset step replace default_agent",
    "Goal": "initial_memory can_succeed judge",
    "Learner": "init collect update step train policy with_network with_parts across close "
    "iterations steps_per_iteration",
    "Member": "seed label",
    "Method": "check env learner measure remember network size",
    "Metric": "render",
    "Mixer": "equilibrium react references state_from",
    "MultiAgentEnv": "reset_agents step_agents",
    "Objective": "init prepare loss",
    "Place": "task policy",
    "Policy": "initial_carry act step",
    "Reply": "whole",
    "Schedule": "wait slowdown figures",
    "Scores": "summary",
    "Selector": "init select feedback",
    "SingleSlot": "render",
    "Space": "zeros sample contains",
    "Sweep": "policy",
    "Term": "replace",
    "TextEnv": "reset step tools step_group",
    "Trace": "of",
    "Trajectory": "done",
}
# jaxrl makes these, so their constructors may change. Users read these fields.
FIELDS = {
    "Dataset": "obs action reward terminated observation_space action_space",
    "LearnerState": "clock key networks objective episodes memory",
    "Member": "index config env folder settings",
    "Place": "tasks phase networks latest critic kept",
    "Skill": "name children",
    "TraceReplay": "processors protocol backfill",
}


@functools.cache
def packages(name: str = "jaxrl") -> dict[str, dict[str, Any]]:
    """Each public package's functions, classes and constants, by name."""
    module = importlib.import_module(name)
    listed = {each: getattr(module, each) for each in module.__all__}
    found = {name: {k: v for k, v in listed.items() if not inspect.ismodule(v)}}
    for inner in filter(inspect.ismodule, listed.values()):
        found |= packages(inner.__name__)
    return found


def is_public_name(name: str) -> bool:
    return any(name in names for names in packages().values())


def members(value: Any) -> dict[str, Any]:
    names = _MEMBERS.get(value.__name__, "").split() if inspect.isclass(value) else []
    return {name: getattr(value, name) for name in names}


def fields(value: Any) -> list[str]:
    """Those that are promised, if the constructor is not."""
    listed = FIELDS.get(value.__name__, "").split() if inspect.isclass(value) else []
    return [name for name in listed if name in inspect.signature(value).parameters]


def parameters(value: Any) -> list[inspect.Parameter] | None:
    """None for a constant, a property, or a class whose constructor is not promised."""
    if inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith("jaxrl")]
        if value.__name__ in FIELDS or not any(
            {"__init__", "__new__"} & vars(base).keys() for base in own
        ):
            return None
    elif not (inspect.isroutine(value) or isinstance(value, functools.partial)):
        return None
    return [x for x in inspect.signature(value).parameters.values() if x.name != "self"]


def _words(value: Any) -> Iterator[str]:
    if inspect.isclass(value) and value.__name__ in FIELDS:
        yield from _optional(fields(value))
    positional, by_name = True, True
    for each in parameters(value) or ():
        if not by_name and each.kind > each.POSITIONAL_ONLY:
            yield "/"
        by_name = each.kind > each.POSITIONAL_ONLY
        if positional and each.kind >= each.VAR_POSITIONAL:
            positional = False
            yield "*"
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        yield f"{stars}any=" if stars else each.name + "=" * (each.default is not each.empty)
    if not by_name:
        yield "/"


def _choices() -> dict[str, Any]:
    """The built-in values of settings and flags, besides those of the catalogue."""
    envs = [registry.make(name) for name in registry.CLUSTERS if name != "cluster/trace"]
    envs.append(cluster.trace_replay(cluster.synthetic_trace(1024)))
    return {f"language/{name}s": known for name, known in CHOICES.items()} | {
        "heuristics": {
            f"{type(x).__name__} {name}" for x in envs for name in cluster.heuristics(x)
        },
        "methods": METHODS,
        "sequences": SEQUENCES,
        "formats": FORMATS,
        "plots": typing.get_args(plotting.Kind),
        "logs": Tracker.__members__,
    }


def current() -> Snapshot:
    found = {}
    for package, names in packages().items():
        for name, value in names.items():
            found[f"{package}.{name}"] = _words(value)
            found |= {f"{package}.{name}.{k}": _words(x) for k, x in members(value).items()}
    root: Any = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        words = [x.opts[0] + "=" * (not x.required) for x in command.params if not _is_hidden(x)]
        flags = [word for word in words if word.startswith("-")]
        found[f"jaxrl {name}".strip()] = [*(x for x in words if x not in flags), "*", *flags]
    listed = catalogue()
    found |= {f"names of {kind}": _optional(names) for kind, names in (listed | _choices()).items()}
    own_envs = [name for name in [*registry.CLUSTERS, "mixer"] if name != "cluster/trace"]
    for name in (*listed["learners"], *own_envs):
        found[f"settings of {name}"] = _optional(defaults(name))
    found["settings of brax"] = _optional(defaults("brax/inverted_pendulum"))
    found["settings of a sweep"] = _optional(SWEEP_OPTIONS)
    return {name: " ".join(words) for name, words in sorted(found.items())}


def _is_hidden(parameter: Any) -> bool:
    return getattr(parameter, "hidden", False)


def _optional(names: Any) -> list[str]:
    return ["*", *(f"{name.replace(' ', ':')}=" for name in sorted(names))]


@dataclasses.dataclass
class _Call:
    by_position: list[str]
    names: set[str]
    required: set[str]
    unnamed: set[str]

    @staticmethod
    def of(entry: str) -> "_Call":
        unnamed = {word.rstrip("=") for word in entry.rpartition(" /")[0].split()}
        words = [word for word in entry.split() if word != "/"]
        first = words[: words.index("*")] if "*" in words else words
        names = {word.rstrip("=") for word in words} - {"*"}
        return _Call([word.rstrip("=") for word in first], names, names & set(words), unnamed)


def breaks(promised: Snapshot, offered: Snapshot) -> list[str]:
    """The ways in which a program written against `promised` would fail."""
    found = [f"{name} is gone" for name in promised if name not in offered]
    for name in sorted(promised.keys() & offered.keys()):
        old, new = _Call.of(promised[name]), _Call.of(offered[name])
        found += [f"{name} has lost {word}" for word in sorted(old.names - new.names)]
        found += [f"{name} now requires {word}" for word in sorted(new.required - old.required)]
        found += [f"{name} no longer takes {x} by name" for x in sorted(new.unnamed - old.unnamed)]
        if new.by_position[: len(old.by_position)] != old.by_position:
            found.append(f"{name} takes its arguments in another order")
    return found


if __name__ == "__main__":
    offered = current()
    if broken := breaks(json.loads(SNAPSHOT.read_text()), offered):
        sys.exit("\n".join(broken))
    SNAPSHOT.write_text(json.dumps(offered, indent=1) + "\n")
