"""What is public, and the snapshot that holds it for good. Running this adds what is new."""

import dataclasses
import functools
import importlib
import inspect
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from jaxrl.cli.app import app
from jaxrl.envs import registry
from jaxrl.runs import resolve

SNAPSHOT = Path(__file__).parents[1] / "tests" / "promises" / "api.json"
# An entry's words are its parameters, members or flags. `name=` is optional, and those before `*`
# may be given by position.
Snapshot = dict[str, str]

# The methods and properties that users call or override. The others serve jaxrl's own modules.
_MEMBERS = {
    "Agent": "init step replay adapt",
    "Assessment": "summary",
    "Batch": "of discount done counted keeping map columns",
    "Box": "is_bounded",
    "Callback": "start log finish close",
    "Categorical": "log_probs probs",
    "Dataset": "steps episodes truncated lengths returns sample",
    "DeepRM": "reset_to render schedule",
    "Design": "env_for policy",
    "Distribution": "sample mode log_prob entropy to_action",
    "Env": "reset step replace",
    "Goal": "initial_memory can_succeed judge",
    "Learner": "init collect update step train policy across close iterations steps_per_iteration",
    "Member": "seed label",
    "Method": "check env learner measure remember network size",
    "Objective": "init prepare loss",
    "Policy": "initial_carry act step",
    "Reply": "whole",
    "Schedule": "wait slowdown figures",
    "Scores": "summary",
    "Selector": "init select feedback",
    "Space": "zeros sample contains",
    "Sweep": "policy",
    "Term": "replace",
    "TextEnv": "reset step tools step_group",
    "Trace": "of",
    "Trajectory": "done",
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


def members(value: Any) -> dict[str, Any]:
    names = _MEMBERS.get(value.__name__, "").split() if inspect.isclass(value) else []
    return {name: getattr(value, name) for name in names}


def parameters(value: Any) -> list[inspect.Parameter] | None:
    """None for a constant, a property, or a class whose constructor is not jaxrl's own."""
    if inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith("jaxrl")]
        if not any({"__init__", "__new__"} & vars(base).keys() for base in own):
            return None
    elif not (inspect.isroutine(value) or isinstance(value, functools.partial)):
        return None
    return [x for x in inspect.signature(value).parameters.values() if x.name != "self"]


def _words(value: Any) -> Iterator[str]:
    positional = True
    for each in parameters(value) or ():
        if positional and each.kind >= each.VAR_POSITIONAL:
            positional = False
            yield "*"
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        yield f"{stars}any=" if stars else each.name + "=" * (each.default is not each.empty)


def current() -> Snapshot:
    found = {}
    for package, names in packages().items():
        for name, value in names.items():
            found[f"{package}.{name}"] = _words(value)
            found |= {f"{package}.{name}.{k}": _words(x) for k, x in members(value).items()}
    root: Any = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        words = [x.opts[0] + "=" * (not x.required) for x in command.params]
        flags = [word for word in words if word.startswith("-")]
        found[f"jaxrl {name}".strip()] = [*(x for x in words if x not in flags), "*", *flags]
    catalogue = resolve.catalogue()
    found |= {f"names of {kind}": _optional(names) for kind, names in catalogue.items()}
    own_envs = [name for name in [*registry.CLUSTERS, "mixer"] if name != "cluster/trace"]
    for name in (*catalogue["learners"], *own_envs):
        found[f"settings of {name}"] = _optional(resolve.defaults(name))
    found["settings of a sweep"] = _optional(resolve.SWEEP_OPTIONS)
    return {name: " ".join(words) for name, words in sorted(found.items())}


def _optional(names: Any) -> list[str]:
    return ["*", *(f"{name.replace(' ', ':')}=" for name in sorted(names))]


@dataclasses.dataclass
class _Call:
    by_position: list[str]
    names: set[str]
    required: set[str]

    @staticmethod
    def of(entry: str) -> "_Call":
        words = entry.split()
        first = words[: words.index("*")] if "*" in words else words
        names = {word.rstrip("=") for word in words} - {"*"}
        return _Call([word.rstrip("=") for word in first], names, names & set(words))


def breaks(promised: Snapshot, offered: Snapshot) -> list[str]:
    """The ways in which a program written against `promised` would fail."""
    found = [f"{name} is gone" for name in promised if name not in offered]
    for name in sorted(promised.keys() & offered.keys()):
        old, new = _Call.of(promised[name]), _Call.of(offered[name])
        found += [f"{name} has lost {word}" for word in sorted(old.names - new.names)]
        found += [f"{name} now requires {word}" for word in sorted(new.required - old.required)]
        if new.by_position[: len(old.by_position)] != old.by_position:
            found.append(f"{name} takes its arguments in another order")
    return found


if __name__ == "__main__":
    offered = current()
    if broken := breaks(json.loads(SNAPSHOT.read_text()), offered):
        sys.exit("\n".join(broken))
    SNAPSHOT.write_text(json.dumps(offered, indent=1) + "\n")
