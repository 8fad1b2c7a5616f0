"""From the arguments of `run` or `sweep` to the layers of a request, and the folder to train in."""

import os
from pathlib import Path
from typing import Any

from jaxrl.envs.importing import import_object
from jaxrl.envs.registry import env_names
from jaxrl.envs.simulators.building import is_url
from jaxrl.errors import UsageError
from jaxrl.runs.config.fingerprint import is_placeholder
from jaxrl.runs.config.naming import LEARNERS, env_defaults, names_code
from jaxrl.runs.config.recipe import by_name, takes_an_env
from jaxrl.runs.config.resolved import override
from jaxrl.runs.config.settings import Config, flatten, section
from jaxrl.runs.config.syntax import read_config
from jaxrl.runs.kinds.registry import LEARNER_NAMES, OBJECT_SETTING
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.stage_folders import whole_run

PathLike = str | os.PathLike[str]
_EXAMPLES = Path(__file__).parent / "config" / "examples"


def gather(source: Any, env: Any, overrides: Config) -> list[Config]:
    """The layers of a request: a learner, a design or a YAML file, then the env and overrides."""
    source, env = _listed(source), _listed(env)
    overrides = overrides if env is None else {"env": env} | overrides
    if isinstance(source, list):
        learners = [by_name(learner) if callable(learner) else learner for learner in source]
        return override({"learner": learners}, overrides)
    is_named = isinstance(source, str) and names_code(source)
    if hasattr(source, "env_for") or (is_named and _names_a_design(source, overrides)):
        return override({OBJECT_SETTING: source}, overrides)
    if is_named or callable(source):
        return override({"learner": by_name(source) if callable(source) else source}, overrides)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            'learner must be a name, as in jaxrl.run("ppo", env, learning_rate=1e-3), a function '
            "from an env to a learner, or a config. A learner that is built already trains with "
            "learner.train(key)."
        )
    path = Path(source)
    if not path.exists() and (_EXAMPLES / path.name).is_file() and path.name == str(source):
        path = _EXAMPLES / path
    if source in LEARNER_NAMES or not (path.suffix or path.exists()):
        return override({"learner": source}, overrides)
    stored = read_config(path / "config.yaml" if path.is_dir() else path)
    for name, known in (("learner", lambda: LEARNERS), ("env", env_names)):
        if isinstance(stored.get(name), str) and ":" not in stored[name]:
            spelled = {option.lower(): option for option in known()}
            stored[name] = spelled.get(stored[name].lower(), stored[name])
    return override(_with_env_spelling(stored), overrides)


def _listed(given: Any) -> Any:
    """A benchmark's learners or envs as a list; any other argument as it is."""
    if isinstance(given, str) and "," in given and not (is_url(given) or Path(given).exists()):
        return [name.strip() for name in given.split(",")]
    if isinstance(given, list | tuple) and given and all(map(is_url, given)):
        return ",".join(given)  # replicas of one env
    return list(given) if isinstance(given, tuple) else given


def _names_a_design(source: str, overrides: Config) -> bool:
    """A design's factory needs no argument but those that `design.…` gives it."""
    has_settings = section(flatten(overrides), OBJECT_SETTING)
    return bool(has_settings) or is_placeholder(source) or not takes_an_env(import_object(source))


def _with_env_spelling(config: Config) -> Config:
    """A built-in env's settings in the letter case that it uses."""
    env = config.get("env")
    if all(name.islower() for name in config) or not isinstance(env, str) or env not in env_names():
        return config
    prefixes = {name.partition("env.")[0] for name in config}  # such as "sweep." or a stage's
    known = [prefix + name for name in env_defaults(env) for prefix in prefixes]
    spelled = {name.lower(): name for name in known}
    return {k if k in known else spelled.get(k.lower(), k): v for k, v in config.items()}


def home(source: Any, out: PathLike | None) -> PathLike | None:
    """Where a request trains: in `out`, or else in the run's folder that it names."""
    if out is not None or not isinstance(source, str | os.PathLike) or source in LEARNER_NAMES:
        return out
    path = Path(source)
    if (whole := whole_run(path)) != path:
        raise UsageError(f"{path} is a part of {whole}. Name that folder to continue it.")
    is_run = folder.is_run(path) and "format" in folder.require_run(path)
    return path if is_run else None
