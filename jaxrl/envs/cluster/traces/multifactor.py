"""Slurm's multifactor priority, with every user in one account and with equal shares."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Agent
from jaxrl.envs.cluster.nodes import CPU
from jaxrl.envs.cluster.traces.details import Details
from jaxrl.envs.cluster.traces.env import WEEK, TraceReplay
from jaxrl.envs.cluster.traces.priorities import Queue, by_priority
from jaxrl.envs.cluster.traces.sites import slurm_conf
from jaxrl.envs.cluster.traces.sites.conf_lines import Line
from jaxrl.envs.cluster.traces.sites.reading import conf_lines, warn_once
from jaxrl.errors import UsageError, blaming
from jaxrl.tables.text import quoted

_WEIGHTS = {
    "age": "PriorityWeightAge",
    "fair_share": "PriorityWeightFairshare",
    "job_size": "PriorityWeightJobSize",
    "partition": "PriorityWeightPartition",
}
_TRES = {"cpu": "CPU", "memory": "Mem", "gpu": "GRES/gpu"}
_OTHERS = "PriorityWeightQOS", "PriorityWeightAssoc"
_FLAGS = "", "SMALL_RELATIVE_TO_TIME", "NO_FAIR_TREE"
WEIGHTS = (*_WEIGHTS, *_TRES)
_DURATION = re.compile(r"(?:(\d{1,5})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?")


class Multifactor(NamedTuple):
    """The `Priority…` settings of a `slurm.conf`, with Slurm's defaults. Times are seconds.

    Attributes:
        other_weights, other_flags: those that a replay leaves out, which `lines` must not lose.
    """

    age: Any = 0
    fair_share: Any = 0
    job_size: Any = 0
    partition: Any = 0
    cpu: Any = 0
    memory: Any = 0
    gpu: Any = 0
    max_age: Any = WEEK
    favor_small: Any = False
    relative_to_time: Any = False
    fair_tree: bool = True
    half_life: int = WEEK
    partition_factors: Mapping[str, int] = {}
    other_weights: Mapping[str, int] = {}
    other_flags: tuple[str, ...] = ()

    def agent(self, env: TraceReplay) -> Agent:
        agent = by_priority(functools.partial(_negated, self, env))
        return agent.replace(usage_half_life=self.half_life)

    def weights(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in WEIGHTS}

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.lines())

    def priorities(self, env: TraceReplay, jobs: Queue, details: Details) -> Array:
        """`[slots]` as `sprio` shows them: the highest goes first."""
        assert env.layout is not None
        members, capacity = np.asarray(env.layout.members), np.asarray(env.layout.capacity, float)
        ranks = np.array([self.partition_factors.get(name, 1) for name in env.layout.partitions])
        highest = max([*self.partition_factors.values(), 1])
        factors = {
            "age": jnp.minimum(jobs.wait / self.max_age, 1),
            "fair_share": details.fair_share if self.fair_tree else 2**-details.usage,
            "job_size": self._size_factor(jobs, details, capacity[CPU], env.cluster is not None),
            "partition": jnp.float32(ranks / highest)[details.partition],
        }
        asked = jobs.size, details.memory, details.gpus
        for name, own, total in zip(_TRES, asked, capacity @ members.T, strict=False):
            factors[name] = own / jnp.float32(np.maximum(total, 1))[details.partition]
        total = sum(jnp.float32(getattr(self, name)) * x for name, x in factors.items())
        return jnp.maximum(jnp.floor(total), 1)

    def _size_factor(
        self, jobs: Queue, details: Details, cpus: np.ndarray, has_nodes: bool
    ) -> Array:
        of_cpus = jobs.size / float(cpus.sum())
        of_nodes = details.nodes / len(cpus) if has_nodes else of_cpus
        minutes = jnp.maximum(jnp.round((jobs.estimate + 29.5) / 60), 1)  # `ceil` may be 1 too high
        per_minute = jnp.maximum(of_cpus, of_nodes) / minutes
        large = jnp.where(self.relative_to_time, per_minute, (of_cpus + of_nodes) / 2)
        return jnp.where(self.favor_small, 1 - large, large)

    def lines(self) -> list[str]:
        """For a `slurm.conf`, in place of those with the same keys."""
        flags = {
            "SMALL_RELATIVE_TO_TIME": self.relative_to_time,
            "NO_FAIR_TREE": not self.fair_tree,
            **dict.fromkeys(self.other_flags, True),
        }
        amounts = [f"{key}={getattr(self, x)}" for x, key in _TRES.items() if getattr(self, x)]
        amounts += [f"{key}={x}" for key, x in self.other_weights.items() if key not in _OTHERS]
        settings = {
            "PriorityType": "priority/multifactor",
            **{key: getattr(self, name) for name, key in _WEIGHTS.items()},
            **{key: x for key, x in self.other_weights.items() if key in _OTHERS},
            "PriorityWeightTRES": ",".join(amounts) or "CPU=0",
            "PriorityMaxAge": _written(self.max_age),
            "PriorityDecayHalfLife": _written(self.half_life),
            "PriorityFavorSmall": "YES" if self.favor_small else "NO",
            "PriorityFlags": ",".join(flag for flag, is_set in flags.items() if is_set),
        }
        return [f"{key}={x}" if x != "" else f"# No {key}" for key, x in settings.items()]


def _negated(settings: Multifactor, env: TraceReplay, jobs: Queue, details: Details) -> Array:
    return -settings.priorities(env, jobs, details)


def configured(env: TraceReplay) -> Multifactor | None:
    """That of the env's `slurm.conf`. None stands for no such file, or first come, first served."""
    return of_lines(conf_lines(env.cluster)) if env.cluster else None


