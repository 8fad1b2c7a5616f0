"""Population-based training (Jaderberg et al. 2017): the worst members start anew from the best.

The trials of one seed are a population, and train as one program. After each evaluation the worst
copy the whole state of one of the best (exploit), and then change its settings (explore).
"""

import dataclasses
import functools
import json
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import trees
from jaxrl.core.keys import derive_key
from jaxrl.runs.config.options import SweepOptions
from jaxrl.runs.config.settings import Config
from jaxrl.runs.engine.compiled import PROGRESS_AXES
from jaxrl.runs.engine.loop import Loop
from jaxrl.runs.engine.program import Program, Progress
from jaxrl.runs.engine.session import Session
from jaxrl.runs.logs.member import Member
from jaxrl.runs.storage import processes
from jaxrl.runs.storage.checkpoints import Checkpoints, Notes
from jaxrl.runs.storage.lineage import Generation, ancestry
from jaxrl.runs.sweeps.search import Interval

Domains = dict[str, Interval | list[Any]]


def choose_parents(key: Array, scores: Array, fraction: float) -> Array:
    """`[members]` whom each continues from: itself, or for the worst, one of the best.

    A member that has diverged, whose score is NaN, always counts among the worst.
    """
    members, is_sound = jnp.arange(len(scores)), ~jnp.isnan(scores)
    count = max(int(fraction * len(scores)), 1)
    order = jnp.argsort(jnp.where(is_sound, -scores, jnp.inf), stable=True)
    donors = order[jax.random.randint(key, scores.shape, 0, jnp.clip(is_sound.sum(), 1, count))]
    is_among_worst = jnp.argsort(order) >= len(scores) - count
    # Where scores tie, as when all have solved the task, there is nothing to gain.
    is_behind = (is_among_worst & (scores < scores[donors])) | (~is_sound & is_sound[donors])
    return jnp.where(is_behind, donors, members)


def explore(
    key: Array, values: Array, domain: Interval | list[Any], options: SweepOptions
) -> Array:
    """`[members]` values moved a step up or down within their domain, or drawn from it anew."""
    up_key, anew_key, place_key = jax.random.split(key, 3)
    direction = jax.random.rademacher(up_key, values.shape, jnp.float32)
    anew = jax.random.bernoulli(anew_key, options.pbt_resample, values.shape)
    drawn = jax.random.uniform(place_key, values.shape, jnp.float32)
    if not isinstance(domain, Interval):
        listed = jnp.float32(sorted(domain))
        beside = jnp.abs(values[:, None] - listed).argmin(1) + direction
        place = jnp.where(anew, drawn * len(listed), beside).astype(jnp.int32)
        return listed[jnp.clip(place, 0, len(listed) - 1)]
    scale, unscale = (jnp.log, jnp.exp) if domain.kind == "log" else (jnp.asarray, jnp.asarray)
    low, high = scale(domain.low), scale(domain.high)
    beside = scale(values) + direction * options.pbt_step * (high - low)
    moved = unscale(jnp.where(anew, low + drawn * (high - low), beside))
    moved = jnp.clip(moved, domain.low, domain.high).astype(jnp.float32)
    return moved.round() if domain.kind == "int" else moved


def next_generation(
    domains: Domains,
    options: SweepOptions,
    size: int,
    progress: Progress,
    settings: dict[str, Array],
    scores: Array,
    seed: Array,
) -> tuple[Progress, dict[str, Array], Array]:
    """Exploit and explore among the first `size` members. Any others only fill the devices."""
    key = jax.random.fold_in(derive_key(jax.random.key(seed)), progress.state.clock)
    parent_key, *keys = jax.random.split(key, 1 + len(domains))
    members = jnp.arange(len(scores))
    parents = members.at[:size].set(choose_parents(parent_key, scores[:size], options.pbt_fraction))
    clock, own_keys = progress.state.clock, progress.state.key
    copied = jax.tree.map(lambda x: x if x is clock else x[parents], progress)
    state = copied.state._replace(key=own_keys)
    explored = {
        name: explore(key, settings[name][parents], domain, options)
        for (name, domain), key in zip(sorted(domains.items()), keys, strict=True)
    }
    before = {name: settings[name] for name in domains}
    changed = trees.where(parents != members, explored, before)
    return copied._replace(state=state), settings | changed, parents


class PopulationLoop(Loop):
    """A loop whose members exploit and explore after each evaluation but the last.

    A checkpoint comes before its evaluation, so a resumed loop makes the same choices again.
    """

    def __init__(
        self,
        program: Program,
        members: Sequence[Member],
        store: Checkpoints,
        session: Session,
        domains: Domains,
        options: SweepOptions,
    ) -> None:
        # A member's settings change, so the logs hold them as metrics and not in its label.
        unlabelled = [dataclasses.replace(member, settings={}) for member in members]
        super().__init__(program, unlabelled, store, session)
        self._names, count = list(domains), len(members)
        first = [member.settings for member in members]
        self.generations = [Generation(0, [None] * count, list(range(count)), first)]
        self._evolve = jax.jit(
            functools.partial(next_generation, domains, options, count),
            out_shardings=self.layout.shardings((PROGRESS_AXES, 0, 0)),
            donate_argnums=0,
        )

    def _notes(self) -> Notes:
        return super()._notes() | {"generations": json.dumps(self.generations)}

    def _recall(self, notes: Notes) -> None:
        super()._recall(notes)
        self.generations = [Generation(*each) for each in json.loads(notes["generations"])]
        now = [{name: np.float32(x[name]) for name in x} for x in self.generations[-1].settings]
        placed = self.layout.place(self.layout.stack(now))
        self.args = self.args._replace(settings=self.args.settings | placed)

    def _write_row(self, iteration: int, columns: dict[str, np.ndarray]) -> None:
        now = self.generations[-1].settings
        own = {f"setting/{name}": np.array([x[name] for x in now], float) for name in self._names}
        super()._write_row(iteration, columns | own)

    def _evaluated(self, scores: np.ndarray) -> None:
        count = len(self.members)
        parents, settings = list(range(count)), self.generations[-1].settings
        if self.iteration < self.last:
            given = self.layout.place(scores.astype(np.float32)), np.int32(self.members[0].seed)
            self.progress, traced, chosen = self._evolve(self.progress, self.args.settings, *given)
            self.args = self.args._replace(settings=traced)
            traced, chosen, diverged_at = processes.fetch(
                (traced, chosen, self.progress.diverged_at)
            )
            parents = chosen[:count].tolist()
            settings = [
                settings[n] if parents[n] == n else {x: _short(traced[x][n]) for x in self._names}
                for n in range(count)
            ]
            self._diverged -= {x.index for n, x in enumerate(self.members) if not diverged_at[n]}
        noted = [None if math.isnan(x) else x for x in scores[:count].tolist()]
        self.generations.append(Generation(self.steps, noted, parents, settings))

    def _results(self) -> list[Config]:
        results = super()._results()
        for place, result in enumerate(results):
            line = zip(self.generations, ancestry(self.generations, place), strict=True)
            schedule = [{"steps": each.steps, **each.settings[n]} for each, n in line]
            final = self.generations[-1].settings[place]
            result |= final | {"settings": final, "schedule": schedule[:-1]}
        return results


def _short(value: np.float32) -> float:
    """The float with the fewest digits that stands for this float32."""
    return float(str(value))
