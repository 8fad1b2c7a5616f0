"""Train, evaluate, load and export a language model's run."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxrl.core.agent import Variables
from jaxrl.core.errors import UsageError
from jaxrl.core.evaluation import Evaluation
from jaxrl.core.policy import Policy
from jaxrl.core.settings import coerce
from jaxrl.language import save_adapter, save_model, weights
from jaxrl.language.episodes import Group
from jaxrl.language.model import Lora, model_of, trainable
from jaxrl.language.next_token import Sampling
from jaxrl.language.sources import Rollouts
from jaxrl.runs import folder, language_build, language_logs, stages
from jaxrl.runs.callbacks import Callback
from jaxrl.runs.checkpoints import Checkpoints, MismatchError
from jaxrl.runs.config import Config
from jaxrl.runs.host_program import HostProgram
from jaxrl.runs.hosting import continuing, hosting, write_summary
from jaxrl.runs.layout import Layout, count_devices
from jaxrl.runs.loop import Loop
from jaxrl.runs.member import Member
from jaxrl.runs.options import Options
from jaxrl.runs.program import actor_variables
from jaxrl.runs.resolve import override, resolve

Format = Literal["model", "adapter"]


def train(
    config: Config,
    layers: list[Config],
    out: str | os.PathLike[str] | None,
    callbacks: Sequence[Callback],
    progress: bool,
) -> stages.Run:
    if jax.process_count() > 1:
        raise UsageError("A language model trains in one process, on any of its devices.")
    built = language_build.check(config)
    model = model_of(built.learner.model)
    config |= {"steps": built.learner.steps, "checksum": language_build.checksum(built.learner)}
    config["model.revision"] = model.repository.revision
    with folder.claimed(out, config) as path:
        config = continuing(path, config, layers)
        if config.get("anneal_steps") and config["anneal_to"] != 1:  # a grown run keeps its horizon
            built = language_build.check(config)
        options, checkpoints = Options.of(config), Checkpoints(path / "checkpoints")
        layout = Layout(count_devices(options.devices, usual=1))
        start = None if checkpoints.steps() else _start_of(config, options.init_from)
        learner = language_build.loaded(config, built, layout.env_mesh)
        logs = _logs(path, config, learner)

        def watch(iteration: int, groups: list[Group]) -> None:
            for log in logs:
                log.write(iteration, groups)

        scoring = functools.partial(
            language_build.score, config, built.held_out, seed=0, most=options.eval_episodes
        )
        learner = dataclasses.replace(learner, watch=watch)
        program = HostProgram(learner, options, scoring, functools.partial(_weights_from, start))
        if config["mode"] == "evaluate":
            learner = program.learner = dataclasses.replace(learner, steps=0)
        with hosting(
            path, config, [*logs, *callbacks], learner.steps if progress and learner.steps else None
        ) as host:
            loop = Loop(program, [Member(0, config, None, path)], checkpoints, host)
            (result,) = loop.run({})
            counts = {"tasks": learner.env.size, "overlong_tasks": learner.env.overlong}
            summary = write_summary(path, result | counts | loop.seconds, layout.devices)
    return stages.Run(path, summary, program.policy(actor_variables(loop.progress)))


def _logs(path: Path, config: Config, learner: Any) -> list[language_logs.LinesLog]:
    chat, files = model_of(learner.model).chat, {}
    if isinstance(learner.env, Rollouts) and config["mode"] != "evaluate":
        files["samples.jsonl"] = language_logs.samples(chat, config["samples_logged"])
    if config["mode"] == "collect":
        files["experience.jsonl"] = language_logs.experience(chat)
    return [
        language_logs.LinesLog(path / name, records, learner.steps_per_iteration)
        for name, records in files.items()
    ]


def _start_of(config: Config, init_from: str | None) -> Path | None:
    """The run whose weights this one starts from. They mean nothing on another base."""
    if init_from is None:
        return None
    path = stages.last_stage(Path(init_from))
    language_build.require_same_base(
        resolve([folder.require_run(path)]), config, f"init_from={init_from}"
    )
    return path


def _weights_from(run: Path | None, like: dict[str, Variables]) -> dict[str, Variables]:
    found: dict[str, Variables] = {}
    for name in like if run else ():
        try:
            found[name] = _stored(
                run or Path(), f"progress.state.networks.{name}.variables", like[name]
            )
        except MismatchError:
            if name == "actor":
                raise
    return found


def _stored(run: Path, under: str, like: Any) -> Any:
    return Checkpoints(run / "checkpoints").restore(like, under)[0]


def _config(path: Path, overrides: Config) -> Config:
    return resolve(override(folder.require_run(stages.last_stage(path)), overrides))


def open_policy(path: Path, best: bool, overrides: Config) -> Policy:
    """The base model with a run's last or best weights. Its tasks and reward are not needed."""
    config, run = _config(path, overrides), stages.last_stage(path)
    rank, how = config["lora_rank"], [config.get(x) for x in ("top_k", "top_p")]
    model = language_build.open_model(config).replace(
        lora=rank and Lora(rank, config["lora_alpha"] or rank),
        sampling=Sampling(config.get("temperature", 1.0), *how),
    )
    base = weights.with_weights(model).variables
    like = jax.eval_shape(lambda x: trainable(Policy(model, x), jax.random.key(0)), base)
    if best and not _stored(run, "best.iterations", np.int64(0)):
        raise UsageError("No evaluation chose best weights here. Train with --eval-every.")
    under = "best.variables" if best else "progress.state.networks.actor.variables"
    params = jax.device_put(_stored(run, under, like._replace(frozen=())).params)
    return Policy(model, Variables(params, frozen=base.frozen if rank else ()))


def score(
    path: Path, best: bool, overrides: Config, seed: int, most: int, *, greedy: bool
) -> Evaluation:
    config = _config(path, overrides)
    source = language_build.held_out(config, Policy(language_build.open_model(config)))
    result = language_build.score(
        config, source, open_policy(path, best, overrides), seed, most, greedy
    )
    return jax.tree.map(lambda x: np.asarray(x, np.float64), result)


def export(policy: Policy, out: Path, formats: Sequence[Format] | None) -> list[Path]:
    usual = ("model", "adapter") if model_of(policy).lora else ("model",)
    writers = {"model": save_model, "adapter": save_adapter}
    chosen = coerce("format", formats or usual, tuple[Format, ...])
    return [writers[name](policy, out / name) for name in chosen]
