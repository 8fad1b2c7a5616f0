"""From the names in a language run's config to its tasks, its model and its learner."""

import dataclasses
import functools
import inspect
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax.sharding import Mesh

from jaxrl import language
from jaxrl.core.errors import UsageError, unknown_name
from jaxrl.core.evaluation import Evaluation
from jaxrl.core.policy import Policy
from jaxrl.core.settings import Count, checked, coerce, coerce_arguments
from jaxrl.envs.registry import import_object
from jaxrl.language import buffers, evaluation, rewards, selectors, weights
from jaxrl.language.conversations import Limits
from jaxrl.language.learner import LanguageLearner
from jaxrl.language.model import LanguageModel, configured, model_of
from jaxrl.language.next_token import Sampling
from jaxrl.language.sampling import stop_tokens
from jaxrl.language.sources import Examples, Rollouts, Source, TaskSet
from jaxrl.objectives import chain, rescore
from jaxrl.runs import build, language_settings
from jaxrl.runs.config import Config, section
from jaxrl.runs.fingerprint import is_placeholder
from jaxrl.runs.program import episodes_key

_GENERATED_TASKS = 1_000


@checked()
def _judge(
    model: str, rubric: str | None = None, together: bool = False, reply_length: Count = 256
) -> Any:
    opened = weights.open_model(model)
    loaded = functools.cache(lambda: weights.with_weights(opened))
    given = {} if rubric is None else {"rubric": rubric}
    return rewards.judge(
        lambda x: language.generate(loaded(), x, reply_length=reply_length),
        together=together,
        **given,
    )


def _functions(module: Any) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in module.__all__ if name.islower()}


CHOICES: dict[str, Mapping[str, Callable[..., Any]]] = {
    "reward": _functions(rewards) | {"judge": _judge},
    "selector": _functions(selectors),
    "env": {"frozen_lake": language.FrozenLake, "sudoku": language.Sudoku},
    "buffer": {"queue": buffers.queue, "priority": buffers.priority},
}


def _chosen(setting: str, value: Any, arguments: Config) -> Any:
    """A built-in one by name, a user's own by `my.module:name`, or an object as it is."""
    if not isinstance(value, str):
        if arguments:
            raise UsageError(
                f"{setting}.{next(iter(arguments))} needs {setting} to be given by name."
            )
        return value
    if value in CHOICES[setting]:
        factory = CHOICES[setting][value]
        coerce_arguments(value, inspect.signature(factory), {}, (), arguments)
        return factory(**arguments)
    if not build.names_code(value):
        raise unknown_name(setting, value, [*CHOICES[setting], "my.module:name"])
    if setting == "reward" and not is_placeholder(value):  # the function itself, and no factory
        found = import_object(value)
        return functools.partial(found, **arguments) if arguments else found
    return build.named(setting, value, arguments)


def _rewards(own: Config) -> list[Any] | None:
    """Of several, each takes the settings under its own name: `reward.overlong.zone`."""
    if isinstance(own.get("reward"), list | tuple):
        names = [name for name in own["reward"] if isinstance(name, str)]
        for setting in section(own, "reward"):
            if setting.rpartition(".")[0] not in names:
                raise UsageError(
                    f"reward.{setting} must name its reward, as in reward.overlong.zone."
                )
        return [_chosen("reward", x, section(own, f"reward.{x}")) for x in own["reward"]]
    reward = _chosen("reward", own.get("reward"), section(own, "reward"))
    return None if reward is None else [reward]


def _task_set(own: Config, file_setting: str = "tasks", settings_of: str = "tasks") -> TaskSet:
    settings, path = section(own, settings_of) | section(own, file_setting), own.get(file_setting)
    count = coerce("tasks.count", settings.pop("count", _GENERATED_TASKS), Count)
    reading = set(inspect.signature(language.read_tasks).parameters) - {"source"}
    playing = ("prefix", "max_prompt_tokens", "overlong", "all_turns")
    for name in settings.keys() - reading - set(playing):
        raise unknown_name(f"{settings_of} setting", name, [*reading, *playing, "count"])
    env = _chosen("env", own.get("env"), section(own, "env"))
    columns = {name: value for name, value in settings.items() if name in reading}
    if columns and path is None and env is not None:
        raise UsageError(
            f"tasks.{min(columns)} is for a file of tasks, but this env makes its own."
        )
    if path is not None:
        tasks = language.read_tasks(coerce(file_setting, path, str), **columns)
    elif env is not None:
        tasks = language.numbered_tasks(count, first=0 if file_setting == "tasks" else count)
    else:
        raise UsageError(
            "Name a file of tasks, as in tasks=train.jsonl, or an env: env=frozen_lake."
        )
    selector = _chosen("selector", own.get("selector") or "shuffle", section(own, "selector"))
    if file_setting == "eval_tasks":
        selector = selectors.sequential()
    given = {name: settings[name] for name in playing if name in settings}
    return TaskSet(tasks, _rewards(own), env=env, selector=selector, **given)


def eval_sets(config: Config) -> list[TaskSet]:
    """The `eval_tasks`, or an env's further seeds; for a set with neither, its own tasks."""
    described = [own for own in language_settings.task_sets(config) if any(own.values())]
    trained_only = [own.get("tasks") and not own.get("eval_tasks") for own in described]
    return [
        _task_set(own, "tasks" if same else "eval_tasks")
        for own, same in zip(described, trained_only, strict=True)
    ]


