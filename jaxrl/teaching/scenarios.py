"""Scenarios draw an env's settings anew for each episode, and lessons put them in order."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, MetricSums, PyTree, Step, Trajectory, Wrapper, trees
from jaxrl.core.env import reset_env, step_env
from jaxrl.core.keys import derive_key
from jaxrl.core.metrics import Mean
from jaxrl.core.settings import Count, Fraction, checked, coerce
from jaxrl.core.stepping import simulator
from jaxrl.core.stepping.curriculum import Curriculum
from jaxrl.core.stepping.evaluation import figures_of
from jaxrl.envs.wrappers.randomization import (
    Draw,
    draw_for,
    one_of as one_of,
    sampled,
    uniform as uniform,
)
from jaxrl.errors import UsageError, unknown_name


@dataclasses.dataclass(frozen=True, init=False)
class Scenario:
    """Operating conditions: settings of an env, which are drawn anew for each episode.

    Args:
        name: the scenario's name in reports.
        **settings: each is a constant, `uniform(low, high)` or `one_of(a, b, …)`.
    """

    name: str
    settings: dict[str, Any]

    def __init__(self, name: str, /, **settings: Any) -> None:
        vars(self).update(name=coerce("A scenario's name", name, str), settings=settings)


@dataclasses.dataclass(frozen=True)
class Lessons:
    scenarios: tuple[Scenario, ...]
    threshold: Any
    episodes: int
    patience: int | None
    review: Any


@checked()
def lessons(
    scenarios: tuple[Scenario, ...],
    *,
    threshold: Fraction = 0.8,
    episodes: Count = 100,
    patience: Count | None = None,
    review: Fraction = 0.0,
) -> Lessons:
    """A curriculum of scenarios. Evaluation uses the last.

    Args:
        scenarios: in order, from easy to hard.
        threshold: move on once this share of a lesson's latest episodes had the metric `success`.
        episodes: about how many episodes that share is taken over.
        patience: move on after this many steps in any case.
        review: the share of episodes that are drawn from the lessons before.

    Returns:
        What a skill's `scenarios` and `with_scenarios` take.
    """
    return Lessons(scenarios, threshold, episodes, patience, review)


class _State(NamedTuple):
    scenario: Array
    settings: dict[str, Array]
    env_state: PyTree


class Mixed(Wrapper):
    """Its figure `scenario` numbers the one that an episode drew.

    Attributes:
        draws: for each scenario, all the traced settings that any of them names.
        statics: the distinct sets of static settings. A step pays for each, so most have one.
        static_of: which of those each scenario has.
        scenario_names: those that an evaluation draws from.
    """

    draws: tuple[dict[str, Draw], ...]
    statics: tuple[tuple[tuple[str, Any], ...], ...]
    static_of: tuple[int, ...]
    scenario_names: tuple[str, ...]
    chances: Array

    @property
    def max_steps(self) -> int | None:
        limits = [self.env.replace(**dict(static)).max_steps for static in self.statics]
        return None if None in limits else max(filter(None, limits))

    def _in(self, now: _State, act: Callable[[Env], PyTree]) -> PyTree:
        def variant(static: tuple[tuple[str, Any], ...]) -> PyTree:
            return act(self.env.replace(**dict(static), **now.settings))

        branches = [functools.partial(variant, static) for static in self.statics]
        return jax.lax.switch(jnp.array(self.static_of)[now.scenario], branches)

    def reset(self, key: Array) -> tuple[_State, PyTree]:
        scenario = jax.random.choice(derive_key(key, 1), len(self.draws), p=self.chances)
        drawn = [sampled(own, key) for own in self.draws]
        settings = jax.tree.map(lambda *x: jnp.stack(jnp.broadcast_arrays(*x))[scenario], *drawn)
        now = _State(scenario, settings, ())
        env_state, obs = self._in(now, lambda env: reset_env(env, key))
        return now._replace(env_state=env_state), obs

    def step(self, key: Array, state: _State, action: PyTree) -> tuple[_State, Step]:
        env_state, step = self._in(state, lambda env: step_env(env, key, state.env_state, action))
        info = {**step.info, "scenario": state.scenario}
        return state._replace(env_state=env_state), step._replace(info=info)


class Standing(NamedTuple):
    lesson: Array
    steps: Array  # in this lesson
    episodes: Array  # of this lesson since the last count, and how many of them succeeded
    successes: Array


class Ordered(Mixed, Curriculum):
    """Logs `lesson`, the number of the one under way."""

    threshold: float
    review: float
    episodes: int
    patience: int | None

    def begin(self) -> Standing:
        return Standing(jnp.int32(0), *[jnp.zeros((), jnp.float32)] * 3)

    def at(self, standing: Standing) -> Self:
        place, lesson = jnp.arange(len(self.draws)), standing.lesson
        earlier = (place < lesson) * self.review / jnp.maximum(lesson, 1)
        chances = earlier + (place == lesson) * (1 - earlier.sum())
        return dataclasses.replace(self, chances=chances)

    def advance(self, standing: Standing, trajectory: Trajectory) -> tuple[Standing, MetricSums]:
        counts = trajectory.done & (trajectory.info["scenario"] == standing.lesson)
        steps = standing.steps + jnp.where(trajectory.done, trajectory.episode_length, 0).sum()
        episodes = standing.episodes + counts.sum()
        successes = (
            standing.successes + jnp.where(counts, trajectory.info.get("success", 0), 0).sum()
        )
        is_due = episodes >= self.episodes
        passed = is_due & (successes >= self.threshold * episodes) & ("success" in trajectory.info)
        passed |= self.patience is not None and steps >= self.patience
        passed &= standing.lesson < len(self.draws) - 1
        tally = (jnp.where(is_due | passed, 0, x) for x in (episodes, successes))
        after = Standing(standing.lesson + passed, jnp.where(passed, 0, steps), *tally)
        return trees.cast_like(after, standing), {"lesson": Mean.of(standing.lesson)}


def listed(scenarios: Scenario | Sequence[Scenario] | Lessons) -> tuple[Scenario, ...]:
    given = scenarios.scenarios if isinstance(scenarios, Lessons) else scenarios
    each = coerce("scenarios", given, tuple[Scenario, ...])
    names = [scenario.name for scenario in each]
    for name in {name for name in names if names.count(name) > 1}:
        raise UsageError(f"The name {name!r} is written twice: two scenarios have it.")
    return each


def with_scenarios(env: Env, scenarios: Scenario | Sequence[Scenario] | Lessons) -> Env:
    """Draw each episode's settings from a scenario.

    Settings that are floats or arrays may be drawn. Others are constants, which must leave the
    shapes of the env's state and spaces alone.

    Args:
        env: the environment.
        scenarios: one, a list to mix evenly, or `lessons`.

    Returns:
        The wrapped env.
    """
    each = listed(scenarios)
    if not each:
        return env
    draws, static = zip(*(_sorted_out(env, scenario) for scenario in each), strict=True)
    usual = env.current_settings()
    named = {name: one_of(np.asarray(usual[name])) for own in draws for name in own}
    statics = tuple(dict.fromkeys(static))
    fields: tuple[Any, Any, Any]
    fields = tuple(named | own for own in draws), statics, tuple(map(statics.index, static))
    names = tuple(scenario.name for scenario in each)
    if not isinstance(scenarios, Lessons):
        return _tried_out(Mixed(env, *fields, names, jnp.full(len(each), 1 / len(each))))
    plan = {name: x for name, x in vars(scenarios).items() if name != "scenarios"}
    return _tried_out(Ordered(env, *fields, names[-1:], jnp.eye(len(each))[-1], **plan))


def _sorted_out(env: Env, scenario: Scenario) -> tuple[dict[str, Draw], tuple[Any, ...]]:
    """A scenario's settings that can be traced, and the rest."""
    usual, draws, static = env.current_settings(), {}, {}
    for name, value in scenario.settings.items():
        if name not in usual:
            raise unknown_name(f"setting in the scenario {scenario.name!r}:", name, usual)
        where = f"{name} in the scenario {scenario.name!r}"
        value = draw_for(where, value, usual[name]) if isinstance(value, Draw) else value
        changed = [env.replace(**{name: x}) for x in getattr(value, "values", [value])]
        if all(trees.structure(x) == trees.structure(env) for x in changed) and _is_traced(
            usual[name]
        ):
            draw = value if isinstance(value, Draw) else one_of(np.float32(value))
            draws[name] = draw_for(where, draw, usual[name])
        elif isinstance(value, Draw):
            raise UsageError(
                f"{where} is static, so it cannot be drawn. List a scenario for each value."
            )
        elif simulator.is_external(env):
            raise UsageError(f"{where} is not a number that can be set on a running simulator.")
        else:
            static[name] = changed[0].current_settings()[name]
    return draws, tuple(sorted(static.items()))


def _is_traced(value: Any) -> bool:
    return isinstance(value, float | Array | np.ndarray)


def _tried_out(env: Mixed) -> Mixed:
    try:
        figures = figures_of(env)
    except TypeError as error:
        if len(env.statics) == 1:
            raise
        names = sorted({name for static in env.statics for name, _ in static})
        raise UsageError(
            f"The scenarios differ in {', '.join(names)}, which changes the shapes of the env."
        ) from error
    if isinstance(env, Ordered) and "success" not in figures and env.patience is None:
        raise UsageError(
            "Lessons advance on success, but nothing here can succeed. Give the teacher a goal "
            "such as approach(), or the lessons a patience."
        )
    return env
