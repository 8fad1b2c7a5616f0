"""A sequence's tasks as the stages of one folder."""

import functools
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import continual
from jaxrl.continual import Method, Scores, Tasks, scores
from jaxrl.continual.method import Place
from jaxrl.continual.sequential import part
from jaxrl.core import Env, Named, Variables
from jaxrl.core.env import example_inputs
from jaxrl.core.settings import Count, coerce
from jaxrl.core.stepping import simulator
from jaxrl.errors import UsageError, best_effort, logger, unknown_name
from jaxrl.learners import Learner
from jaxrl.learners.networks import init_networks
from jaxrl.runs.config import naming
from jaxrl.runs.config.fingerprint import differ
from jaxrl.runs.config.naming import make_env
from jaxrl.runs.config.options import is_sweep
from jaxrl.runs.config.resolved import override
from jaxrl.runs.config.settings import Config, flatten, joined, section, storable, whole_paths
from jaxrl.runs.engine.scoring import episodes_key
from jaxrl.runs.kinds.kind import Loaded, Saved
from jaxrl.runs.kinds.stage_plan import StagePlan, merged, totals
from jaxrl.runs.kinds.standard.build import make_learner
from jaxrl.runs.kinds.standard.kind import EnvRuns
from jaxrl.runs.kinds.standard.settings import resolve
from jaxrl.runs.storage import folder, processes
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.runs.storage.folder import Run

METHODS: dict[str, Callable[..., Method]] = {
    name: getattr(continual, name)
    for name in ("finetune", "scratch", "keep", "l2", "ewc", "progressive", "packnet", "csp")
}
SEQUENCES: dict[str, Callable[..., Tasks]] = {"cartpoles": continual.cartpoles} | {
    f"cheetahs/{kind}": functools.partial(continual.cheetahs, kind)
    for kind in ("forgetting", "transfer", "distraction", "composability")
}
_SCORES = ("scores", "untrained_scores", "size")
_OWN = ("sequence", "method", "env", "baseline", "order")


def _tasks_of(config: Config) -> Tasks:
    """The tasks, with the config's `env.…` settings in each."""
    if "env" in config:
        raise UsageError(f"A sequence names its own envs: drop {storable(config['env'])}.")
    found, shared = config["sequence"], flatten({"env": section(config, "env")})
    found = naming.build(config, "sequence", SEQUENCES) if isinstance(found, str) else found

    def env_of(task: Any) -> Env:
        return make_env(shared | {"env": None} | flatten({"env": task}))

    if isinstance(found, Tasks):
        envs, tests = (list(map(env_of, x)) for x in (found.envs, found.tests))
        return Tasks(envs, found.names, tests, found.score)
    own = {} if isinstance(config["sequence"], str) else section(config, "sequence")
    for name in own.keys() - {"names", "score"}:
        raise unknown_name("setting of a list of tasks:", name, ("names", "score"))
    return Tasks([env_of(task) for task in coerce("sequence", found, tuple)], **own)


