"""Sensors name the parts of an observation, and perceptors add further named values."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agents import chain, frozen, stateless
from jaxrl.core import Agent, Env, Named, Policy, PyTree, Tree, Variables, trees
from jaxrl.core.labels import labels_of
from jaxrl.core.settings import coerce
from jaxrl.core.spaces import Dict
from jaxrl.errors import UsageError, unknown_name

# Every design has these sensors too. A network sees them only if its teacher names them.
BUILT_IN = ("previous_action", "step_count")
MOST_ENTRIES = 32  # of a sensor that a report shows entry by entry
Perceptor = Callable[[Named], Named] | Agent | Policy


@dataclasses.dataclass(frozen=True)
class Sensor:
    """A named part of the observation.

    Attributes:
        name: the name that hooks and goals know it by.
        read: an index or key into the observation, or a function of it. By default, the env's
            sensor of this name.
        low: the reading that a network sees as -1.
        high: the reading that it sees as 1.
    """

    name: str
    read: int | str | slice | Callable[[PyTree], Any] | None = None
    low: Any = None
    high: Any = None

    def __post_init__(self) -> None:
        coerce("A sensor's name", self.name, str)
        if self.low is None and self.high is None:
            return
        bounds = (coerce(f"{self.name}'s bound", x, Array) for x in (self.low, self.high))
        span = -np.subtract(*bounds)
        if not np.all(np.isfinite(span) & (span > 0)):
            raise UsageError(f"The sensor {self.name!r} needs finite bounds, with low below high.")
        vars(self).update(low=_nested(self.low), high=_nested(self.high))  # jit compares sensors

    def reading(self, obs: PyTree) -> PyTree:
        if callable(self.read):
            return jax.tree.map(jnp.asarray, self.read(obs))
        if isinstance(obs, Mapping):
            if self.read not in obs:
                raise unknown_name("entry of the observation", self.read, obs)
        elif isinstance(self.read, str) or (
            isinstance(self.read, int) and self.read not in range(-obs.size, obs.size)
        ):
            raise UsageError(
                f"The sensor {self.name!r} reads obs[{self.read!r}], but the observation is an "
                f"array of shape {obs.shape}."
            )
        return obs[self.read]


def _nested(bound: Any) -> Any:
    return tuple(map(_nested, bound)) if np.ndim(bound) else float(bound)


def whole(obs: PyTree) -> PyTree:
    return obs


def located(env: Env, declared: Sequence[Sensor]) -> tuple[Sensor, ...]:
    """The declared sensors, each with its place, or else the env's own."""
    space, names = env.observation_space, labels_of(env).sensor_names
    places: dict[str, Any] = {"obs": whole}
    if isinstance(space, Dict):
        places = {name: name for name in space}
    elif names:
        places = {name: index for index, name in enumerate(names)}

    def placed(sensor: Sensor) -> Sensor:
        if sensor.read is None and sensor.name not in places:
            raise unknown_name("sensor", sensor.name, places)
        return (
            dataclasses.replace(sensor, read=places[sensor.name]) if sensor.read is None else sensor
        )

    sensors = [placed(sensor) for sensor in declared or map(Sensor, places)]
    if "action_mask" in places and all(sensor.name != "action_mask" for sensor in sensors):
        sensors.append(Sensor("action_mask", "action_mask"))
    return tuple(sensors)


def add(sensors: Named, more: Sequence[tuple[str, Any]]) -> Named:
    sensors = dict(sensors)
    for name, value in more:
        if name in sensors:
            raise UsageError(
                f"The name {name!r} is written twice. Sensors, perceptors' values and the skills "
                "that direct others need a name each."
            )
        sensors[name] = value
    return sensors


class Perceiving(Agent):
    perceptor: Agent

    def init(self, key: Array, inputs: Named) -> Variables:
        own = self.perceptor.init(key, {"obs": inputs["sensors"]})
        if not trees.is_empty(own.params):
            raise UsageError("Nothing trains a perceptor: give one that has weights as a Policy.")
        return own

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        given = {"obs": inputs["sensors"], "greedy": True}
        carry, writes = self.perceptor.step(variables, carry, given, key)
        if not isinstance(writes, dict):
            raise UsageError('A perceptor must give a dict of named values, as in {"risk": x}.')
        named = [(name, x) for name, x in writes.items() if name != "features"]
        return carry, {"sensors": add(inputs["sensors"], jax.tree.map(_as_array, named))}


def _as_array(x: Any) -> Any:
    return x if isinstance(x, str) else jnp.asarray(x)


def as_agent(source: Callable[[Named], Any] | Agent | Policy, writes: str | None = None) -> Agent:
    """A function of the sensors, which gives one named value or else a dict, as an agent."""
    if isinstance(source, Policy | Agent):
        return frozen(source) if isinstance(source, Policy) else source
    if not callable(source):
        raise UsageError(f"{source!r} must be a function of the sensors, an Agent or a Policy.")

    def of_sensors(inputs: Named) -> Named:
        return {writes: source(inputs["obs"])} if writes else source(inputs["obs"])

    return stateless(of_sensors)


class Sensing(Agent):
    """The outside of a design: reads the sensors, for an agent that acts on `sensors`."""

    sensors: tuple[Sensor, ...]
    agent: Agent
    no_action: Tree

    @property
    def sensors_by_index(self) -> dict[int, str]:
        """For an export to name its inputs by."""
        return {x.read: x.name for x in self.sensors if isinstance(x.read, int)}

    def _inputs(self, inputs: Named, previous_action: PyTree, count: Array) -> Named:
        read = [(sensor.name, sensor.reading(inputs["obs"])) for sensor in self.sensors]
        more = [*zip(BUILT_IN, (previous_action, count), strict=True), *read]
        return inputs | {"sensors": add({}, [*more, *inputs.get("set_points", {}).items()])}

    def init(self, key: Array, inputs: Named) -> Variables:
        count = jnp.zeros((), jnp.int32)
        own = self.agent.init(key, self._inputs(inputs, self.no_action, count))
        return own._replace(initial_carry=(self.no_action, count, own.initial_carry))

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        previous_action, count, memory = carry
        own = variables._replace(initial_carry=variables.initial_carry[2])
        inputs = self._inputs(inputs, previous_action, count)
        memory, writes = self.agent.step(own, memory, inputs, key)
        writes = {"sensors": inputs["sensors"]} | writes
        return (writes.get("action", previous_action), count + 1, memory), writes


def sensing(
    env: Env, sensors: tuple[Sensor, ...], perceptors: Sequence[Perceptor], *acting: Agent
) -> Agent:
    """From `obs` to `sensors`, and through the agents that act on those."""
    perceiving = [Perceiving(as_agent(perceptor)) for perceptor in perceptors]
    return Sensing(sensors, chain(*perceiving, *acting), env.action_space.zeros())
