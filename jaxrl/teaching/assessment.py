"""What a design does in each scenario, step by step and sensor by sensor."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agents import stateless
from jaxrl.core import Named, PyTree
from jaxrl.core.docstrings import plain_signature
from jaxrl.core.labels import Labels, labels_of
from jaxrl.core.settings import Count, coerce
from jaxrl.core.spaces import Discrete
from jaxrl.core.stepping import simulator
from jaxrl.core.stepping.evaluation import record
from jaxrl.teaching import control_metrics
from jaxrl.teaching.design import Design, Trained
from jaxrl.teaching.references import NONE, references
from jaxrl.teaching.roles import space_like
from jaxrl.teaching.scenarios import Scenario, listed, with_scenarios
from jaxrl.teaching.sensors import BUILT_IN, MOST_ENTRIES
from jaxrl.teaching.skills import Scenarios
from jaxrl.teaching.taught import Taught

_ENDLESS_STEPS = 3_600


class Trace(NamedTuple):
    """One scenario's episodes, as `[steps, episodes]` arrays. Sensors are read after each step.

    The entries of a vector have a name each, as in `x[0]`. One of over 32 is shown by its mean.

    Attributes:
        start: `[episodes]` the sensors before the first step.
        set_points: `[steps, episodes, 3]` a target and its settled range, NaN where unstated.
        forbidden: `[steps, episodes, ranges, 2]` what a sensor must keep out of.
    """

    live: np.ndarray
    sensors: dict[str, np.ndarray]
    action: dict[str, np.ndarray]
    reward: np.ndarray
    member_rewards: dict[str, np.ndarray]
    skill: np.ndarray  # the number of the skill whose action reached the env
    figures: dict[str, np.ndarray]  # with `success` and `failure`
    start: Mapping[str, np.ndarray] = {}
    set_points: Mapping[str, np.ndarray] = {}
    forbidden: Mapping[str, np.ndarray] = {}
    units: Mapping[str, str] = {}
    sample_time: float | None = None


class Assessment(NamedTuple):
    """The episodes of a design in each of its scenarios.

    Attributes:
        skills: the names that a trace's `skill` numbers.
        traces: by scenario, every step's sensors, action and reward.
    """

    skills: tuple[str, ...]
    traces: dict[str, Trace]

    def summary(self) -> dict[str, Any]:
        """Summarise the traces.

        Returns:
            By scenario: the return, the episode metrics, each skill's share of the steps, each
            sensor's statistics, and control metrics such as overshoot and settling time.
        """
        return {name: self._summary(trace) for name, trace in self.traces.items()}

    def _summary(self, trace: Trace) -> dict[str, Any]:
        live, lengths = trace.live, trace.live.sum(0)
        shares = np.bincount(trace.skill[live], minlength=len(self.skills)) / live.sum()
        at_end = lengths - 1, np.arange(len(lengths))
        statistics = {x: getattr(np, x) for x in ("mean", "median", "std", "min", "max")}
        return {
            "episodes": len(lengths),
            "mean_return": float(np.where(live, trace.reward, 0).sum(0).mean()),
            "mean_length": float(lengths.mean()),
            "figures": {name: float(x[at_end].mean()) for name, x in trace.figures.items()},
            "skills": {name: float(x) for name, x in zip(self.skills, shares, strict=True) if x},
            "sensors": {
                name: {kind: float(of(np.float64(x[live]))) for kind, of in statistics.items()}
                for name, x in (trace.sensors | trace.action).items()
            },
        } | self._control(trace)

    def _control(self, trace: Trace) -> dict[str, Any]:
        def tracking(name: str) -> Any:
            readings = np.concatenate([trace.start[name][None], trace.sensors[name]])
            own = trace.set_points[name], trace.live, trace.sample_time or 1
            return control_metrics.tracking(readings, *own)

        return {
            "tracking": {name: x for name in trace.set_points if (x := tracking(name))},
            "travel": {n: control_metrics.travel(x, trace.live) for n, x in trace.action.items()},
            "violations": {
                name: control_metrics.violations(trace.sensors[name], x, trace.live)
                for name, x in trace.forbidden.items()
            },
            "time_unit": trace.units.get("time", "") if trace.sample_time else "steps",
        }


class _Watched(Taught):
    """The whole skill acts by itself, and what it senses and does is the observation."""

    references: Any = None

    def observe(self, looked: Named, acted: Named) -> PyTree:
        stated = self.references(looked["sensed"], acted["skill"])
        sensors = {name: x for name, x in looked["sensed"].items() if name not in BUILT_IN}
        sensors |= stated.sensors
        shown = {
            "sensors": sensors,
            "action": {"action": acted["action"]},
            "shares": looked["shares"],
        }
        return {kind: dict(_scalars(tree)) for kind, tree in shown.items()} | {
            "skill": acted["skill"],
            "set_points": _by_entry(stated.set_points, sensors),
            "forbidden": _by_entry(stated.forbidden, sensors),
        }


def _by_entry(stated: Named, sensors: Named) -> Named:
    """Under the names that `_scalars` gives the sensors' entries, as far as it gives them any."""
    found: Named = {}
    for name in [name for name in stated if name in sensors and sensors[name].size <= MOST_ENTRIES]:
        rows = stated[name].reshape(sensors[name].size, *stated[name].shape[sensors[name].ndim :])
        found |= dict(zip(dict(_scalars({name: sensors[name]})), rows, strict=True))
    return found


