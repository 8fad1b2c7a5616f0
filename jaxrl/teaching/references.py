"""The set-points and limits that a design states, for its assessment to measure against."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Named
from jaxrl.teaching.controllers import PID
from jaxrl.teaching.design import Design
from jaxrl.teaching.goals import OnSensor, Then
from jaxrl.teaching.skills import Skill
from jaxrl.teaching.teacher import Teacher

NONE = float(np.finfo(np.float32).max)  # in place of NaN, which `jax.debug_nans` would stop at
_AIMING = ("maintain", "approach")


class References(NamedTuple):
    """One step's. A range is `[low, high]`, in the units of its sensor.

    Attributes:
        sensors: those that goals read, some of which only a teacher's transform gives.
        set_points: by sensor, `[target, low, high]`, with the range within which it has settled.
        forbidden: by sensor, `[ranges, 2]` that it must keep out of.
    """

    sensors: Named
    set_points: Named
    forbidden: Named


def references(design: Design, chosen: Skill, sensed: Named, acting: Array) -> References:
    """A design's own set-point comes first, then a skill's, and then its acting child's."""
    found = References({}, {}, {})
    for skill in _below(design, chosen):
        is_in_action = jnp.bool_(skill is chosen)
        for each in _below(design, skill):
            is_in_action |= acting == design.skills.index(each)
        _add(found, design, skill, sensed, is_in_action)
    for name, target in design.set_points.items():
        own = sensed[target] if isinstance(target, str) else target
        found.set_points[name] = _stacked(sensed[name], own, NONE, NONE)
    for name, (low, high) in design.limits.items():
        ranges = [] if low is None else [(-NONE, np.nextafter(np.float32(low), -np.inf))]
        ranges += [] if high is None else [(np.nextafter(np.float32(high), np.inf), NONE)]
        found.forbidden.setdefault(name, []).extend(_stacked(sensed[name], *x) for x in ranges)
    forbidden = {name: jnp.stack(each, -2) for name, each in found.forbidden.items()}
    return found._replace(forbidden=forbidden)


def _below(design: Design, top: Skill) -> list[Skill]:
    """A skill and all that it directs, children first."""
    names = {top.name}
    for skill in reversed(design.skills):
        names |= set(skill.children) if skill.name in names else set()
    return [skill for skill in design.skills if skill.name in names]


def _add(found: References, design: Design, skill: Skill, sensed: Named, counts: Array) -> None:
    is_readable = design.planned_for(skill.name) <= sensed.keys()
    own = skill.teacher.sense(sensed) if is_readable else sensed
    names = {n: n if x is sensed.get(n, x) else f"{skill.name}.{n}" for n, x in own.items()}
    _add_goals(found, skill.teacher, _pid_goals(skill), own, names, counts)
    for member, teacher, size in skill.members:
        if teacher.transform is None or (is_readable and size is None):  # a group's is for one row
            entries = sensed[member] if isinstance(sensed.get(member), dict) else {}
            own = teacher.sense(sensed | entries)
            names = {n: n if x is sensed.get(n) else f"{member}.{n}" for n, x in own.items()}
            _add_goals(found, teacher, [], own, names, counts)


def _add_goals(
    found: References,
    teacher: Teacher,
    of_pids: list[OnSensor],
    own: Named,
    names: dict[str, str],
    counts: Array,
) -> None:
    """`own` has the teacher's sensors, which the report calls by their `names`."""
    goals, in_sequence = (
        _within(teacher.goal, OnSensor),
        _within(_within(teacher.goal, Then), OnSensor),
    )
    aimed = {goal.sensor for goal in goals if goal.kind in _AIMING}
    targets: dict[str, list[Array]] = {}
    for goal in goals + [goal for goal in of_pids if goal.sensor not in aimed]:
        x = own.get(goal.sensor)
        target = goal.target if goal.target_sensor is None else own.get(goal.target_sensor)
        if not isinstance(x, Array) or target is None:
            continue
        found.sensors[name := names[goal.sensor]] = x
        bands = _bands(goal, target)
        if goal.kind in _AIMING:
            targets.setdefault(name, []).append(_stacked(x, target, *[*bands, (NONE, NONE)][0]))
        # A vector is in a region only with all its entries, which a range for each cannot say.
        ranges = bands if goal.kind == "avoid" and x.size == 1 else []
        if goal.stop_value is not None and not any(goal is each for each in in_sequence):
            ranges = [*ranges, _beyond_stop(goal, target, counts)]
        for low, high in ranges:
            found.forbidden.setdefault(name, []).append(_stacked(x, low, high))
    # Of several goals on one sensor, as in a sequence, none is the set-point throughout.
    for name, (first, *more) in targets.items():
        before = found.set_points.get(name, jnp.full_like(first, NONE))
        found.set_points.update({} if more else {name: jnp.where(counts, first, before)})


def _within(tree: Any, kind: type) -> list[Any]:
    return [x for x in jax.tree.leaves(tree, lambda x: isinstance(x, kind)) if isinstance(x, kind)]


def _pid_goals(skill: Skill) -> list[OnSensor]:
    return [
        OnSensor("maintain", pid.sensor, pid.target_sensor, pid.target)
        for pid in _within(skill.controller or (skill.settings or {}).get("agent"), PID)
        if isinstance(pid.sensor, str) and isinstance(pid.target_sensor, str | None)
    ]


def _bands(goal: OnSensor, target: Any) -> list[tuple[Any, Any]]:
    shift, spread = goal.relative * target, goal.tolerance
    bands = [] if goal.band is None else [(goal.band[0] + shift, goal.band[1] + shift)]
    return bands + ([] if spread is None else [(target - spread, target + spread)])


def _beyond_stop(goal: OnSensor, target: Any, counts: Array) -> tuple[Array, Array]:
    """The range is empty while its skill is idle."""
    stop: Any = goal.stop_value
    above = {"maximize": False, "minimize": True}.get(goal.kind, stop > target)
    low, high = jnp.where(above, stop, -NONE), jnp.where(above, NONE, stop)
    return jnp.where(counts, low, NONE), jnp.where(counts, high, -NONE)


def _stacked(like: Array, *values: Any) -> Array:
    """`[*like.shape, values]`."""
    each = (jnp.asarray(x, jnp.float32) for x in values)
    shape = jnp.shape(like)
    return jnp.stack(
        [x.reshape(shape) if x.size == like.size else jnp.broadcast_to(x, shape) for x in each], -1
    )
