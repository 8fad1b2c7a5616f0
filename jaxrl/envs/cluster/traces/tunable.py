"""The priorities that `jaxrl tune` fits. They have few weights, since a network would fit the
handful of jobs that carry most of the slowdown."""

import dataclasses
import functools
import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import Agent
from jaxrl.envs.cluster.nodes import GPU
from jaxrl.envs.cluster.traces import multifactor
from jaxrl.envs.cluster.traces.details import Details
from jaxrl.envs.cluster.traces.env import TraceReplay
from jaxrl.envs.cluster.traces.multifactor import Multifactor
from jaxrl.envs.cluster.traces.priorities import Queue, by_priority
from jaxrl.envs.cluster.traces.sites.reading import conf_lines
from jaxrl.errors import UsageError, blaming

Weights = dict[str, Any]
# Each feature's first weight. The search starts from smallest area, with some patience.
# A user's usage is no feature: it starts at zero in each window, so its weight does not carry over.
FEATURES = {
    **{"size": 1.0, "wide": 0.0, "area": 0.0, "gpus": 0.0, "blocked": 0.0},
    **{"recent_run": 0.0, "recent_ratio": 0.0, "age": 0.0, "patience": 0.5},
}
_FORMAT, _MOST_BYTES = 1, 2**16
_SHORTENING = 0.85  # of the deadline, for each try
_MOST_WEIGHT = 5 * 10**8  # Slurm adds the weighted factors in 32 bits


class Features(NamedTuple):
    """log(estimate), plus a weighted sum of features. The smallest goes first.

    With a `deadline` among the weights, jobs that have waited so many hours go before all others.
    """

    by_name: Weights

    def weights(self) -> Weights:
        return self.by_name

    def agent(self, env: TraceReplay) -> Agent:
        return by_priority(functools.partial(_by_features, env.processors), **self.by_name)

    def text(self) -> str:
        return json.dumps({"format": _FORMAT, "weights": self.by_name}, indent=2) + "\n"


def _by_features(
    processors: int, jobs: Queue, details: Details, deadline: ArrayLike = math.inf, **weight: Array
) -> Array:
    length = jnp.log(jnp.maximum(jobs.estimate, 1) / 3600)
    size = jnp.log(10 * jnp.maximum(jobs.size, 1) / processors)
    features = {
        "size": size,
        "wide": size**2 / 2,
        "area": length * size / 2,
        "gpus": jnp.log1p(details.gpus),
        "blocked": 2 * (1 - details.fits),
        "recent_run": jnp.log(jnp.maximum(details.recent_run, 1) / 3600),
        "recent_ratio": jnp.log(details.recent_ratio),
        "age": -jnp.log1p(jobs.wait / 600),
        "patience": -((jobs.wait / 86_400) ** 2),
    }
    value = length + sum(weight[name] * feature for name, feature in features.items())
    return jnp.where(jobs.wait / 3600 > deadline, -jnp.inf, value)


def read(path: str | os.PathLike[str]) -> Features:
    file = Path(path).expanduser()
    with blaming(os.fspath(path)):
        if not file.is_file() or file.stat().st_size > _MOST_BYTES:
            raise UsageError(f"There is no such file of at most {_MOST_BYTES:,} bytes.")
        try:
            stored = json.loads(file.read_bytes())
            version, weights = stored["format"], {**stored["weights"]}
            weights = {name: float(x) for name, x in weights.items()}
        except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
            raise UsageError("This is no priority that `jaxrl tune` wrote.") from None
        if version != _FORMAT:
            raise UsageError(f"It has format {version!r}, and this jaxrl reads {_FORMAT}.")
        is_finite = all(abs(x) < 1e30 for x in weights.values())
        if weights.keys() - {"deadline"} != FEATURES.keys() or not is_finite:
            raise UsageError(f"It needs one finite weight for each of {', '.join(FEATURES)}.")
    return Features(weights)


