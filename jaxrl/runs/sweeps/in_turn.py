"""A sweep of members that are too large to train together: each is a run, one after another."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError, blaming
from jaxrl.runs.config.options import SWEEP_OPTIONS
from jaxrl.runs.config.resolved import RunConfig
from jaxrl.runs.config.settings import Config, label_words
from jaxrl.runs.config.syntax import to_yaml
from jaxrl.runs.engine.session import write_summary
from jaxrl.runs.kinds.registry import kind_of
from jaxrl.runs.logs.callbacks import Callback, CsvLog, Row
from jaxrl.runs.logs.member import Member
from jaxrl.runs.requests import PathLike
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.plan import Plan, member_folder, member_layers
from jaxrl.runs.storage.resuming import continuing
from jaxrl.runs.sweeps import ranking
from jaxrl.runs.sweeps.search import Search
from jaxrl.runs.sweeps.sweeping import Sweep
from jaxrl.runs.training import train

_SECONDS = ("train_seconds", "compile_seconds")


def _resolve(layers: list[Config]) -> RunConfig:
    """The settings that the members share, with the sweep's own."""
    own = [
        {k: v for k, v in x.items() if k in SWEEP_OPTIONS or k.startswith("sweep.")} for x in layers
    ]
    shared = [{k: v for k, v in x.items() if k not in y} for x, y in zip(layers, own, strict=True)]
    sweep = {"seeds": 1} | {name: x for layer in own for name, x in layer.items()}
    first = Search.of(sweep | {"seed": 0}).extremes()[0]
    config = kind_of([*shared, first]).resolve([*shared, first])
    return RunConfig({k: v for k, v in config.items() if k not in first} | sweep, config.asked)


def _request(config: Config, settings: Config, seed: int) -> list[Config]:
    shared, own = member_layers(config, settings, seed)
    return [{name: x for name, x in shared.items() if name != "preset"}, own]


def run_in_turn(
    layers: list[Config], out: PathLike | None, callbacks: Sequence[Callback], progress: bool
) -> Sweep:
    config, kind = _resolve(layers), kind_of(layers)

    def check(settings: Config) -> None:
        with blaming(" ".join(label_words(settings)) or "The sweep"):
            kind.build(kind.resolve(_request(config, settings, 0)))

    search = Search.of(config)
    if search.method == "pbt":
        raise UsageError("A population trains at once, which language models are too large for.")
    for settings in search.extremes():
        check(settings)
    with folder.claimed(out, kind.title(config)) as path:
        horizon = {name: x for name, x in config.items() if name == "anneal_steps"}
        config = continuing(path, config, _resolve) | horizon  # which each run keeps by itself
        folder.replace_file(path / "config.yaml", to_yaml(config))
        plan = Plan.read(path) if (path / "sweep.json").exists() else Plan(path, list(search.seeds))
        members: list[dict[str, Any]] = []
        logs, repeats = [CsvLog(path / "metrics.csv"), *callbacks], len(plan.seeds)
        try:
            for index in range(search.trials * repeats):
                if index == len(plan.trials) * repeats:
                    plan.trials += search.ask(
                        plan.trials, ranking.scores_of(members, repeats), check
                    )
                    plan.write()
                settings, seed = plan.member(index)
                relays = [_Relay(log, index, path, settings) for log in logs]
                request = _request(config, settings, seed)
                result = train(request, member_folder(path, index), relays, progress).summary
                identity = {"member": index, "seed": seed} | settings | {"settings": settings}
                members.append(identity | result)
        finally:
            for log in logs:
                log.close()
        totals = {name: sum(x[name] for x in members) for name in (*_SECONDS, "steps")}
        ranked = {"ranking": ranking.rank(ranking.trials_of(members, repeats)), "members": members}
        return Sweep(path, write_summary(path, totals | ranked, members[0]["devices"]))


@dataclasses.dataclass
class _Relay(Callback):
    """Tells a log of a run as of a sweep's member."""

    callback: Callback
    index: int
    folder: Path
    settings: Config

    def start(self, member: Member, steps: int) -> None:
        self._member = Member(self.index, member.config, None, self.folder, self.settings)
        self.callback.start(self._member, steps)

    def log(self, member: Member, row: Row) -> None:
        self.callback.log(self._member, row)

    def finish(self, member: Member, result: dict[str, Any]) -> None:
        self.callback.finish(self._member, result)
