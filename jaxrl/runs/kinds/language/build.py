"""From the names in a language run's config to its tasks, its model and its learner."""

import dataclasses
import functools
import inspect
import itertools
import os
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax.sharding import Mesh

from jaxrl import language
from jaxrl.core import Policy
from jaxrl.core.settings import Count, checked, coerce
from jaxrl.core.stepping.evaluation import Evaluation
from jaxrl.envs.importing import import_object
from jaxrl.errors import UsageError, unknown_name
from jaxrl.language import buffers, evaluation, rewards, selectors
from jaxrl.language.conversations import Limits
from jaxrl.language.learner import LanguageLearner
from jaxrl.language.models import weights
from jaxrl.language.models.model import LanguageModel, configured, model_of
from jaxrl.language.models.next_token import Sampling
from jaxrl.language.models.sampling import stop_tokens
from jaxrl.language.sources import Examples, Rollouts, Source, TaskSet
from jaxrl.objectives import chain, rescore
from jaxrl.runs.config import naming
from jaxrl.runs.config.fingerprint import is_placeholder
from jaxrl.runs.config.naming import OBJECTIVES
from jaxrl.runs.config.settings import Config, section
from jaxrl.runs.engine.scoring import episodes_key
from jaxrl.runs.kinds.language.settings import parameters, recipe, set_names, task_sets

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
    "buffer": {"queue": buffers.queue, "priority": buffers.priority, "sql": buffers.sql},
}


def _chosen(config: Config, setting: str) -> Any:
    return naming.build(config, setting, CHOICES[setting])


def _reward(name: Any, arguments: Config) -> Any:
    """Here `my.module:name` is the function itself, and no factory."""
    if isinstance(name, str) and ":" in name and not is_placeholder(name):
        found = import_object(name)
        return functools.partial(found, **arguments) if arguments else found
    return _chosen({"reward": name} | {f"reward.{k}": v for k, v in arguments.items()}, "reward")


def _agent(own: Config) -> Any:
    name, arguments = own.get("agent"), section(own, "agent")
    if isinstance(name, str):
        naming.refuse_placeholder("agent", name)
        if ":" not in name:
            raise UsageError(f"agent={name} must name a function, as in agent=my.module:play.")
        name = import_object(name)
    return functools.partial(name, **arguments) if name and arguments else name


def _rewards(own: Config) -> list[Any] | None:
    """Of several, each takes the settings under its own name: `reward.overlong.zone`."""
    if isinstance(own.get("reward"), list | tuple):
        names = [name for name in own["reward"] if isinstance(name, str)]
        for setting in section(own, "reward"):
            if setting.rpartition(".")[0] not in names:
                raise UsageError(
                    f"reward.{setting} must name its reward, as in reward.overlong.zone."
                )
        return [_reward(x, section(own, f"reward.{x}")) for x in own["reward"]]
    reward = _reward(own.get("reward"), section(own, "reward"))
    return None if reward is None else [reward]


def _task_set(own: Config, file_setting: str = "tasks", settings_of: str = "tasks") -> TaskSet:
    settings, path = section(own, settings_of) | section(own, file_setting), own.get(file_setting)
    count = coerce("tasks.count", settings.pop("count", _GENERATED_TASKS), Count)
    reading = set(inspect.signature(language.read_tasks).parameters) - {"source"}
    playing = ("prefix", "max_prompt_tokens", "overlong", "all_turns")
    for name in settings.keys() - reading - set(playing):
        raise unknown_name(f"{settings_of} setting", name, [*reading, *playing, "count"])
    env, agent = _chosen(own, "env"), _agent(own)
    columns = {name: value for name, value in settings.items() if name in reading}
    if columns and path is None and env is not None:
        raise UsageError(
            f"tasks.{min(columns)} is for a file of tasks, but this env makes its own."
        )
    if path is not None:
        tasks = language.read_tasks(coerce(file_setting, path, str), **columns)
    elif env is not None or agent is not None:
        tasks = language.numbered_tasks(count, first=0 if file_setting == "tasks" else count)
    else:
        raise UsageError(
            "Name a file of tasks, as in tasks=train.jsonl, or an env: env=frozen_lake."
        )
    selector = _chosen(own | {"selector": own.get("selector") or "shuffle"}, "selector")
    if file_setting == "eval_tasks":
        selector = selectors.sequential()
    given = {name: settings[name] for name in playing if name in settings}
    return TaskSet(tasks, _rewards(own), env=env, agent=agent, selector=selector, **given)


def eval_sets(config: Config) -> list[TaskSet]:
    """The `eval_tasks`, or an env's further seeds; for a set with neither, its own tasks."""
    sets = []
    for own, name in itertools.zip_longest(task_sets(config), set_names(config)):
        if any(own.values()):
            is_trained_only = own.get("tasks") and not own.get("eval_tasks")
            chosen = _task_set(own, "tasks" if is_trained_only else "eval_tasks")
            sets.append(dataclasses.replace(chosen, name=name))
    return sets


