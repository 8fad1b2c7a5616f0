"""Store a small run of each kind, for every later version to load and resume.

Run this once for each release. What is stored already is never written again.
"""

import contextlib
import json
import shutil
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.language.episodes import Turn
from jaxrl.language.exchanges import Exchange
from jaxrl.language.sql.feedback import Feedback
from jaxrl.language.sql.schema import Database
from jaxrl.runs.storage.checkpoints import Checkpoints
from tests.language import tiny

STORED = Path(__file__).parents[1] / "tests" / "promises" / "stored"
HERE = "/stored"  # stands for the folder, in the paths that configs hold

_SMALL = {"preset": False, "hidden": [4], "eval_episodes": 4, "eval_every": 64, "log_every": 32}
_POLE = _SMALL | {"env": {"name": "CartPole-v1", "max_steps": 40}, "steps": 64}
_SWING = _POLE | {"env": {"name": "Pendulum-v1", "max_steps": 8}}
_PPO = {"learner": "ppo", "num_envs": 2, "rollout_length": 8, "num_minibatches": 2}
_REPLAY = {"batch_size": 4, "buffer_size": 128, "warmup_steps": 8}
_SEARCH = _SMALL | {"learner": "es", "population": 4, "num_envs": 4, "steps": 512}
_TASKS = [{"name": "Pendulum-v1", "max_steps": 8, "g": g} for g in (5.0, 20.0)]
_LANGUAGE = {"model": "model", "tasks": "tasks.jsonl", "reward": "tests.language.tiny:accuracy"}
RUNS: dict[str, dict[str, Any]] = {
    "on_policy": _SWING | _PPO | {"normalize_obs": True},
    "off_policy": _SWING | _REPLAY | {"learner": "sac"},
    "offline": _SWING | {"learner": "bc", "data": "data-v0", "batch_size": 4},
    "population": _POLE | {"learner": "es", "population": 4, "num_envs": 4, "steps": 320},
    "sequence": _SMALL | _PPO | {"sequence": _TASKS, "method": "ewc", "steps": 64},
    "stages": _SWING | _PPO | {"stages": {"light": {"env.g": 5.0}, "heavy": {"steps": 64}}},
    "design": {"learner": "tests.teaching.plants:tree"},
    "language": _LANGUAGE
    | {"learner": "grpo", "iterations": 2, "lora_rank": 2, "learning_rate": 0.01}
    | {"num_envs": 8, "group_size": 4, "rollout_length": 2},
    "imitation": {"model": "model", "tasks": "tasks.jsonl"}
    | {"learner": "sft", "iterations": 2, "lora_rank": 2, "num_envs": 2, "rollout_length": 4},
    "distributional": _POLE | _REPLAY | {"learner": "c51", "atoms": 5},
    "batch_norm": _SWING | _REPLAY | {"learner": "crossq"},
    "transform": _SWING | _PPO | {"transform": "normalize_rewards", "shared_torso": True},
    "wrapped": _PPO
    | _POLE
    | {"env": _POLE["env"] | {"wrap": {"frame_stack": 2}, "randomize": {"gravity": [5, 15]}}},
    "own_learner": {k: x for k, x in _POLE.items() if k not in ("hidden", "preset")}
    | {"learner": "tests.runs.own:algo", "weight": 0.5, "steps": 256},
    "multi_agent": _SMALL
    | _PPO
    | {"learner": "mappo", "env": "tests.learners.teams:Signals", "steps": 64},
    "gymnasium": _SWING | _PPO | {"env": {"name": "gymnasium/Pendulum-v1", "max_steps": 8}},
    "nodes": _SEARCH
    | {"env": {"name": "cluster/trace", "trace": "jobs.csv", "cluster": "nodes.csv", "count": 16}},
    "placement": _SEARCH
    | {"env": "cluster/placement", "agent": "node_scorer", "hidden": [], "rollout_length": 64},
}


def store(folder: Path) -> None:
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):
        jaxrl.runs.collect("random", env=_SWING["env"], episodes=3, out="data-v0")
        Path("tasks.jsonl").write_text("\n".join(map(json.dumps, tiny.rows(answer="xY"))))
        shutil.copytree(tiny.folder(), "model")
        _write_cluster()
        for name, settings in RUNS.items():
            jaxrl.run(**settings, out=name)
        jaxrl.run(**RUNS["language"], mode="collect", out="collected")
        Path("collected", "experience.jsonl").rename("experience.jsonl")
        shutil.rmtree("collected")
        jaxrl.sweep(**RUNS["on_policy"], over={"learning_rate": [1e-3, 1e-1]}, out="sweep")
        rates = {"learning_rate": "log(1e-4, 1e-1)"}
        population = {"search": "pbt", "trials": 4, "eval_every": 32}
        jaxrl.sweep(**RUNS["on_policy"] | population, over=rates, out="pbt")
        jaxrl.sweep(**_POLE | _PPO | {"learner": "ppo,a2c"}, seeds=2, out="benchmark")
        language = {k: x for k, x in RUNS["language"].items() if k != "learning_rate"}
        jaxrl.sweep(**language, over={"learning_rate": [0.0, 0.01]}, out="language_sweep")
        jaxrl.runs.tune("jobs.csv", "features", cluster="nodes.csv", iterations=2, out="tuned")
        _fill_buffer("buffer.db")
    _trim(folder)


def _write_cluster() -> None:
    Path("nodes.csv").write_text("name,count,cpus,gpus\nnode,2,4,2\n")
    jobs = (f"{40 * n},{30 + 97 * n % 400},{1 + n % 4},600,{n % 2},u{n % 3}\n" for n in range(96))
    Path("jobs.csv").write_text("submit,run,size,estimate,gpus,user\n" + "".join(jobs))


def _fill_buffer(path: str) -> None:
    """A group of two episodes, as `jaxrl serve` leaves it for a trainer."""
    feedback = Feedback(Database(path, tiny.model().agent))
    for reward, name in enumerate("ab"):
        feedback.record([Exchange(name, 0, 0, Turn([5], [6], [-1.0]), False)])
        feedback.reward([name], float(reward), "task", None)
    feedback.commit()
    feedback.database.close()


def _trim(folder: Path) -> None:
    """Keep the newest checkpoints, and nothing that names this machine or is only a picture."""
    for path in [folder / "model", *folder.rglob("tensorboard"), *folder.rglob("assessment")]:
        shutil.rmtree(path)
    for path in [*folder.rglob(".lock"), *folder.rglob("*.png"), folder / "tuned" / "schedule.csv"]:
        path.unlink()
    for parent in {path.parents[1] for path in folder.rglob("_CHECKPOINT_METADATA")}:
        for steps in Checkpoints(parent).steps()[1:]:
            shutil.rmtree(parent / str(steps))
    for path in [*folder.rglob("config.yaml"), *folder.rglob("*.json*")]:
        path.write_text(path.read_text().replace(str(folder), HERE))


if __name__ == "__main__":
    store(STORED.resolve() / f"release-{jaxrl.__version__}")
