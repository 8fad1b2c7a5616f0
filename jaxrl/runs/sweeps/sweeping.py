"""Start or continue a sweep: many members, in as few programs as their shapes allow."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core import Env, Policy, trees
from jaxrl.core.stepping.simulator import is_external
from jaxrl.errors import UsageError, best_effort
from jaxrl.objectives.transforms.limits import Limit
from jaxrl.runs import findings, loading
from jaxrl.runs.config.naming import make_env
from jaxrl.runs.config.options import sweep_options_of
from jaxrl.runs.config.preset_files import mention_accelerator_preset
from jaxrl.runs.config.resolved import RunConfig
from jaxrl.runs.config.settings import Config, section
from jaxrl.runs.engine import sizing
from jaxrl.runs.engine.compiled import varying_leaves
from jaxrl.runs.engine.layout import Layout, count_devices
from jaxrl.runs.engine.loop import Loop
from jaxrl.runs.engine.program import Program
from jaxrl.runs.engine.session import Session, open_session, write_summary
from jaxrl.runs.kinds.registry import kind_of
from jaxrl.runs.kinds.stage_plan import are_staged
from jaxrl.runs.kinds.standard.build import (
    make_learner,
    program_for,
    traced_settings,
    with_chosen_num_envs,
)
from jaxrl.runs.kinds.standard.settings import resolve, with_env_defaults
from jaxrl.runs.logs.callbacks import Callback
from jaxrl.runs.logs.member import Member
from jaxrl.runs.requests import PathLike
from jaxrl.runs.storage import folder, processes
from jaxrl.runs.storage.lineage import is_population
from jaxrl.runs.storage.plan import Plan, member_layers
from jaxrl.runs.storage.resuming import continuing
from jaxrl.runs.sweeps import ranking
from jaxrl.runs.sweeps.population import PopulationLoop
from jaxrl.runs.sweeps.search import Search
from jaxrl.runs.sweeps.tracing import require_changeable, traceable

_GENERATIONS = 10
_OUTCOME = ("budget", "results", "train_seconds", "compile_seconds")


class Sweep(NamedTuple):
    """A finished sweep.

    Attributes:
        folder: where it is stored.
        summary: its `summary.json`, with `members` and `ranking`.
    """

    folder: Path
    summary: dict[str, Any]

    def policy(self, member: int | None = None, **objects: Any) -> Policy:
        """Load one member's policy.

        Args:
            member: its number; by default the best member of the best trial.
            **objects: as for `jaxrl.load`.

        Returns:
            The policy.
        """
        return loading.load(self.folder, member=member, **objects)


def _resolved(layers: list[Config]) -> RunConfig:
    kind = kind_of(layers)
    if not kind.can_sweep or are_staged(layers):
        raise UsageError(
            "Designs, sequences and stages are not swept: train each setting by itself."
        )
    config = kind.resolve([{"seeds": 1}, *layers])
    mention_accelerator_preset(config)
    env = make_env(config | Search.of(config).extremes()[0])
    if is_external(env):
        raise UsageError(
            "An outside simulator cannot be swept, as a sweep is one compiled program. "
            "Train each setting by itself."
        )
    return with_env_defaults(config, env)


def check_sweep(layers: list[Config], path: Path) -> None:
    """Refuse a request that is mistaken, or that cannot go on in this folder."""
    config = continuing(path, _resolved(layers), resolve)
    for settings in Search.of(config).extremes() if config.get("num_envs") != "auto" else ():
        own = resolve(member_layers(config, settings, 0))
        make_learner(own, make_env(own))


def run_sweep(
    layers: list[Config], out: PathLike | None, callbacks: Sequence[Callback], progress: bool
) -> Sweep:
    kind, config = kind_of(layers), _resolved(layers)
    title = kind.title(config)
    with folder.claimed(out, title) as path:
        sweeper = _Sweeper(path, continuing(path, config, kind.resolve))
        with open_session(
            path, sweeper.config, callbacks, title, sweeper.steps * bool(progress)
        ) as session:
            members = sweeper.run(session)
            grouped = ranking.places_of if sweeper.evolves else ranking.trials_of
            results = sweeper.seconds | {
                "steps": sum(member["steps"] for member in members),
                "ranking": ranking.rank(grouped(members, len(sweeper.plan.seeds))),
                "members": members,
            }
            populations = {"populations": sweeper.populations} if sweeper.evolves else {}
            summary = write_summary(path, results | populations, sweeper.devices)
        if sweeper.evolves and processes.is_first():
            with best_effort(picture := path / "lineage.png"):
                from jaxrl.runs.analysis.plotting import plot

                plot(path, kind="lineage", out=picture)
    return Sweep(path, summary)


class _Sweeper:
    def __init__(self, path: Path, config: RunConfig) -> None:
        self.config, self.search = config, Search.of(config)
        is_resumed = (path / "sweep.json").exists()
        self.plan = Plan.read(path) if is_resumed else Plan(path, list(self.search.seeds))
        self.devices = count_devices(config.options.devices, usual=jax.device_count())
        self.most_at_once = sweep_options_of(config).members_at_once
        self.seconds = {"train_seconds": 0.0, "compile_seconds": 0.0}
        self._groups: dict[Hashable, list[Member]] = {}
        self._programs: dict[Hashable, Program] = {}
        self._envs: dict[str, Env] = {}
        self.evolves = is_population(config)
        self.populations: list[dict[str, Any]] = []

        count = self.search.trials * len(self.plan.seeds)
        extremes = self.search.extremes()
        if config.get("num_envs") == "auto":
            layout = sizing.even_layout(count, self.devices, self.most_at_once)
            self.config = with_chosen_num_envs(config, self._member(0, extremes[0], 0), layout)
        # Mistakes in any trial that is known by now are refused before the first one trains.
        known = extremes + (self.plan.trials or self.search.ask([], [], self._check))
        examples = [self._member(0, settings, self.plan.seeds[0]) for settings in known]
        budgets = [_budget(member) for member in examples]
        self.steps = round(count * np.mean(budgets[len(extremes) :]))
        self._also_traced = traceable(examples)
        if self.evolves:
            require_changeable(examples[0], self._also_traced)
            usual = math.ceil(budgets[0] / _GENERATIONS)
            self.config |= {"eval_every": config.options.eval_every or usual}
        if not is_resumed:
            for member in {self._shape(member): member for member in examples}.values():
                program_for([member], Layout(), self._also_traced).initial_weights()

    def _shape(self, member: Member) -> Hashable:
        """Members with the same shape can share a program."""
        traced = traced_settings(member.config, self._also_traced)
        static = {k: v for k, v in member.settings.items() if k not in traced and k[:4] != "env."}
        leaves = tuple(np.shape(leaf) for leaf in jax.tree.leaves(member.env))
        return repr(static), trees.structure(member.env), leaves

    def run(self, session: Session) -> list[dict[str, Any]]:
        """Each member's entry in the summary."""
        results: dict[int, dict[str, Any]] = {}
        repeats, done = len(self.plan.seeds), 0
        while done < self.search.trials:
            if done == len(self.plan.trials):
                told = ranking.scores_of([results[n] for n in sorted(results)], repeats)
                self.plan.trials += self.search.ask(self.plan.trials, told, self._check)
            upto = min(done + self.search.trials_at_once, self.search.trials)
            groups: dict[tuple[Hashable, int], list[Member]] = {}
            for index in range(done * repeats, upto * repeats):
                member = self._member(index, *self.plan.member(index))
                population = member.seed if self.evolves else 0
                groups.setdefault((self._shape(member), population), []).append(member)
            for (shape, _), members in groups.items():
                results |= self._run_group(shape, members, session)
            done = upto
        return [results[index] for index in sorted(results)]

    def _member(self, index: int, settings: Config, seed: int) -> Member:
        config = {**resolve(member_layers(self.config, settings, seed))}
        physics = repr(section(settings, "env"))
        if physics not in self._envs:
            self._envs[physics] = make_env(config)
        return Member(index, config, self._envs[physics], self.plan.path, settings)

    def _check(self, settings: Config) -> None:
        _budget(self._member(0, settings, 0))

    def _program(self, shape: Hashable, layout: Layout) -> Program:
        members = self._groups[shape]
        identity = shape, varying_leaves(members), layout
        if identity not in self._programs:
            self._programs[identity] = program_for(members, layout, self._also_traced)
        return self._programs[identity]

    def _run_group(
        self, shape: Hashable, members: list[Member], session: Session
    ) -> dict[int, dict[str, Any]]:
        self._groups.setdefault(shape, []).extend(members)
        program_on = functools.cache(functools.partial(self._program, shape))
        by_index = {member.index: member for member in members}
        planned = {index for batch in self.plan.batches for index in batch["members"]}
        if indices := [index for index in by_index if index not in planned]:
            width = self._width(program_on, len(indices))
            parts = (indices[first : first + width] for first in range(0, len(indices), width))
            self.plan.batches += [{"members": part, "width": width} for part in parts]
            self.plan.write()
        results = {}
        for number, batch in enumerate(self.plan.batches):
            if batch["members"][0] in by_index:
                together = [by_index[index] for index in batch["members"]]
                outcome = self._finished(number, together, session)
                if outcome is None:
                    layout = sizing.resumed_layout(batch["width"], self.devices)
                    outcome = self._train(number, together, program_on(layout), session)
                self.seconds = {name: x + outcome[name] for name, x in self.seconds.items()}
                if self.evolves:
                    generations = outcome["generations"]
                    self.populations.append(
                        {"members": batch["members"], "generations": generations}
                    )
                for member, result in zip(together, outcome["results"], strict=True):
                    identity = {"member": member.index, "seed": member.seed}
                    entry = identity | member.settings | {"settings": member.settings} | result
                    results[member.index] = entry
        return results

    def _width(self, program_on: Callable[[Layout], Program], count: int) -> int:
        """How many of these members train at once. A population cannot be split."""
        if self.evolves:
            devices = self.devices if jax.process_count() > 1 else min(self.devices, count)
            return math.ceil(count / devices) * devices
        program = sizing.fitting_program(program_on, count, self.devices, self.most_at_once)
        return program.layout.width or 1

    def _finished(
        self, batch: int, members: list[Member], session: Session
    ) -> dict[str, Any] | None:
        """What an earlier process found for a batch, if there is nothing left to train."""
        checkpoints, budget = self.plan.checkpoints(batch), _budget(members[0])
        try:
            outcome = folder.read_json(checkpoints.folder / "results.json", *_OUTCOME)
        except UsageError:  # not written yet, or damaged: the checkpoint gives it again
            return None
        if outcome["budget"] != budget or not checkpoints.is_sound(outcome["results"][0]["steps"]):
            return None
        for member, result in zip(members, outcome["results"], strict=True):
            result["eval_return"] = (
                math.nan if result["eval_return"] is None else result["eval_return"]
            )
            if session.bar:
                session.bar.start(member, outcome["budget"])
        return outcome

    def _train(
        self, batch: int, members: list[Member], program: Program, session: Session
    ) -> dict[str, Any]:
        checkpoints = self.plan.checkpoints(batch)
        parts, options = (program, members, checkpoints, session), sweep_options_of(self.config)
        loop = (
            PopulationLoop(*parts, self.search.domains, options) if self.evolves else Loop(*parts)
        )
        results = loop.run({} if checkpoints.steps() else program.initial_weights())
        for member, result in zip(members, results, strict=True):
            result |= findings.scenarios(member.env)
            if any(isinstance(part, Limit) for part in program.learner.objective.transforms):
                own = make_learner(member.config, member.env).objective  # its bound may be swept
                result |= findings.limits(own, result, self.plan.path, member.index)
        outcome = loop.seconds | {"budget": _budget(members[0]), "results": results}
        if isinstance(loop, PopulationLoop):
            outcome["generations"] = [generation._asdict() for generation in loop.generations]
        folder.write_json(checkpoints.folder / "results.json", outcome)
        return outcome


def _budget(member: Member) -> int:
    learner = make_learner(member.config, member.env)
    return learner.iterations * learner.steps_per_iteration