def _training_sets(config: Config) -> list[TaskSet] | None:
    """None if a server's clients bring their own tasks."""
    sets = task_sets(config)
    own_tasks = [
        x.get("tasks") or x.get("env") or (x.get("agent") and not x.get("eval_tasks")) for x in sets
    ]
    if config.get("buffer") == "sql" and not any(own_tasks):
        if config.get("explorers"):
            raise UsageError("Explorers need tasks to play, as in tasks=train.jsonl.")
        return None
    return [_task_set(own) for own in sets]


def open_model(config: Config) -> LanguageModel:
    return weights.open_model(config["model"], **section(config, "model"))


class Built(NamedTuple):
    """A checked run, whose learner's model has no weights yet."""

    learner: LanguageLearner
    held_out: Source | None
    teacher: LanguageModel | None


def check(config: Config) -> Built:
    """Read and tokenise everything, so that any mistake is named before the weights load."""
    model, teacher = Policy(open_model(config)), None
    if (config["mode"] == "learn") != (config.get("experience") is not None):
        raise UsageError("mode=learn and experience=FILE go together.")
    if config["mode"] in ("collect", "learn") and config["learner"] in ("sft", "dpo"):
        raise UsageError(f"mode={config['mode']} is for grpo and ppo, which play their tasks.")
    if config["mode"] == "learn" and config.get("buffer") == "sql":
        raise UsageError("mode=learn reads a file. For a SQL buffer, drop mode and experience.")
    names = parameters(config["learner"])
    settings = {
        name: config[name] for name in names if config.get(name, names[name]) != names[name]
    }
    if name := config.get("objective.teacher"):
        teacher = weights.open_model(name, dtype=config["model.dtype"])
        if teacher.chat.vocabulary != model_of(model).chat.vocabulary:
            raise UsageError(f"The teacher {name} has another tokenizer than the model.")
    settings |= objects(config, Policy(teacher) if teacher else None)
    if "buffer" in names:
        settings["buffer"] = _chosen(config, "buffer")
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
        tasks = _training_sets(config)
    learner = recipe(config["learner"])(model, tasks, **settings)
    return Built(learner, held_out(config, model), teacher)


def objects(config: Config, teacher: Policy | None) -> Config:
    """The objective and the optimiser, where they are given by name."""
    config = config | ({"objective.teacher": teacher} if teacher else {})
    known: dict[str, Any] = {"objective": OBJECTIVES, "optimizer": {}}
    built = {setting: naming.build(config, setting, own) for setting, own in known.items()}
    return {setting: x for setting, x in built.items() if isinstance(config.get(setting), str)}


def held_out(config: Config, model: Policy) -> Source | None:
    """What a run is evaluated on; None if it has nothing but its SQL buffer."""
    chat, sets, length = model_of(model).chat, eval_sets(config), config["rollout_length"]
    if not sets and config.get("buffer") == "sql":
        return None
    if not sets:
        groups = language.read_experience(config["experience"]).groups
        return Examples.stored(groups, model_of(model).architecture.vocabulary, length)
    if "pairs" in config:
        return Examples.of(chat, sets, length, config["pairs"])
    stops = stop_tokens(model, coerce("stop", config["stop"], tuple[str, ...]))
    return Rollouts.of(chat, sets, 1, Limits.of(length, config["reply_length"], stops))


def score(
    config: Config,
    source: Source | None,
    policy: Policy,
    seed: int,
    most: int,
    greedy: bool = False,
) -> Evaluation:
    if source is None:
        raise UsageError("This run has no tasks. Give eval_tasks=FILE, with a reward or an agent.")
    if isinstance(source, Examples):
        width = config["num_envs"] // config["num_microbatches"] // config.get("num_minibatches", 1)
        return evaluation.on_examples(policy, source, most, config["rollout_length"], width)
    assert isinstance(source, Rollouts)
    samples = 1 if greedy else config["eval_samples"]
    sizes, replies = (most, samples, config["num_envs"]), config.get("replies")
    replies = coerce("replies", replies, str | os.PathLike | None)
    return evaluation.on_rollouts(policy, source, episodes_key(seed), *sizes, greedy, replies)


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
    steps = 0 if config["mode"] == "evaluate" else learner.steps
    changes = {"learns": config["mode"] != "collect", "steps": steps, "mesh": mesh}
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
        rows = [getattr(x.row, "stored", None) or x.row for tasks in source.tasks for x in tasks]
        turns = [turn for own in examples for group in own for e in group for turn in e.turns]
        for item in [*rows, *((turn.told, turn.reply) for turn in turns)]:
            total = zlib.crc32(repr(item).encode(), total)
    return f"crc{total:08x}"