@dataclasses.dataclass(frozen=True, eq=False)
class Family:
    """The priorities of one kind for an env, by weights in which a step of about 0.3 matters."""

    env: TraceReplay
    name, file = "features", "priority.json"

    def agent(self) -> Agent:
        """With the weights that a search starts from, as its parameters."""
        return Features(FEATURES).agent(self.env)

    def priority(self, weights: Weights) -> Features | Multifactor:
        if len(self.env.layout.capacity) <= GPU:  # type: ignore[union-attr]
            weights = weights | {"gpus": 0}  # no job had any, so the search only made it wander
        names = [name for name in (*FEATURES, "deadline") if name in weights]
        return Features({name: float(f"{weights[name]:.4g}") for name in names})

    def more_patient(self, weights: Weights, hours: float) -> Iterator[Weights]:
        """Settings that favour waiting jobs more and more, for a limit on waits of `hours`."""
        # A deadline leaves the order alone until a job starves, which a higher weight would not.
        for tries in itertools.count():
            yield weights | {"deadline": hours * _SHORTENING**tries}


class _Multifactors(Family):
    """Weights are logarithms, and the sign of `by_time` chooses what a job's size counts for.

    What the site has decided about partitions, resources and usage stays as it is.
    """

    name, file = "multifactor", "priority.conf"

    @functools.cached_property
    def _current(self) -> Multifactor:
        return multifactor.configured(self.env) or Multifactor()

    def agent(self) -> Agent:
        def negated(jobs: Queue, details: Details, **weights: Array) -> Array:
            return -self._settings(weights).priorities(self.env, jobs, details)

        first = dict.fromkeys(("age", "fair_share", "job_size", "by_time"), 0.0)
        return by_priority(negated, **first).replace(usage_half_life=self._current.half_life)

    def _settings(self, weights: Weights) -> Multifactor:
        def scaled(name: str, first: Any) -> Array:
            return jnp.round(jnp.minimum(first * jnp.exp(2 * weights[name]), _MOST_WEIGHT))

        by_time, current = weights["by_time"] > 0, self._current
        # Size for each minute of the time limit is a far smaller factor than size.
        own: Weights = {"job_size": scaled("job_size", jnp.where(by_time, 1e7, 1e4))}
        own |= {"age": jnp.maximum(scaled("age", 1e4), 1), "fair_share": scaled("fair_share", 300)}
        # The other weights keep their proportion to that of age.
        kept = {x: getattr(current, x) for x in multifactor.WEIGHTS if x not in own}
        ratio = own["age"] / max(current.age or max(current.weights().values()), 1)
        kept, own["other_weights"] = (
            {x: jnp.round(w * ratio).clip(-_MOST_WEIGHT, _MOST_WEIGHT) for x, w in group.items()}
            for group in (kept, current.other_weights)
        )
        own |= kept
        return current._replace(**own, favor_small=~jnp.bool(by_time), relative_to_time=by_time)

    def priority(self, weights: Weights) -> Multifactor:
        found = self._settings({name: np.float32(x) for name, x in weights.items()})
        plain: Weights = {name: int(x) for name, x in found.weights().items()}
        plain |= {name: bool(getattr(found, name)) for name in ("favor_small", "relative_to_time")}
        plain["other_weights"] = {name: int(x) for name, x in found.other_weights.items()}
        return found._replace(**plain)

    def more_patient(self, weights: Weights, hours: float) -> Iterator[Weights]:
        """Halving the others, since the weight of age has a limit."""
        for tries in itertools.count():
            less = {name: x - tries * math.log(2) / 2 for name, x in weights.items()}
            yield less | {name: weights[name] for name in ("age", "by_time")}


def family_of(env: TraceReplay, name: str | None) -> Family:
    is_slurm = env.cluster is not None and bool(conf_lines(env.cluster))
    return _Multifactors(env) if name == "multifactor" or (is_slurm and not name) else Family(env)
