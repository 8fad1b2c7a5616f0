"""From a design's list of skills to their order and their roles."""

import graphlib
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env
from jaxrl.core.spaces import Dict, Discrete, Space, stacked
from jaxrl.errors import UsageError, unknown_name
from jaxrl.teaching.roles import Crew, Role, Solo, unstacked
from jaxrl.teaching.sensors import Sensor, whole
from jaxrl.teaching.skills import Skill
from jaxrl.teaching.teacher import Teacher


def children_first(skills: Sequence[Skill]) -> tuple[Skill, ...]:
    """Every skill after all that it directs, so the top one last."""
    by_name: dict[str, Skill] = {}
    for skill in skills:
        if by_name.setdefault(skill.name, skill) is not skill:
            raise UsageError(f"The name {skill.name!r} is written twice: two skills have it.")
    children = [child for skill in by_name.values() for child in skill.children]
    for child in children:
        if child not in by_name:
            raise unknown_name("skill", child, by_name)
    try:
        order = [
            *graphlib.TopologicalSorter({n: x.children for n, x in by_name.items()}).static_order()
        ]
    except graphlib.CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise UsageError(f"The skills form a cycle: {cycle}.") from None
    tops = [name for name in by_name if name not in children]
    if len(tops) != 1:
        raise UsageError(
            f"A design needs one skill at its top, but has {len(tops)}: {', '.join(tops)}. "
            "Join them with selector() or in_order()."
        )
    return tuple(by_name[name] for name in order)


def bounds_of(sensors: Sequence[Sensor]) -> dict[str, Array]:
    return {
        sensor.name: jnp.float32(np.stack(np.broadcast_arrays(sensor.low, sensor.high)))
        for sensor in sensors
        if sensor.low is not None
    }


def _declared_spaces(env: Env, sensors: Sequence[Sensor]) -> dict[str, Space]:
    space = env.observation_space
    entries = (
        {x.name: space.get(x.read) for x in sensors if isinstance(x.read, str)}
        if isinstance(space, Dict)
        else {}
    )
    return {n: x for n, x in entries.items() if x is not None} | {
        x.name: space for x in sensors if x.read is whole
    }


def role_of(skill: Skill, env: Env, sensors: Sequence[Sensor]) -> Role:
    teacher, bounds, spaces = skill.teacher, bounds_of(sensors), _declared_spaces(env, sensors)
    if skill.kind == "team":
        names = [sensor.name for sensor in sensors]
        roles = {
            name: _member(name, own, size, env, bounds, spaces, name in names)
            for name, own, size in skill.members
        }
        sizes = tuple((name, size) for name, _, size in skill.members)
        joint = Dict({name: stacked(roles[name].action_space, size) for name, size in sizes})
        return Crew(teacher, joint, roles, sizes)
    actions = teacher.action_space or env.action_space
    if skill.kind in ("selector", "order"):
        actions = Discrete(len(skill.children))
    is_direct = skill.kind == "action" and teacher.action_space is None and teacher.act is None
    if skill.kind == "action" and teacher.act is None and str(actions) != str(env.action_space):
        raise UsageError(
            f"Its action space is {actions}, but the env's and its siblings' is "
            f"{env.action_space}. Give its teacher an act that maps one to the other."
        )
    return Solo(teacher, actions, bounds, Dict(spaces), skill.is_network, is_direct)


def _member(
    name: str,
    teacher: Teacher,
    size: int | None,
    env: Env,
    bounds: dict[str, Array],
    spaces: dict[str, Any],
    has_own_sensor: bool,
) -> Solo:
    actions, joint = teacher.action_space, env.action_space
    if actions is None:
        if not isinstance(joint, Dict) or name not in joint:
            raise UsageError(
                f"The env's action space, {joint}, has no entry for the member {name!r}. Give its "
                "teacher an action_space, and the coach an act that builds the env's action."
            )
        actions = unstacked(joint[name], size, f"The action of {name!r}")
    if name in spaces:
        own = unstacked(spaces[name], size, f"The sensor {name!r}")
        spaces = spaces | {name: own} | (dict(own) if isinstance(own, Dict) else {})
    if has_own_sensor and teacher.sees is None and teacher.transform is None:
        teacher = teacher.replace(sees=(name,))
    is_direct = teacher.action_space is None and teacher.act is None
    return Solo(teacher, actions, bounds, Dict(spaces), True, is_direct)