def open_model(config: Config) -> LanguageModel:
    return weights.open_model(config["model"], **section(config, "model"))


class Built(NamedTuple):
    """A checked run, whose learner's model has no weights yet."""

    learner: LanguageLearner
    held_out: Source
    teacher: LanguageModel | None


def check(config: Config) -> Built:
    """Read and tokenise everything, so that any mistake is named before the weights load."""
    model, teacher = Policy(open_model(config)), None
    if (config["mode"] == "learn") != (config.get("experience") is not None):
        raise UsageError("mode=learn and experience=FILE go together.")
    if config["mode"] in ("collect", "learn") and config["learner"] in ("sft", "dpo"):
        raise UsageError(f"mode={config['mode']} is for grpo and ppo, which play their tasks.")
    names = language_settings.parameters(config["learner"])
    settings = {
        name: config[name] for name in names if config.get(name, names[name]) != names[name]
    }
    if name := config.get("objective.teacher"):
        teacher = weights.open_model(name, dtype=config["model.dtype"])
        if teacher.chat.vocabulary != model_of(model).chat.vocabulary:
            raise UsageError(f"The teacher {name} has another tokenizer than the model.")
    settings |= objects(config, Policy(teacher) if teacher else None)
    if "buffer" in names:
        settings["buffer"] = _chosen("buffer", config.get("buffer"), section(config, "buffer"))
    if config.get("expert") is not None:
        own = {k: v for k, v in config.items() if k.startswith("expert")}
        shared = {
            f"expert.{k}": v for k, v in section(config, "tasks").items() if k == "system_prompt"
        }
        settings["expert"] = _task_set(shared | own, "expert", "expert")
    tasks: Any
    if config["mode"] == "learn":
        tasks = language.read_experience(config["experience"])
    elif config["mode"] == "evaluate":
        tasks = eval_sets(config)
    else:
        tasks = [_task_set(own) for own in language_settings.task_sets(config)]
    learner = language_settings.recipe(config["learner"])(model, tasks, **settings)
    return Built(learner, held_out(config, model), teacher)


def objects(config: Config, teacher: Policy | None) -> Config:
    """The objective and the optimiser, where they are given by name."""
    found = {}
    for setting in ("objective", "optimizer"):
        own = section(config, setting) | (
            {"teacher": teacher} if teacher and setting == "objective" else {}
        )
        if isinstance(config.get(setting), str):
            found[setting] = build.named(setting, config[setting], own)
        elif own:
            raise UsageError(f"{setting}.{next(iter(own))} needs {setting} to be given by name.")
    return found


def held_out(config: Config, model: Policy) -> Source:
    """What a run is evaluated on."""
    chat, sets, length = model_of(model).chat, eval_sets(config), config["rollout_length"]
    if not sets:
        groups = language.read_experience(config["experience"]).groups
        return Examples.stored(groups, model_of(model).architecture.vocabulary, length)
    if "pairs" in config:
        return Examples.of(chat, sets, length, config["pairs"])
    stops = stop_tokens(model, coerce("stop", config["stop"], tuple[str, ...]))
    return Rollouts.of(chat, sets, 1, Limits.of(length, config["reply_length"], stops))


def score(
    config: Config, source: Source, policy: Policy, seed: int, most: int, greedy: bool = False
) -> Evaluation:
    if isinstance(source, Examples):
        width = config["num_envs"] // config["num_microbatches"] // config.get("num_minibatches", 1)
        return evaluation.on_examples(policy, source, most, config["rollout_length"], width)
    assert isinstance(source, Rollouts)
    samples = 1 if greedy else config["eval_samples"]
    key = episodes_key(seed)
    return evaluation.on_rollouts(policy, source, key, most, samples, config["num_envs"], greedy)


def loaded(config: Config, built: Built, mesh: Mesh | None) -> LanguageLearner:
    """The learner with its weights."""
    learner, objective = built.learner, built.learner.objective
    if built.teacher:
        teacher = weights.with_weights(built.teacher, mesh)
        teacher = configured(
            teacher,
            shared=model_of(learner.model).shared,
            sampling=Sampling(config.get("temperature", 1.0)),
        )
        objective = objects(config, teacher)["objective"]
        objective = chain(rescore(), objective) if config.get("rescore") else objective
    model = weights.with_weights(model_of(learner.model), mesh)
    changes = {"learns": config["mode"] != "collect", "donate": True, "mesh": mesh}
    return dataclasses.replace(learner, model=model, objective=objective, **changes)


def require_same_base(earlier: Config, config: Config, label: str) -> None:
    for name in ("model", "model.revision", "lora_rank", "lora_alpha"):
        if earlier.get(name) != config.get(name):
            raise UsageError(f"{label} has {name}={earlier.get(name)}: what follows it must too.")


def checksum(learner: LanguageLearner) -> str:
    """Changes with the tasks, so that a resumed run notices."""
    total = 0
    for source in filter(None, (learner.env, learner.expert)):
        examples = source.groups if isinstance(source, Examples) else ()
        rows = [task.row for tasks in source.tasks for task in tasks]
        turns = [turn for own in examples for group in own for e in group for turn in e.turns]
        for item in [*rows, *((turn.told, turn.reply) for turn in turns)]:
            total = zlib.crc32(repr(item).encode(), total)
    return f"crc{total:08x}"
