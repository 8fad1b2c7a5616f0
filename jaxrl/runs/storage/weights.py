"""The weights of a run, of a sweep's member, or of a run's last stage."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxrl.core import PyTree, Variables
from jaxrl.errors import UsageError
from jaxrl.runs.config.options import is_sweep
from jaxrl.runs.config.settings import Config
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.benchmarks import refuse_benchmark
from jaxrl.runs.storage.checkpoints import Checkpoints, MismatchError
from jaxrl.runs.storage.lineage import is_population
from jaxrl.runs.storage.plan import Plan, member_layers, split_member
from jaxrl.runs.storage.stage_folders import last_stage


class StoredMember(NamedTuple):
    """One member of a folder: the request that trained it, and its place in the checkpoints."""

    layers: list[Config]
    checkpoints: Checkpoints
    width: int | None = None
    position: int = 0

    @staticmethod
    def find(path: Path, member: int | None = None) -> "StoredMember":
        if member is None:
            path, member = split_member(path)
        path = last_stage(path)
        config = folder.require_run(path)
        refuse_benchmark(path, config)
        if not is_sweep(config):
            if member:
                raise UsageError(f"{path} is a single run, so it has no member {member}.")
            return StoredMember([config], Checkpoints(path / "checkpoints"))
        if member is None:
            if not (path / "summary.json").exists():
                raise UsageError(f"The sweep {path} is unfinished: name a member, as in {path}/0.")
            member = folder.read_json(path / "summary.json", "ranking")["ranking"][0]["best_member"]
        plan = Plan.read(path)
        for number, batch in enumerate(plan.batches):
            if member in batch["members"]:
                settings, seed = plan.member(member)
                if is_population(config) and (path / "summary.json").exists():  # they have changed
                    members = folder.read_json(path / "summary.json", "members")["members"]
                    settings = members[member]["settings"]
                own = member_layers(config, settings, seed)
                position = batch["members"].index(member)
                return StoredMember(own, plan.checkpoints(number), batch["width"], position)
        count = sum(len(batch["members"]) for batch in plan.batches)
        raise UsageError(f"{path} has no member {member}; it has {count}, numbered from 0.")

    def network(self, name: str, template: Variables) -> Variables:
        return self._read(f"progress.state.networks.{name}.variables", template)

    def networks_that_fit(self, templates: dict[str, Variables]) -> dict[str, Variables]:
        """The actor, and those of the other networks that this run has in the same shape."""
        found = {"actor": self.network("actor", templates["actor"])}
        for name in templates.keys() - {"actor"}:
            with contextlib.suppress(MismatchError):
                found[name] = self.network(name, templates[name])
        return dict(sorted(found.items()))

    def actor(self, template: PyTree, best: bool, part: str = "") -> PyTree:
        """Its variables, or the part of them with this path, such as `.params`."""
        if not best:
            return self._read(f"progress.state.networks.actor.variables{part}", template)
        if not self._read("best.iterations", np.int64(0)):
            raise UsageError("No evaluation chose best weights here. Train with --eval-every.")
        return self._read(f"best.variables{part}", template)

    def _read(self, path: str, template: PyTree) -> PyTree:
        members = () if self.width is None else (self.width,)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(members + x.shape, x.dtype), template)
        tree, _ = self.checkpoints.restore(shapes, path)
        return tree if self.width is None else jax.tree.map(lambda x: x[self.position], tree)
