"""Several learners on several envs: a sweep for each pair, and one report of them all."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl import agents
from jaxrl.core.settings import coerce
from jaxrl.errors import UsageError, best_effort, blaming, logger
from jaxrl.runs import aggregates
from jaxrl.runs.config.naming import make_env
from jaxrl.runs.config.recipe import recipe_of
from jaxrl.runs.config.resolved import override
from jaxrl.runs.config.settings import Config, joined
from jaxrl.runs.config.syntax import to_yaml
from jaxrl.runs.engine import scoring
from jaxrl.runs.kinds.standard.settings import resolve
from jaxrl.runs.logs.callbacks import Callback
from jaxrl.runs.requests import PathLike
from jaxrl.runs.storage import folder, processes
from jaxrl.runs.storage.benchmarks import AXES, by_name, cell_path, is_benchmark
from jaxrl.runs.storage.weights import StoredMember
from jaxrl.runs.sweeps.sweeping import Sweep, check_sweep, run_sweep

_SCALE = ("random_returns", "expert_returns")
_NOT_HANDED_ON = (*AXES, *(f"sweep.{axis}" for axis in AXES), *_SCALE, "format")


def run_benchmark(
    layers: list[Config], out: PathLike | None, callbacks: Sequence[Callback], progress: bool
) -> Sweep:
    asked = joined(layers)
    learners, envs = (by_name(asked, axis) for axis in AXES)
    scale = [_for_each_env(name, asked.get(name), envs) for name in _SCALE]
    with folder.claimed(out, "benchmark") as path:
        if (stored := folder.stored_config(path)) is not None and not is_benchmark(stored):
            raise UsageError(f"{path} holds a run that is no benchmark. Name a new folder.")
        cells = {}
        for (env, source), learner in itertools.product(envs.items(), learners):
            cell = cell_path(path, learner, env)
            # Continued by its folder, a sweep keeps the preset that it began with.
            begun = folder.stored_config(cell) if "format" in asked else None
            own = {"learner": learners[learner], "env": source} | _settings(
                asked, learner, learners
            )
            cells[learner, env] = override(begun or {}, own)
            with blaming(f"{learner} on {env}"):  # before the first one trains
                check_sweep(cells[learner, env], cell)
        if processes.is_first():
            rest = {k: v for k, v in asked.items() if k in _SCALE or k not in _NOT_HANDED_ON}
            lists = {"learner": list(learners.values()), "env": list(envs.values())}
            folder.replace_file(path / "config.yaml", to_yaml(lists | rest))
        sweeps = {
            names: run_sweep(request, cell_path(path, *names), callbacks, progress)
            for names, request in cells.items()
        }
        summary = _summary(list(learners), list(envs), sweeps, *scale)
        folder.write_json(path / "summary.json", summary)
        for kind in ("curves", "benchmark") if processes.is_first() else ():
            with best_effort(picture := path / f"{kind}.png"):
                from jaxrl.runs.analysis.plotting import plot

                plot(path, kind=kind, out=picture)  # type: ignore[arg-type]
    return Sweep(path, summary)


def _for_each_env(name: str, given: Any, envs: Config) -> list[float | None]:
    returns = [None] * len(envs) if given is None else coerce(name, given, tuple[float | None, ...])
    if len(returns) != len(envs):
        raise UsageError(f"{name} needs a return, or null, for each of {', '.join(envs)}.")
    return list(returns)


def _settings(asked: Config, learner: str, learners: Config) -> Config:
    """A setting goes to the learners that have it, and `<learner>.<setting>` to that one alone."""
    shared, own = {}, {}
    for name, value in asked.items():
        swept, setting = "sweep." * name.startswith("sweep."), name.removeprefix("sweep.")
        owner = next((x for x in learners if setting.startswith(f"{x}.")), None)
        root = setting.partition(".")[0]
        takers = [x for x in learners if recipe_of(learners[x]).takes(root)]
        if owner == learner:
            own[swept + setting.removeprefix(f"{owner}.")] = value
        elif name not in _NOT_HANDED_ON and owner is None and (learner in takers or not takers):
            shared[name] = value
    replaced = {prefix + name.removeprefix("sweep.") for name in own for prefix in ("", "sweep.")}
    return {name: value for name, value in shared.items() if name not in replaced} | own


def _summary(
    learners: list[str],
    envs: list[str],
    sweeps: dict[tuple[str, str], Sweep],
    lows: list[float | None],
    highs: list[float | None],
) -> dict[str, Any]:
    by_pair = {names: _of_best_trial(sweep) for names, sweep in sweeps.items()}
    returns = {x: np.array([by_pair[x, env] for env in envs]).T for x in learners}
    scale = {}
    for column, (env, low, high) in enumerate(zip(envs, lows, highs, strict=True)):
        seen = np.concatenate([x[:, column] for x in returns.values()])
        low = _random_return(sweeps[learners[0], env].folder) if low is None else low
        scale[env] = _ends(env, low, high, seen[np.isfinite(seen)])
    zero, one = np.array(list(scale.values())).T
    # A run that diverged scores as a random policy does.
    scores = {x: np.where(np.isfinite(r), (r - zero) / (one - zero), 0) for x, r in returns.items()}
    return {
        "learners": learners,
        "envs": envs,
        "scale": scale,
        "returns": {x: dict(zip(envs, r.T.tolist(), strict=True)) for x, r in returns.items()},
        "scores": {x: dict(zip(envs, s.T.tolist(), strict=True)) for x, s in scores.items()},
        "diverged": {x: int((~np.isfinite(r)).sum()) for x, r in returns.items()},
    } | aggregates.report(scores)


def _of_best_trial(sweep: Sweep) -> list[float]:
    members = sweep.summary["members"]
    return [members[index]["eval_return"] for index in sweep.summary["ranking"][0]["members"]]


def _random_return(path: Path) -> float:
    """On the episodes that the sweep's members were evaluated on."""
    stored = StoredMember.find(path).layers
    config = resolve(stored)
    env = make_env(config)
    episodes, chance = config.options.eval_episodes, agents.random_agent(env.action_space)
    return float(scoring.score(config, env, chance, 0, episodes, greedy=False).returns.mean())


def _ends(env: str, low: float, high: float | None, seen: np.ndarray) -> tuple[float, float]:
    """The returns that score 0 and 1."""
    best = float(seen.max(initial=low)) if high is None else high
    if best > low:
        return low, best
    logger.warning(
        "On %s, %g is no better than random: scores are returns minus %g.", env, best, low
    )
    return low, low + 1
