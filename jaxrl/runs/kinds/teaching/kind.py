"""A design's skills as the stages of one folder."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from jaxrl import teaching
from jaxrl.core import Agent, Policy
from jaxrl.core.docstrings import plain_signature
from jaxrl.errors import UsageError, best_effort, unknown_name
from jaxrl.runs import findings
from jaxrl.runs.config import naming
from jaxrl.runs.config.naming import make_env
from jaxrl.runs.config.options import OPTIONS, options_of
from jaxrl.runs.config.resolved import override
from jaxrl.runs.config.settings import Config, section
from jaxrl.runs.engine import scoring
from jaxrl.runs.kinds.kind import Loaded, Saved
from jaxrl.runs.kinds.registry import open_run
from jaxrl.runs.kinds.stage_plan import StagePlan, merged, totals
from jaxrl.runs.kinds.standard.kind import EnvRuns
from jaxrl.runs.kinds.teaching import assessing
from jaxrl.runs.storage import folder, simulator_file
from jaxrl.runs.storage.folder import Run
from jaxrl.teaching import Design
from jaxrl.teaching.design import Trained
from jaxrl.teaching.skills import Scenarios


def design_of(config: Config) -> Design:
    """The design that a config holds or names, on the env as the config changes it."""
    design = naming.build(config, "design", {})
    if not isinstance(design, Design):
        raise UsageError(
            f"design={config['design']} must give a jaxrl.teaching.Design. "
            "A learner's function takes the env first, as in def algo(env, *, steps=100_000)."
        )
    if "env" not in config and not section(config, "env"):
        return design
    return dataclasses.replace(design, env=make_env({"env": design.env} | config))


class SkillPlan(StagePlan):
    """Each skill trains in an env that holds those below it."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.design = design_of(config)
        for name in set(self.names) - set(self.design.stages):
            raise unknown_name("skill that trains:", name, self.design.stages)
        self.names, self._untrained = self.design.stages, self.design.untrained()
        self.config = config | {"order": self.names}
        if not self.names:
            for name in self.asked("", but=_OWN)[0].keys() - OPTIONS.keys():
                raise UsageError(f"{name} is for training, but no skill of this design trains.")

    def layers(self, stage: str, done: dict[str, Run] | None) -> list[Config]:
        env = self.design.env_for(stage, self._untrained if done is None else _policies(done))
        return [dict(self.design[stage].settings or {}), *self.asked(stage, but=_OWN), {"env": env}]

    def conclude(self, path: Path, done: dict[str, Run]) -> Run:
        trained, options = _policies(done), options_of(self.config)
        env, policy = self.design.env, self.design.policy(trained)
        scores = scoring.score(self.config, env, policy, 0, options.eval_episodes, greedy=True)
        summary: dict[str, Any] = totals(done) | {
            "eval_return": float(scores.returns.mean()),
            "eval_figures": {name: float(x.mean()) for name, x in scores.figures.items()},
        }
        summary |= findings.scenarios(env) | _of_stages(done)
        simulator_file.write(path, env)
        episodes, key = min(options.eval_episodes, assessing.EPISODES), scoring.episodes_key(0)
        of_skills = summary["limits"]
        summary["limits"] = [*of_skills, {"met": False, "text": "the design could not be assessed"}]
        with best_effort(out := path / "assessment"):
            assessment = teaching.assess(
                self.design, trained, key, episodes, steps=options.eval_steps
            )
            scored = assessment.summary()
            summary["limits"] = of_skills + findings.assessed_limits(scored)
            summary["scenarios"] = {n: {k: x[k] for k in _IN_SUMMARY} for n, x in scored.items()}
            assessing.write(assessment, out)
        return Run(path, summary, policy)


_OWN = ("design", "env", "order")
_IN_SUMMARY = ("episodes", "mean_return", "tracking", "travel", "violations", "time_unit")


def _of_stages(done: dict[str, Run]) -> dict[str, Any]:
    """The skills' tuned settings, and the limits that they trained under."""
    limits = [
        x | {"skill": name, "text": f"for the skill {name!r}, {x['text']}"}
        for name, run in done.items()
        for x in run.summary.get("limits", ())
    ]
    tuned = {name: run.summary["tuned"] for name, run in done.items() if "tuned" in run.summary}
    return {"tuned": tuned, "limits": limits}


def _policies(done: dict[str, Run]) -> dict[str, Policy]:
    return {name: run.policy for name, run in done.items()}


class TeachingKind(EnvRuns):
    name = "design"

    def stage_plan(self, layers: list[Config]) -> StagePlan:
        return SkillPlan(merged(layers))

    def env_config(self, path: Path) -> Config:
        return {"env": design_of(folder.require_run(path)).env}

    def open(self, saved: Saved) -> Loaded:
        saved.refuse_member()
        config, design, trained = open_design(saved.path, saved.best, saved.overrides)
        return Loaded(config, design.env, design.policy(trained))


KIND = TeachingKind()


def open_design(path: Path, best: bool, overrides: Config) -> tuple[Config, Design, Trained]:
    """A design's run: its config with the overrides, the design, and each skill's policy."""
    if "design" not in folder.require_run(path):
        raise UsageError(f"{path} is not the run of a design. Use `jaxrl eval`.")
    stored, given = override(folder.require_run(path), overrides)
    for name in given:
        if name.partition(".")[0] not in ("design", "env", "eval_steps"):
            raise UsageError(f"A trained design takes only design, env and eval_steps, not {name}.")
    design, trained = design_of(stored | given), dict[str, Policy]()
    for name in design.stages:
        if not (path / name / "checkpoints").is_dir():
            raise UsageError(f"{path} has not trained the skill {name!r} yet. Continue the run.")
        own = (design[name].settings or {}).get("agent")
        objects: Config = {"agent": own} if isinstance(own, Agent) else {}
        objects["env"] = design.env_for(name, trained)
        trained[name] = open_run(Saved(path / name, None, best, objects)).policy
    return stored | given, design, trained


@plain_signature
def assess(
    folder: str | os.PathLike[str],
    *,
    episodes: int = assessing.EPISODES,
    seed: int = 0,
    skill: str | None = None,
    scenarios: Scenarios | None = None,
    best: bool = False,
    out: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """`jaxrl assess` from Python: run a trained design in each scenario, and write its traces.

    Args:
        folder: the design's run.
        episodes: the number of episodes in each scenario.
        seed: chooses the episodes.
        skill: the skill to assess; by default the top one.
        scenarios: by default the skill's own.
        best: use the weights that did best in a run's evaluations, rather than the last.
        out: by default `assessment` in the folder.
        **overrides: `design=` again, if it was a Python object, and changes to the env.

    Returns:
        By scenario, what `Assessment.summary` gives.
    """
    config, design, trained = open_design(Path(folder), best, overrides)
    options: Any = {"skill": skill, "scenarios": scenarios, "steps": config.get("eval_steps")}
    assessment = teaching.assess(design, trained, scoring.episodes_key(seed), episodes, **options)
    assessing.write(assessment, Path(out or Path(folder, "assessment")))
    return assessment.summary()
