"""The settings that ship for a learner and an env: tuned on a CPU, or sized for an accelerator."""

import functools
from pathlib import Path
from typing import Any, Literal

import jax

from jaxrl.core.settings import coerce
from jaxrl.errors import UsageError, logger
from jaxrl.runs.config.fingerprint import name_of
from jaxrl.runs.config.naming import LEARNERS
from jaxrl.runs.config.resolved import RunConfig
from jaxrl.runs.config.settings import Config
from jaxrl.runs.config.syntax import read_yaml

Preset = bool | Literal["accelerator"]
_FOLDER = Path(__file__).parent / "presets"


def asked_preset(asked: Config) -> Preset:
    """A stored config is complete, so by default a later release's presets do not reach it."""
    preset = asked.get("preset", "format" not in asked)
    if preset == "accelerator":
        return preset
    try:
        return coerce("preset", preset, bool)
    except UsageError as error:
        raise UsageError(f"preset={preset!r} must be true, false or accelerator.") from error


@functools.cache
def _by_env(learner: str, preset: Preset) -> dict[str, Config]:
    path = (_FOLDER / preset if isinstance(preset, str) else _FOLDER) / f"{learner}.yaml"
    return read_yaml(path) if preset and path.exists() else {}


def preset_names(preset: Preset) -> list[str]:
    return [f"{learner} {env}" for learner in LEARNERS for env in _by_env(learner, preset)]


def preset_for(learner: Any, env: Any, preset: Preset = True) -> Config:
    """Gymnasium's classic tasks share those of gymnax's copies."""
    known = _by_env(learner, preset) if learner in list(LEARNERS) else {}
    name = env.removeprefix("gymnasium/") if isinstance(env, str) else type(env).__name__
    if isinstance(env, str) and (env in known or name in known):
        return known.get(env) or known[name]
    if preset == "accelerator":
        offers = {each: ", ".join(_by_env(each, preset)) for each in LEARNERS}
        listed = "".join(f"\n  {each}: {envs}" for each, envs in offers.items() if envs)
        raise UsageError(
            f"{name_of(learner)} has no accelerator preset for {name}. Set num_envs yourself, or "
            f"num_envs=auto. These have one:{listed}"
        )
    return {}


def mention_accelerator_preset(config: RunConfig) -> None:
    """Say that one exists, if this is an accelerator and the request has not chosen."""
    has_chosen = {"preset", "format"} & config.asked.keys()
    name = f"{config['learner']} {config['env']}" if isinstance(config["env"], str) else None
    if not has_chosen and name in preset_names("accelerator") and jax.default_backend() != "cpu":
        _mention_once(name)


@functools.cache
def _mention_once(name: str) -> None:
    logger.warning(
        "%s starts from sizes that suit a CPU. Add preset=accelerator for larger ones, or "
        "preset=true to keep these.",
        name,
    )
