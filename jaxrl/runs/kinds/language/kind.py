"""Train, evaluate, load and export a language model's run."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Literal, NoReturn

import jax
import numpy as np

from jaxrl.core import Policy, Variables
from jaxrl.core.settings import coerce
from jaxrl.core.stepping.evaluation import Evaluation
from jaxrl.errors import UsageError
from jaxrl.language import save_adapter, save_model
from jaxrl.language.episodes import Group
from jaxrl.language.evaluation import on_groups
from jaxrl.language.models import weights
from jaxrl.language.models.model import Lora, model_of, trainable
from jaxrl.language.models.next_token import Sampling
from jaxrl.runs.config.resolved import RunConfig, override
from jaxrl.runs.config.settings import Config
from jaxrl.runs.engine.layout import Layout
from jaxrl.runs.engine.on_host import HostProgram
from jaxrl.runs.engine.program import Program
from jaxrl.runs.kinds.kind import RunKind, Saved
from jaxrl.runs.kinds.language import build, settings
from jaxrl.runs.kinds.language.build import Built
from jaxrl.runs.kinds.language.explorers import explorers_for
from jaxrl.runs.kinds.language.logs import logs_for
from jaxrl.runs.kinds.registry import kind_of
from jaxrl.runs.logs.member import Member
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.runs.storage.plan import run_folder
from jaxrl.runs.storage.stage_folders import last_stage
from jaxrl.runs.storage.weights import StoredMember

Format = Literal["model", "adapter"]
_REPLIES = "eval_replies.jsonl"


class LanguageKind(RunKind):
    sweeps_in_turn = True

    def catalogue(self) -> dict[str, list[str]]:
        return {"learners": [f"language/{name}" for name in settings.LEARNERS]}

    def defaults(self, name: str) -> Config | None:
        is_own = name.startswith("language/") or name in settings.LEARNERS
        return settings.defaults(name.removeprefix("language/")) if is_own else None

    def title(self, config: Config) -> str:
        return f"{config.get('learner', 'stages')} {Path(config.get('model', '')).name}".strip()

    def resolve(self, layers: list[Config]) -> RunConfig:
        return settings.resolve(layers)

    def check_stage(self, config: RunConfig, first: RunConfig) -> None:
        build.check(config)
        build.require_same_base(first, config, "The first stage")

    def build(self, config: RunConfig) -> tuple[RunConfig, Built]:
        if jax.process_count() > 1:
            raise UsageError("A language model trains in one process, on any of its devices.")
        learner = (built := build.check(config)).learner
        pinned: Config = {"steps": learner.steps, "checksum": build.checksum(learner)}
        pinned["model.revision"] = model_of(learner.model).repository.revision
        return config | pinned, built

    def program(self, config: RunConfig, built: Built, path: Path, layout: Layout) -> Program:
        if config.get("anneal_steps") and config["anneal_to"] != 1:  # a grown run keeps its horizon
            built = build.check(config)
        if (start := config.options.init_from) and not Checkpoints(path / "checkpoints").steps():
            build.require_same_base(stored_config(Saved(Path(start))), config, f"init_from={start}")
        logs = logs_for(path, config, built.learner)

        def watch(iteration: int, groups: list[Group]) -> None:
            for log in logs:
                log.write(iteration, groups)

        def score(policy: Policy, _: bool) -> Evaluation:
            most = config.options.eval_episodes
            if built.held_out is None:
                return on_groups(learner.groups.newest(math.ceil(most / learner.group_size)))
            saving = {**config, "replies": config.get("replies") or path / _REPLIES}
            return build.score(saving, built.held_out, policy, 0, most)

        learner: Any = dataclasses.replace(
            build.loaded(config, built, layout.env_mesh), watch=watch
        )
        learner, explorers = explorers_for(path, config, learner)
        program = HostProgram(Member(0, {**config}, None, path), layout, learner, score, True)
        program.callbacks = [*logs, *explorers]
        program.summary = {"tasks": learner.env.size, "overlong_tasks": learner.env.overlong}
        return program

    def env_config(self, path: Path) -> NoReturn:
        raise UsageError(
            f"{path} holds a language model: only eval, export, chat and serve apply to it."
        )

    def open(self, saved: Saved) -> NoReturn:
        self.env_config(saved.path)

    def load_policy(self, saved: Saved) -> Policy:
        """The base model with the run's weights. Its tasks and reward are not needed."""
        config = stored_config(saved)
        rank, how = config["lora_rank"], [config.get(x) for x in ("top_k", "top_p")]
        model = build.open_model(config).replace(
            lora=rank and Lora(rank, config["lora_alpha"] or rank),
            sampling=Sampling(config.get("temperature", 1.0), *how),
        )
        base = weights.with_weights(model).variables
        like = jax.eval_shape(lambda x: trainable(Policy(model, x), jax.random.key(0)), base)
        params = (
            StoredMember.find(run_folder(saved.path, saved.member))
            .actor(like._replace(frozen=()), saved.best)
            .params
        )
        return Policy(model, Variables(jax.device_put(params), frozen=base.frozen if rank else ()))

    def evaluate(self, saved: Saved, seed: int, episodes: int, greedy: bool) -> Evaluation:
        config = stored_config(saved)
        config |= {"replies": saved.overrides.get("replies")}
        source = build.held_out(config, Policy(build.open_model(config)))
        result = build.score(config, source, self.load_policy(saved), seed, episodes, greedy)
        return jax.tree.map(lambda x: np.asarray(x, np.float64), result)

    def export(self, saved: Saved, out: Path, formats: Any, guard: Any = False) -> list[Path]:
        if guard:
            raise UsageError("A guard is for a controller, and this run is a language model's.")
        policy = self.load_policy(saved)
        usual = ("model", "adapter") if model_of(policy).lora else ("model",)
        writers = {"model": save_model, "adapter": save_adapter}
        chosen = coerce("format", formats or usual, tuple[Format, ...])
        return [writers[name](policy, out / name) for name in chosen]


KIND = LanguageKind()


def stored_config(saved: Saved) -> RunConfig:
    layers = override(
        folder.require_run(last_stage(run_folder(saved.path, saved.member))), saved.overrides
    )
    return kind_of(layers).resolve(layers)