def usual(env: TraceReplay) -> Multifactor:
    """That of the env's `slurm.conf`, or else typical weights."""
    if (found := configured(env)) is None:
        warn_once(
            "No slurm.conf gives priority weights, so multifactor has 10000 for fair share, and "
            "1000 each for age and job size."
        )
    return found or Multifactor(age=1000, fair_share=10_000, job_size=1000)


def read(path: str | os.PathLike[str], env: TraceReplay) -> Multifactor:
    """A file's priority settings, with Slurm's defaults for the rest and the env's partitions."""
    if (found := of_lines(conf_lines(path))) is None:
        raise UsageError(f"{path} gives no weights of a multifactor priority.")
    own = slurm_conf.partition_factors(conf_lines(env.cluster)) if env.cluster else {}
    return found._replace(partition_factors=own | dict(found.partition_factors))


def of_lines(lines: Sequence[Line]) -> Multifactor | None:
    last = {line.kind: line for line in lines}

    def text(key: str) -> str:
        return last[key].pairs[key].lower() if key in last else ""

    found: dict[str, Any] = {}
    parsers = {key.lower(): (name, _whole) for name, key in _WEIGHTS.items()}
    parsers |= {key.lower(): (key, _whole) for key in _OTHERS}
    parsers |= {"prioritymaxage": ("max_age", _seconds)}
    parsers |= {"prioritydecayhalflife": ("half_life", _seconds)}
    for key in parsers.keys() & last.keys():
        with blaming(f"{last[key].place}: {quoted(last[key].written[key])}", " "):
            found[parsers[key][0]] = parsers[key][1](text(key))
    if line := last.get("priorityweighttres"):
        names = {key.lower(): name for name, key in _TRES.items()}
        for key, weight in re.findall(r"([^,=]+)=([^,]*)", line.pairs[line.kind]):
            with blaming(f"{line.place}: {quoted(key)}"):
                sign = -1 if weight.startswith("-") else 1
                found[names.get(key.lower(), key)] = sign * _whole(weight.lstrip("-"))
    others = {key: found.pop(key) for key in list(found) if key not in Multifactor._fields}
    if "basic" in text("prioritytype") or not any(found.get(name) for name in WEIGHTS):
        return None
    return Multifactor(
        **found | {"max_age": max(found.get("max_age", WEEK), 1)},
        favor_small=text("priorityfavorsmall") in ("yes", "true", "up", "1"),
        relative_to_time="small_relative_to_time" in text("priorityflags"),
        fair_tree="no_fair_tree" not in text("priorityflags"),
        partition_factors=slurm_conf.partition_factors(lines),
        other_weights=others,
        other_flags=tuple(x for x in text("priorityflags").upper().split(",") if x not in _FLAGS),
    )


def _whole(text: str) -> int:
    if not (text.isdecimal() and len(text) < 11):
        raise UsageError("It must be a whole number of at most ten digits.")
    return int(text)


def _seconds(text: str) -> int:
    if not (match := _DURATION.fullmatch(text)):
        raise UsageError("It must be minutes, HH:MM:SS, D-HH or D-HH:MM:SS.")
    days, *fields = match.groups()
    given = [int(field) for field in fields if field is not None]
    units = (3600, 60, 1) if days or len(given) == 3 else (60, 1)
    return 86_400 * int(days or 0) + sum(x * unit for x, unit in zip(given, units, strict=False))


def _written(seconds: int) -> str:
    minutes = round(seconds / 60)
    return f"{minutes // 1440}-{minutes // 60 % 24:02}:{minutes % 60:02}:00"