class TaskPlan(StagePlan):
    """Each stage trains with what its method has made of those before."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config = {"method": "finetune"} | config | whole_paths(config, ["baseline"])
        self.tasks = _tasks_of(config)
        self.method = coerce("method", naming.build(config, "method", METHODS), Method)
        self._stages = {
            f"task_{task + 1}{suffix}": (task, share)
            for task in range(len(self.tasks))
            for suffix, share in self.method.phases.items()
        }
        known = [f"task_{task + 1}" for task in range(len(self.tasks))]
        for name in set(self.names) - set(known):
            raise unknown_name("task", name, known)
        self.names, self.config = list(self._stages), config | {"order": list(self._stages)}
        self._places = [Place(self.method, len(self.tasks))]
        first = resolve(self.layers(self.names[0], None))
        if is_sweep(first) or first["init_from"] or first.get("num_envs") == "auto":
            raise UsageError("A sequence takes no sweep, init_from or num_envs=auto.")
        self._first = make_learner(first, first["env"])
        self._options = options = first.options
        self._scoring = self.tasks, episodes_key(0), options.eval_episodes, options.eval_steps
        self._untrained = functools.cache(lambda: scores.untrained_row(self._first, *self._scoring))
        self.method.check(self._first, len(self.tasks))

    def check(self, stored: Config | None) -> None:
        for name in (stored or self.config).keys() | self.config.keys():
            before, now = (storable((x or self.config).get(name)) for x in (stored, self.config))
            if name.partition(".")[0] in ("method", "sequence") and differ(before, now):
                raise UsageError(f"This folder has {name}={before}, not {now}. Name a new one.")
        if self.config.get("baseline") is not None:
            self._check_baseline(Path(str(self.config["baseline"])))
        if self.tasks.score is not None:  # only episodes show which figures there are
            self._untrained()

    def _request(self, task: int) -> list[Config]:
        return [*self.asked(f"task_{task + 1}", but=_OWN), {"env": self.tasks.envs[task]}]

    def layers(self, stage: str, done: dict[str, Run] | None) -> list[Config]:
        task, share = self._stages[stage]
        asked = self._request(task)
        if share < 1:
            whole = make_learner(resolve(asked), self.tasks.envs[task]).steps
            asked.append({"steps": part(whole, share)})
        if done is None:
            return asked
        folders = [run.folder for run in done.values()]
        return [*asked, self._placed(stage, self.place_after(folders))]

    def _placed(self, stage: str, place: Place) -> Config:
        return {"env": self.method.env(place, self.tasks.envs[place.task]), "place": place}

    def place_after(self, folders: list[Path]) -> Place:
        """Where the sequence stands after the stages that finished in these folders."""
        for stage, path in list(zip(self.names, folders, strict=False))[len(self._places) - 1 :]:
            place = self._places[-1]
            config = resolve([*self.layers(stage, None), self._placed(stage, place)])
            learner = make_learner(config, config["env"])
            trained, steps = _trained(learner, path)
            measured = _stored(
                path / f"measured-{steps}.npz", self._measure, place, learner, trained
            )
            self._places.append(place.after(learner, trained, measured))
        return self._places[len(folders)]

    def _measure(self, place: Place, learner: Learner, trained: dict[str, Variables]) -> Named:
        measure = functools.partial(self.method.measure, place, learner)
        key = jax.random.key(self._options.seed)
        return simulator.compiled(learner.env, measure)(trained, key)

    def conclude(self, path: Path, done: dict[str, Run]) -> Run:
        place = self.place_after([run.folder for run in done.values()])
        rows = [scores.score_row(x, *self._scoring) for x in self._places[1:] if not x.phase]
        found = Scores(jnp.stack(rows), self._untrained(), scores.relative_size(place))
        metrics = {name: float(x) for name, x in found.summary(self._baseline()).items()}
        if processes.is_first():
            with best_effort(path / "scores.png"):
                from jaxrl.runs.kinds.continual import (
                    plots,
                )  # training does not wait for matplotlib

                plots.plot_scores(np.asarray(found.matrix), self.tasks.names, path / "scores.png")
        summary = totals(done) | {
            "eval_return": metrics["average_performance"],
            "eval_figures": metrics,
            "tasks": self.tasks.names,
            "scored_by": self.tasks.score or "return",
            "scores": found.matrix.tolist(),
            "untrained_scores": found.untrained.tolist(),
        }
        return Run(path, summary | metrics, place.policy(place.task - 1, self.tasks.envs[-1]))

    def _check_baseline(self, path: Path) -> None:
        is_scratch = folder.require_run(path).get("method") == "scratch"
        is_done = is_scratch and (path / "summary.json").is_file()
        summary = folder.read_json(path / "summary.json", *_SCORES) if is_done else {}
        theirs = [folder.require_run(path / stage) for stage in summary.get("stages", ())]
        same_tasks = not differ([x.get("env") for x in theirs], storable(self.tasks.envs))
        if not same_tasks or summary.get("scored_by") != (self.tasks.score or "return"):
            raise UsageError(
                f"baseline={path} must be a finished run with method=scratch, of the same tasks "
                "and scored in the same way."
            )
        steps = [resolve(self._request(task)).get("steps") for task in range(len(theirs))]
        if steps != [x.get("steps") for x in theirs]:
            logger.warning(
                "baseline=%s trained for other steps, so forward_transfer will be unfair.", path
            )

    def _baseline(self) -> Scores | None:
        if self.config.get("baseline") is None:
            return None
        summary = folder.read_json(Path(str(self.config["baseline"]), "summary.json"))
        return Scores(*(jnp.array(summary[x]) for x in _SCORES))


def _trained(learner: Learner, path: Path) -> tuple[dict[str, Variables], int]:
    """The variables of a finished stage's networks, and its steps."""
    if not (path / "summary.json").is_file():
        raise UsageError(f"{path.parent} has not finished {path.name}. Continue the run.")
    store, trained = Checkpoints(path / "checkpoints"), {}
    keys = [jax.random.key(0)] * len(learner.networks)
    fresh = functools.partial(
        init_networks, learner.networks, example_inputs(learner.env), keys, {}
    )
    for name, template in jax.eval_shape(fresh).items():
        under = f"progress.state.networks.{name}.variables"
        trained[name], _ = store.restore(template.variables, under)
    return jax.device_put(trained), store.steps()[0]


def _stored(path: Path, find: Callable[..., Named], *arguments: Any) -> Named:
    """Arrays that are found once. Finding them again, on other hardware, could give others."""
    if path.exists():
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return jax.device_put(dict(arrays))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UsageError(f"{path} is damaged ({error}). Delete it to measure anew.") from error
    found, content = find(*arguments), io.BytesIO()
    if found and processes.is_first():
        np.savez(content, **found)
        folder.replace_file(path, content.getvalue())
    return found


class ContinualKind(EnvRuns):
    def stage_plan(self, layers: list[Config]) -> StagePlan:
        if "sequence" not in joined(layers):
            raise UsageError(
                "A method is for a sequence of tasks. Name one, as in sequence=cartpoles."
            )
        return TaskPlan(merged(layers))

    def env_config(self, path: Path) -> Config:
        raise UsageError(f"{path} has a policy for each task. Score one: jaxrl eval {path} task=1")

    def open(self, saved: Saved) -> Loaded:
        """The test env and final policy of the task `task`, from 1; by default the last."""
        saved.refuse_member()
        if saved.best:
            raise UsageError("A sequence has no best weights: each task builds on the last ones.")
        stored, given = override(folder.require_run(saved.path), saved.overrides)
        asked, changes = given.pop("task", None), section(given, "env")
        plan = TaskPlan(stored | {k: v for k, v in given.items() if not k.startswith("env.")})
        count = len(plan.tasks)
        task = coerce("task", count if asked is None else asked, Count)
        if task > count:
            raise UsageError(f"task={task}, but {saved.path} has {count} tasks.")
        place = plan.place_after([saved.path / name for name in plan.names])
        env = plan.tasks.tests[task - 1]
        return Loaded(plan.config, env.replace(**changes), place.policy(task - 1, env))


KIND = ContinualKind()
