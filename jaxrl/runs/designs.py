"""A design's skills as the stages of one folder."""

import dataclasses
from pathlib import Path

from jaxrl.core.errors import UsageError, unknown_name
from jaxrl.core.policy import Policy
from jaxrl.runs import assessing, build, scoring, stages
from jaxrl.runs.config import Config, section
from jaxrl.runs.options import OPTIONS, Options
from jaxrl.runs.stages import Run
from jaxrl.teaching import Design


def design_of(config: Config) -> Design:
    """The design that a config holds or names, on the env as the config changes it."""
    design = config["design"]
    if isinstance(design, str):
        design = build.named("design", design, section(config, "design"))
    if not isinstance(design, Design):
        raise UsageError(f"design={config['design']} must give a jaxrl.teaching.Design.")
    if "env" not in config and not section(config, "env"):
        return design
    return dataclasses.replace(design, env=build.make_env({"env": design.env} | config))


class SkillCourse(stages.Course):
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
        trained, options = _policies(done), Options.of(self.config)
        env, policy = self.design.env, self.design.policy(trained)
        scores = scoring.score(self.config, env, policy, 0, options.eval_episodes, greedy=True)
        summary = stages.totals(done) | {
            "eval_return": float(scores.returns.mean()),
            "eval_figures": {name: float(x.mean()) for name, x in scores.figures.items()},
        }
        episodes = min(options.eval_episodes, assessing.EPISODES)
        assessing.write(
            self.design, trained, path / "assessment", episodes, steps=options.eval_steps
        )
        return Run(path, summary, policy)


_OWN = ("design", "env", "order")


def _policies(done: dict[str, Run]) -> dict[str, Policy]:
    return {name: run.policy for name, run in done.items()}
