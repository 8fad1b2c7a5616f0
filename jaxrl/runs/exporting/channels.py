"""A graph's readings and actions under the names that its env gives them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core import Env, spaces
from jaxrl.core.labels import labels_of
from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs.exporting.graph import Arrays, Graph, leaf_names, simulator_as_seen

_MOST_NUMBERED = 64
_FLAGS = {
    "fault": "A reading or a result was not finite, so the policy did not act.",
    "outside_envelope": "A reading is beyond the envelope, so the policy did not act.",
}


class Channels(NamedTuple):
    """Some arrays of a graph.

    Attributes:
        low, high: the bounds that the env declares.
        entries: for an array whose entries have names, those.
    """

    root: str
    low: Arrays
    high: Arrays
    entries: dict[str, tuple[str, ...]]

    @property
    def places(self) -> dict[str, tuple[str, Any]]:
        """From each name that a user may give to its array, and its index in that."""
        places: dict[str, tuple[str, Any]] = {}
        for name, x in self.low.items():
            short = name.removeprefix(f"{self.root}_")
            if x.ndim == 1 and x.size <= _MOST_NUMBERED:
                places |= {f"{short}[{index}]": (name, index) for index in range(x.size)}
            places |= {name: (name, ...), short: (name, ...)}
            each = zip(self.entries.get(name, ()), np.ndindex(x.shape), strict=False)
            places |= {entry: (name, index) for entry, index in each}
        return places

    def filled(self, setting: str, given: Any, usual: Arrays) -> Arrays:
        """`usual`, changed by one number for all, a list for the only array, or a dict by name."""
        arrays = {name: np.array(x, np.float64) for name, x in usual.items()}
        by_name = given if isinstance(given, Mapping) else dict.fromkeys(arrays, given)
        for name, value in by_name.items() if given is not None else ():
            if name not in self.places:
                raise unknown_name(f"name in {setting}:", name, self.places)
            array, index = self.places[name]
            try:
                arrays[array][index] = np.asarray(value, np.float64)
            except (TypeError, ValueError):
                shape = list(np.shape(arrays[array][index]))
                raise UsageError(
                    f"{setting} gives {name} {value!r}, but it needs a number, or numbers of "
                    f"the shape {shape}."
                ) from None
            if np.isnan(arrays[array]).any():
                raise UsageError(f"{setting} gives {name} {value!r}, which is not a number.")
        return arrays


def channels_of(env: Env, graph: Graph) -> tuple[Channels, Channels]:
    """The readings and the actions, as an outside simulator itself has them."""
    own, labels = simulator_as_seen(env), labels_of(env)
    obs, sensors = own.own_observation(), labels.sensor_names
    if graph.sensors and not isinstance(obs, dict) and obs.ndim == 1:
        theirs = dict(enumerate(sensors)) if len(sensors) == obs.size else {}
        theirs |= {index % obs.size: name for index, name in graph.sensors.items()}
        sensors = tuple(theirs.get(index, f"obs[{index}]") for index in range(obs.size))
    unbounded = [jax.tree.map(lambda x, y=y: np.full(x.shape, y), obs) for y in (-np.inf, np.inf)]
    bounds = [_own_bound(own, _bound(env.action_space, side)) for side in ("low", "high")]
    return _channels("obs", unbounded, sensors), _channels("action", bounds, labels.action_names)


def _channels(root: str, bounds: list[Any], names: tuple[str, ...]) -> Channels:
    low, high = (dict(zip(leaf_names(root, x), jax.tree.leaves(x), strict=True)) for x in bounds)
    short = {name: name.removeprefix(f"{root}_") for name in low}
    vectors = {n: x.size for n, x in low.items() if x.ndim == 1 and x.size <= _MOST_NUMBERED}
    entries = {n: tuple(f"{short[n]}[{i}]" for i in range(size)) for n, size in vectors.items()}
    fits = root in low and low[root].size == len(names)
    return Channels(root, low, high, entries | ({root: names} if fits else {}))


def _bound(space: Any, side: str) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _bound(part, side) for name, part in space.items()}
    if isinstance(space, spaces.Box):
        return np.asarray(getattr(space, side), np.float32)
    counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int32)
    return (counts - 1) * (side == "high")


def _own_bound(own: Any, bound: Any) -> Any:
    """A simulator's choices may start from another number, and have another shape."""
    with np.errstate(invalid="ignore"):
        theirs = jax.tree.leaves(own.to_own(jax.tree.map(jax.numpy.asarray, bound)))
    leaves, structure = jax.tree.flatten(bound)
    pairs = [(x.reshape(y.shape), np.asarray(y)) for x, y in zip(leaves, theirs, strict=True)]
    return jax.tree.unflatten(structure, [np.where(np.isfinite(x), y, x) for x, y in pairs])


def descriptions(env: Env, graph: Graph, read: Arrays) -> dict[str, dict[str, Any]]:
    """For `policy.json`: what each input and action is, with units and names where known."""
    (readings, actions), units = channels_of(env, graph), dict(labels_of(env).units)

    def of(channels: Channels, name: str, meaning: str) -> dict[str, Any]:
        found: dict[str, Any] = {"meaning": meaning}
        if unit := units.get(name.removeprefix(f"{channels.root}_")):
            found["unit"] = unit
        entries: list[Any] = [
            {"name": x, "unit": units.get(x, unit)} for x in channels.entries.get(name, ())
        ]
        if name in read:
            entries = [
                x | {"read": bool(y)} for x, y in zip(entries, read[name].flat, strict=False)
            ]
        return found | ({"entries": entries} if entries else {})

    found = {n: of(readings, n, "A reading.") for n in readings.low if n in graph.inputs}
    if "reward" in graph.inputs:
        found["reward"] = {"meaning": "What the previous action earned, and 0 at first."}
    for name, field in graph.carry.items():
        what = f"Memory ({field.replace('_', ' ')})" if field else "Memory"
        found[name] = {"meaning": f"{what}. Start from initial_carry, and pass next_{name} back."}
    found |= {name: of(actions, name, "An action.") for name in actions.low}
    return found | {name: {"meaning": x} for name, x in _FLAGS.items() if name in graph.outputs}
