"""The settings of a run that trains a language model, which is one that names a `model`."""

import inspect
import math
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal

from jaxrl import language
from jaxrl.core.settings import Count, Range, Whole, coerce
from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs.config.options import OPTIONS
from jaxrl.runs.config.resolved import RunConfig, merge
from jaxrl.runs.config.settings import Config, joined, section, with_whole_paths, without_replaced

LEARNERS = ("grpo", "ppo", "sft", "dpo")
Mode = Literal["train", "collect", "learn", "evaluate"]
_Explorers = Annotated[int, Range(0, 256)]

# What describes a set of tasks: at the top level, or under `sets.<name>` for one of several.
SET_PARTS = ("tasks", "eval_tasks", "reward", "env", "agent", "selector")
_NESTED = (*SET_PARTS, "sets", "model", "objective", "optimizer", "buffer", "expert")
_OWN = {"mode": "train", "eval_samples": 1, "samples_logged": 4, "model.dtype": "bfloat16"}
_FOR_PLAYING = ("buffer", "expert", "reward", "env", "agent", "explorers")
_UNUSED_OPTIONS = ("eval_steps", "log_every")


def recipe(learner: Any) -> Callable[..., Any]:
    if learner not in LEARNERS:
        raise unknown_name("learner for a language model", learner, LEARNERS)
    return getattr(language, learner)


def parameters(learner: Any) -> dict[str, Any]:
    """A learner's settings and their defaults. Objects, which a config gives by name, are None."""
    own = list(inspect.signature(recipe(learner)).parameters.values())[2:]
    return {each.name: None if each.name in _NESTED else each.default for each in own}


def defaults(learner: Any) -> Config:
    options = {name: x for name, x in OPTIONS.items() if name not in _UNUSED_OPTIONS}
    return parameters(learner) | _OWN | options


def _as_stored(name: str) -> str:
    """A set's name as it comes back from `config.yaml`."""
    parts = name.split(".")
    if parts[0] != "sets":
        return name
    return ".".join([part.lower().replace("-", "_") for part in parts[:2]] + parts[2:])


def resolve(layers: list[Config]) -> RunConfig:
    """Merge layers over the defaults. Later layers win."""
    layers = [{_as_stored(name): value for name, value in layer.items()} for layer in layers]
    asked = joined(layers)
    if "model" not in asked:
        raise UsageError("Name the language model to train, as in model=Qwen/Qwen3-0.6B.")
    config = {name: asked.get(name) for name in ("learner", "model")}
    config |= defaults(config["learner"])
    known = [*config, *_UNUSED_OPTIONS, *_NESTED, "experience", "explorers", "replies"]
    known += ["format", "checksum"]
    for name, value in asked.items():
        if name not in known and not name.startswith(tuple(f"{part}." for part in _NESTED)):
            raise unknown_name(f"{config['learner']} setting", name, known)
        if name.partition(".")[0] in _FOR_PLAYING and "pairs" in config:
            raise UsageError(f"{name} is for grpo and ppo: {config['learner']} reads its replies.")
        if name in _UNUSED_OPTIONS and value is not None:
            raise UsageError(
                f"{name} does not apply to a language model, which logs each iteration."
            )
    long_forms = vars(recipe(config["learner"]))["long_forms"]

    def replaced(layer: Config) -> set[str]:
        shorthands = {x for long, short in long_forms.items() if layer.get(long) for x in short}
        return shorthands | ({"steps"} if layer.get("iterations") else set())

    config = merge(config, layers, replaced)
    if (iterations := config.pop("iterations", None)) is not None:
        if config.get("steps") is not None:
            raise UsageError("Give either steps or iterations.")
        sizes = {"iterations": iterations} | {x: config[x] for x in ("num_envs", "rollout_length")}
        config["steps"] = math.prod(coerce(name, size, Count) for name, size in sizes.items())
    for name, kind in (("mode", Mode), ("eval_samples", Count), ("samples_logged", Whole)):
        config[name] = coerce(name, config[name], kind)
    config = with_whole_paths(config) | _buffering(config)
    config["model"] = os.fspath(coerce("model", config["model"], str | os.PathLike))
    return RunConfig(config, asked)


def _buffering(config: Config) -> Config:
    changes: Config = {}
    if config.get("explorers") is not None:
        changes = {
            "explorers": coerce("explorers", config["explorers"], _Explorers),
            "buffer": "sql",
        }
        if config.get("buffer") not in (None, "sql"):
            raise UsageError("Explorers fill a SQL buffer: drop buffer, or set buffer=sql.")
    if (url := config.get("buffer.url")) is not None and "://" not in str(url):
        changes["buffer.url"] = os.path.abspath(os.path.expanduser(str(url)))
    return changes


def set_names(config: Config) -> list[str]:
    return list(dict.fromkeys(name.partition(".")[0] for name in section(config, "sets")))


def task_sets(config: Config) -> list[Config]:
    """The settings of each set, with those at the top level as its defaults."""
    shared = {k: v for k, v in config.items() if k.partition(".")[0] in SET_PARTS}
    names = set_names(config)
    sets = [section(config, f"sets.{name}") for name in names]
    for name, own in zip(names, sets, strict=True):
        for part in (setting.partition(".")[0] for setting in own or [name]):
            if part not in SET_PARTS:
                raise unknown_name(f"setting of the set {name}", part, SET_PARTS)
    sets = [without_replaced(shared, own) | own for own in sets] or [shared]
    for own in sets:  # a teacher needs no reward
        is_unrewarded = own.get("tasks") and not own.keys() & {"reward", "env", "agent"}
        if is_unrewarded and config.get("objective.teacher"):
            own["reward"] = lambda reply: {}
    return sets
