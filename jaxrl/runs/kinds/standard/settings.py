"""A standard run's config: the defaults, then a preset, a file and overrides."""

from jaxrl.core import Env
from jaxrl.core.env import unwrapped
from jaxrl.envs.registry import factory_defaults, file_settings, names_a_factory
from jaxrl.envs.simulators.building import is_fmu, reads_mask_method
from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs.config.naming import env_defaults, make_env
from jaxrl.runs.config.options import OPTIONS, SWEEP_OPTIONS, is_sweep
from jaxrl.runs.config.preset_files import asked_preset, preset_for
from jaxrl.runs.config.recipe import OF_THE_RUN, recipe_of
from jaxrl.runs.config.resolved import RunConfig, env_by_name, merge
from jaxrl.runs.config.settings import (
    OBJECT_SETTINGS,
    Config,
    flatten,
    joined,
    section,
    whole_paths,
)
from jaxrl.runs.kinds.standard import stored_data
from jaxrl.runs.kinds.standard.build import replaced_shorthands
from jaxrl.runs.storage.benchmarks import is_benchmark


def resolve(layers: list[Config]) -> RunConfig:
    """Merge layers over the preset and the defaults. Later layers win."""
    asked = joined(layers)
    for name, example in (("learner", "ppo"), ("env", "CartPole-v1")):
        if asked.get(name) is None:
            raise UsageError(f"No {name} was given. Name one, such as {example}.")
    if is_benchmark(asked):
        raise UsageError("Several learners or envs make a benchmark: run it with `jaxrl sweep`.")
    learner, recipe = asked["learner"], recipe_of(asked["learner"])
    nested = (
        "env.",
        "limit.",
        "transform.",
        *(f"{x}." for x in OBJECT_SETTINGS if recipe.takes(x)),
    )
    for name in asked:
        setting = name.removeprefix("sweep.")
        is_of_a_part = recipe.takes(setting) or setting.startswith(nested)
        if not is_of_a_part and setting not in OF_THE_RUN:
            usual = [name for name in OF_THE_RUN if name not in ("place", "data_checksum")]
            known = [*usual, *recipe.parameters, *env_defaults(asked["env"])]
            raise unknown_name(f"{recipe.name} setting", setting, known)
        if setting != name and not is_of_a_part:
            raise UsageError(
                f"{setting} cannot be swept; only the learner's and env's settings can."
            )

    config = {"learner": learner, "env": asked["env"]} | recipe.defaults | OPTIONS

    def replaced(layer: Config) -> set[str]:
        swept = {f"sweep.{name}" for name in layer} | set(section(layer, "sweep"))
        return replaced_shorthands(recipe, layer) | swept

    config = merge(
        config, [preset_for(learner, asked["env"], asked_preset(asked)), *layers], replaced
    )
    config |= whole_paths(config, ("objective.teacher", "objective.expert"))
    config |= whole_paths(config, ["env"] if is_fmu(config["env"]) else [])
    return RunConfig(config | SWEEP_OPTIONS | config if is_sweep(config) else config, asked)


def with_env_defaults(config: RunConfig, env: Env) -> RunConfig:
    """The config with the settings of a named env spelled out, and its files pinned."""
    config = config | stored_data.pinned(config)
    name = config["env"]
    if not isinstance(name, str):
        return config
    if names_a_factory(name):
        usual = flatten({"env": factory_defaults(name) | {"name": name}})
    else:
        usual = env_by_name(unwrapped(env))
    unswept = {k: v for k, v in usual.items() if f"sweep.{k}" not in config}
    # A file is stored by its whole path, so that the run loads from any folder, and its
    # checksum as it is now, so that a resumed run notices a change.
    files = {k: v for k, v in unswept.items() if k.removeprefix("env.") in file_settings(name)}
    return RunConfig({"learner": config["learner"], **unswept, **config, **files}, config.asked)


def with_masks_as_trained(
    config: RunConfig, env: Env, stored: Config | None
) -> tuple[RunConfig, Env]:
    """Release 0.1.0 did not read `action_masks()`, so its runs' networks have no input for them."""
    if not (isinstance(config["env"], str) and reads_mask_method(env)):
        return config, env
    config |= {"env.action_masks": stored is None or stored.get("env.action_masks", False)}
    return config, env if config["env.action_masks"] else make_env(config)
