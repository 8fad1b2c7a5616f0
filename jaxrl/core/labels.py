"""What an env calls its readings, actions and scenarios, for reports and exports."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from jaxrl.core.env import Env


class Labels(NamedTuple):
    """An env states any of these as attributes of the same names.

    Attributes:
        sensor_names, action_names: of the entries of an observation or action that is one array.
        units: by name; an env gives a dict. `time` is that of `sample_time`.
        sample_time: how long a step lasts.
        scenario_names: those that its episodes are drawn from.
    """

    sensor_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    units: tuple[tuple[str, str], ...] = ()
    sample_time: float | None = None
    scenario_names: tuple[str, ...] = ()


def labels_of(env: Env) -> Labels:
    """Each from the outermost of the env's wrappers that states it."""
    own, inner = getattr(env, "labels", None), getattr(env, "env", None)
    own = own if isinstance(own, Labels) else _stated_by(env)
    within = labels_of(inner) if isinstance(inner, Env) else Labels()
    return Labels._make(a or b for a, b in zip(own, within, strict=True))


def _stated_by(env: Env) -> Labels:
    """An attribute of another type means something else, and is ignored."""

    def stated(name: str, kind: Any, usual: Any) -> Any:
        value = getattr(env, name, None)
        return value if isinstance(value, kind) else usual

    sensors, actions, scenarios = (
        tuple(map(str, stated(f"{x}_names", Iterable, ())))
        for x in ("sensor", "action", "scenario")
    )
    units = tuple(stated("units", Mapping, {}).items())
    return Labels(sensors, actions, units, stated("sample_time", int | float, None), scenarios)
