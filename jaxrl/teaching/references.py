"""The set-points and limits that a design states, for its assessment to measure against."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Named
from jaxrl.teaching.controllers import PID
from jaxrl.teaching.design import Design
from jaxrl.teaching.goals import OnSensor
from jaxrl.teaching.skills import Skill

NONE = float(np.finfo(np.float32).max)  # in place of NaN, which `jax.debug_nans` would stop at


class References(NamedTuple):
    """One step's. A range is `[low, high]`, in the units of its sensor.

    Attributes:
        sensors: those that only a teacher's transform gives.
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
    targets: dict[str, list[Array]] = {}
    for goal in _goals(skill):
        if not all(
            isinstance(own.get(x), Array) for x in (goal.sensor, goal.target_sensor or goal.sensor)
        ):
            continue
        x = own[goal.sensor]
        name = goal.sensor if x is sensed.get(goal.sensor, x) else f"{skill.name}.{goal.sensor}"
        found.sensors.update({} if name in sensed else {name: x})
        target = goal.target if goal.target_sensor is None else own[goal.target_sensor]
        if goal.kind in ("maintain", "approach"):
            targets.setdefault(name, []).append(_stacked(x, target, *_band(goal, target)))
        for low, high in _forbidden(goal, target, x):
            found.forbidden.setdefault(name, []).append(_stacked(x, low, high))
    # Of several goals on one sensor, as in a sequence, none is the set-point throughout.
    for name, (first, *more) in targets.items():
        before = found.set_points.get(name, jnp.full_like(first, NONE))
        found.set_points.update({} if more else {name: jnp.where(counts, first, before)})


def _goals(skill: Skill) -> list[OnSensor]:
    """Its teacher's, and its PID's target if they give that sensor none."""

    def within(tree: Any, kind: type) -> list[Any]:
        return [
            x for x in jax.tree.leaves(tree, lambda x: isinstance(x, kind)) if isinstance(x, kind)
        ]

    goals = within(skill.teacher.goal, OnSensor)
    aimed = {goal.sensor for goal in goals if goal.kind in ("maintain", "approach")}
    tuned = skill.settings.get("agent") if isinstance(skill.settings, Mapping) else None
    for pid in within(skill.controller or tuned, PID):
        is_named = isinstance(pid.sensor, str) and isinstance(pid.target_sensor, str | None)
        if is_named and pid.sensor not in aimed:
            goals.append(OnSensor("maintain", pid.sensor, pid.target_sensor, pid.target))
    return goals


def _band(goal: OnSensor, target: Any) -> tuple[Any, Any]:
    if goal.band is not None:
        return goal.band[0] + goal.relative * target, goal.band[1] + goal.relative * target
    return (
        (NONE, NONE)
        if goal.tolerance is None
        else (target - goal.tolerance, target + goal.tolerance)
    )


def _forbidden(goal: OnSensor, target: Any, x: Array) -> list[tuple[Any, Any]]:
    # A vector is in a region only with all its entries, which a range for each cannot say.
    ranges = [_band(goal, target)] if goal.kind == "avoid" and x.size == 1 else []
    if (stop := goal.stop_value) is not None:
        above = {"maximize": False, "minimize": True}.get(goal.kind, stop > target)
        ranges.append((jnp.where(above, stop, -NONE), jnp.where(above, NONE, stop)))
    return ranges


def _stacked(like: Array, *values: Any) -> Array:
    """`[*like.shape, values]`."""
    each = (jnp.asarray(x, jnp.float32) for x in values)
    shape = jnp.shape(like)
    return jnp.stack(
        [x.reshape(shape) if x.size == like.size else jnp.broadcast_to(x, shape) for x in each], -1
    )
