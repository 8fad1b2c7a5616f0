"""Train the stages of a plan one after another, in one folder."""

from collections.abc import Callable
from pathlib import Path

from jaxrl.errors import UsageError, blaming
from jaxrl.runs.config.resolved import RunConfig
from jaxrl.runs.config.settings import Config, storable
from jaxrl.runs.config.syntax import to_yaml
from jaxrl.runs.kinds.registry import kind_of
from jaxrl.runs.kinds.stage_plan import StagePlan
from jaxrl.runs.requests import PathLike
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.folder import Run
from jaxrl.runs.storage.stage_folders import begun_stages, stage_names


def train_stages(
    plan: StagePlan, out: PathLike | None, train_one: Callable[[list[Config], Path], Run]
) -> Run:
    kept = {name: _as_begun(plan, out, name) for name in plan.names}
    requests = {name: [*kept[name], *plan.layers(name, None)] for name in plan.names}
    configs = {name: kind_of(layers).resolve(layers) for name, layers in requests.items()}
    _check(configs)
    with folder.claimed(out, kind_of([plan.config]).title(plan.config)) as path:
        _require_same_past(path, configs)
        begun = [name for name in plan.names if (path / name / "checkpoints").is_dir()]
        plan.check(folder.stored_config(path) if begun else None)
        before = (path / "config.yaml").read_bytes() if begun else b""
        folder.replace_file(path / "config.yaml", to_yaml(plan.config))
        done: dict[str, Run] = {}
        for name in plan.names:
            try:
                layers = [*kept[name], *plan.layers(name, done)]
                result = done[name] = train_one(layers, path / name)
            except UsageError:
                if name in begun:  # it has refused the request, so the folder keeps the old one
                    folder.replace_file(path / "config.yaml", before)
                raise
            if result.summary["diverged_at"]:
                break
        else:
            result = plan.conclude(path, done)
        summary = result.summary | {"stages": {name: run.summary for name, run in done.items()}}
        folder.write_json(path / "summary.json", summary)
    return Run(path, summary, result.policy)


def _as_begun(plan: StagePlan, out: PathLike | None, stage: str) -> list[Config]:
    """Under a stored config a stage keeps the preset that it began with, though that is retuned."""
    if "format" not in plan.config or out is None or not Path(out, stage, "checkpoints").is_dir():
        return []
    stored = folder.require_run(Path(out, stage))
    return kind_of([stored]).begun_with(stored)


def _check(configs: dict[str, RunConfig]) -> None:
    """Name a later stage's mistake before the first one trains."""
    for name, config in configs.items():
        with blaming(f"In the stage {name}"):
            kind_of([config]).check_stage(config, next(iter(configs.values())))


def _require_same_past(path: Path, configs: dict[str, RunConfig]) -> None:
    """Each stage checks its own settings, but cannot know that another has built on it."""
    stored = folder.stored_config(path)
    if stored is None:
        return
    if "order" not in stored and not stage_names(stored):
        raise UsageError(f"{path} holds a run without stages. Name a new folder.")
    begun = begun_stages(path, stored)
    if begun != list(configs)[: len(begun)]:
        raise UsageError(f"{path} has begun the stages {', '.join(begun)}: keep those first.")
    for name in begun[:-1]:
        before, now = folder.require_run(path / name).get("steps"), configs[name].get("steps")
        if now is not None and before != storable(now):
            raise UsageError(f"The stage {name} cannot grow: the next one has started from it.")