def _scalars(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, x in tree.items():
        if isinstance(x, Mapping):
            yield from _scalars(x, f"{prefix}{name}.")
        elif 1 < x.size <= MOST_ENTRIES:
            yield from ((f"{prefix}{name}[{i}]", y) for i, y in enumerate(jnp.float32(x).ravel()))
        else:
            yield prefix + name, jnp.float32(x).mean()


def _idle(inputs: Named) -> Named:
    return {"action": jnp.int32(0)}


@plain_signature
def assess(
    design: Design,
    trained: Trained,
    key: Array,
    episodes: int = 16,
    *,
    skill: str | None = None,
    scenarios: Scenarios | None = None,
    steps: int | None = None,
) -> Assessment:
    """Run a skill greedily in each scenario. Its teacher gives the rewards, and may end episodes.

    Args:
        design: the design.
        trained: the policy of each skill that trains, by name.
        key: a PRNG key.
        episodes: the number of episodes in each scenario.
        skill: by default the top one.
        scenarios: by default the skill's own, or else the env as it is.
        steps: the most to take; by default the env's limit, or 3,600 if it has none.

    Returns:
        The traces.
    """
    chosen, episodes = design[skill] if skill else design.top, coerce("episodes", episodes, Count)
    env = design.taught(_Watched, chosen.name, design.judged(chosen.name, trained))
    stated, labels = functools.partial(references, design, chosen), labels_of(design.env)
    env = dataclasses.replace(env, decision_space=Discrete(1), references=stated)
    example = jax.eval_shape(simulator.without_simulator(env).reset, key)[1]
    env, traces = dataclasses.replace(env, seen_space=space_like(example)), {}
    given = design.scenarios_of(chosen.name, chosen.scenarios if scenarios is None else scenarios)
    for scenario in listed(given) or [Scenario("usual")]:
        own = with_scenarios(env, scenario)
        length = steps or own.max_steps or _ENDLESS_STEPS
        rows = jax.device_get(record(own, stateless(_idle), key, episodes, steps=length))
        seen, figures = rows.next_obs, {n: x for n, x in rows.info.items() if n != "scenario"}
        shown = seen["sensors"], seen["action"], rows.reward, seen["shares"], seen["skill"]
        start = {name: x[0] for name, x in rows.obs["sensors"].items()}
        set_points = {n: np.where(x == NONE, np.nan, x) for n, x in seen["set_points"].items()}
        trace = Trace(rows.live, *shown, figures, start, set_points, seen["forbidden"])
        traces[scenario.name] = trace._replace(units=_units(labels), sample_time=labels.sample_time)
    return Assessment(tuple(each.name for each in design.skills), traces)


def _units(labels: Labels) -> dict[str, str]:
    """With the actions' under the names that a trace gives them."""
    units, count = dict(labels.units), len(labels.action_names)
    numbered = [f"action[{index}]" for index in range(count)] if count > 1 else ["action"] * count
    return units | {
        n: units[x] for n, x in zip(numbered, labels.action_names, strict=True) if x in units
    }
