"""What `jaxrl list` shows."""

from jaxrl.envs.registry import env_names
from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs.config.naming import LEARNERS, OBJECTIVES
from jaxrl.runs.config.preset_files import preset_for
from jaxrl.runs.config.settings import Config
from jaxrl.runs.kinds.registry import all_kinds


def catalogue(suite: str | None = None) -> dict[str, list[str]]:
    """The names that a config may use, or only the envs that begin with `suite`, such as `pgx/`."""
    if suite is not None:
        built_in = [name for name in env_names() if name.startswith(suite)]
        return {"envs": built_in or env_names(suite.removesuffix("/"))}
    names: dict[str, list[str]] = {}
    for kind in all_kinds():
        names |= {what: names.get(what, []) + own for what, own in kind.catalogue().items()}
    return names


def defaults(name: str, env: str | None = None) -> Config:
    """The settings of a learner, an objective or an env, as a run on `env` starts from them."""
    if env is not None:
        if not (preset := preset_for(name, env)):
            raise UsageError(
                f"{name} has no preset for {env}. `jaxrl list {name}` has its defaults."
            )
        return defaults(name) | preset
    for kind in all_kinds():
        if (found := kind.defaults(name)) is not None:
            return found
    raise unknown_name("learner, objective or env", name, [*LEARNERS, *OBJECTIVES, *env_names()])
