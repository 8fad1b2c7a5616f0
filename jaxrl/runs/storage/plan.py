"""`sweep.json`: the trials that a sweep has chosen, and which members train together."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError, require_format
from jaxrl.runs.config.options import SWEEP_OPTIONS
from jaxrl.runs.config.settings import Config
from jaxrl.runs.config.syntax import FORMAT
from jaxrl.runs.storage import folder, processes
from jaxrl.runs.storage.checkpoints import Checkpoints


@dataclasses.dataclass
class Plan:
    """Member `i` is trial `i // len(seeds)` with seed `seeds[i % len(seeds)]`.

    Attributes:
        batches: for each, its `members` and the `width` of the program that trains them. Results
            depend on these in their last bits, so a resumed sweep keeps them.
    """

    path: Path
    seeds: list[int]
    trials: list[Config] = dataclasses.field(default_factory=list)
    batches: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @staticmethod
    def read(path: Path) -> "Plan":
        file = path / "sweep.json"
        require_format(file, folder.read_json(file).get("format", FORMAT), FORMAT)
        stored = folder.read_json(file, "seeds", "trials", "batches")
        return Plan(path, stored["seeds"], stored["trials"], stored["batches"])

    def write(self) -> None:
        content = {"seeds": self.seeds, "trials": self.trials, "batches": self.batches}
        if processes.is_first():  # not as strict JSON, which would lose a setting of infinity
            folder.replace_file(self.path / "sweep.json", json.dumps({"format": FORMAT} | content))

    def ranked(self) -> list[tuple[Config, float]] | None:
        """Each trial's settings and score, best first; None until the sweep has finished."""
        if not (self.path / "summary.json").exists():
            return None
        ranking = folder.read_json(self.path / "summary.json", "ranking")["ranking"]
        return [
            (self.member(row["best_member"])[0], math.nan if row["iqm"] is None else row["iqm"])
            for row in ranking
        ]

    def checkpoints(self, batch: int) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / f"batch-{batch}")

    def member(self, index: int) -> tuple[Config, int]:
        """A member's settings and seed."""
        trial, repeat = divmod(index, len(self.seeds))
        return self.trials[trial], self.seeds[repeat]


def member_layers(config: Config, settings: Config, seed: int) -> list[Config]:
    """The request for the single run that a sweep's member is."""
    own = [name for name in config if name in SWEEP_OPTIONS or name.startswith("sweep.")]
    shared = {name: value for name, value in config.items() if name not in own}
    return [shared | {"preset": False}, settings | {"seed": seed}]


def run_folder(path: Path, member: int | None = None) -> Path:
    """In a sweep whose members are runs of their own, a member's folder; by default the best's."""
    path, member = split_member(path) if member is None else (path, member)
    if not (path / "sweep.json").exists():
        return path
    if member is None:
        if not (path / "summary.json").exists():
            raise UsageError(f"The sweep {path} is unfinished: name a member, as in {path}/0.")
        member = folder.read_json(path / "summary.json", "ranking")["ranking"][0]["best_member"]
    if not folder.is_run(own := member_folder(path, member)):
        raise UsageError(f"{path} has no member {member}.")
    return own


def member_folder(path: Path, member: int) -> Path:
    return path / f"member-{member}"


def split_member(path: Path) -> tuple[Path, int | None]:
    """`<sweep>/3` as that sweep and 3; any other path as it is."""
    if path.name.isdecimal() and (path.parent / "sweep.json").exists():
        return path.parent, int(path.name)
    return path, None
