"""A simulator's interface as JSON: what a server's `/spaces` answers, and what a run stores."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrl.core import spaces
from jaxrl.core.labels import Labels
from jaxrl.core.settings import Positive, coerce
from jaxrl.core.stepping.simulator import SimulatorEnv
from jaxrl.errors import UsageError, import_extra, require_format, unknown_name

FORMAT = 1
_MOST_NESTING, _MOST_ENTRIES = 8, 2**24
_standing_in = contextvars.ContextVar[SimulatorEnv | None]("standing_in", default=None)


def describe(env: SimulatorEnv) -> dict[str, Any]:
    labels = env.labels or Labels()
    return {
        "format": FORMAT,
        "observation_space": _space_as_json(env.observation_space),
        "action_space": _space_as_json(env.action_space),
        "max_steps": env.max_steps,
        "figures": list(env.figures),
        "scenario": {name: x for name, x in env.settable if math.isfinite(x)},
        "sensor_names": list(labels.sensor_names),
        "action_names": list(labels.action_names),
        "units": dict(labels.units),
        "sample_time": labels.sample_time,
    }


def described(given: Any, source: str, kind: Any = SimulatorEnv, **fields: Any) -> Any:
    """The env of a class `kind` that has this interface. Only the two spaces must be given."""
    try:
        require_format("it", given.get("format", FORMAT), FORMAT)
        figures, sensors, actions = (
            coerce(name, given.get(name) or (), tuple[str, ...])
            for name in ("figures", "sensor_names", "action_names")
        )
        units = tuple((name, str(unit)) for name, unit in (given.get("units") or {}).items())
        time = coerce("sample_time", given.get("sample_time"), Positive | None)
        own = {"max_steps": given.get("max_steps"), "figures": figures}
        both = (_space_from(given[name]) for name in ("observation_space", "action_space"))
        env = kind(*both, labels=Labels(sensors, actions, units, time), **own | fields)
        return env.with_settable(given.get("scenario") or {})
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}." if isinstance(error, KeyError) else error
        raise UsageError(f"{source} does not describe a simulator: {cause}") from None


def with_nulls(values: np.ndarray, present: np.ndarray) -> Any:
    """As nested lists, with None where they are not `present`."""
    return np.where(present, values.astype(object), np.array(None)).tolist()


def _space_as_json(space: Any) -> dict[str, Any]:
    def bound(values: np.ndarray) -> Any:
        values = np.asarray(values.flat[0]) if np.unique(values).size == 1 else values
        return with_nulls(values, np.isfinite(values))

    if isinstance(space, spaces.Dict):
        return {"type": "dict", "spaces": {name: _space_as_json(x) for name, x in space.items()}}
    if isinstance(space, spaces.Discrete):
        return {"type": "discrete", "n": space.n}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "multi_discrete", "nvec": list(space.nvec)}
    bounds = {"low": bound(np.asarray(space.low)), "high": bound(np.asarray(space.high))}
    return {"type": "box", "shape": list(space.shape), "dtype": space.dtype.name} | bounds


def _space_from(given: Any, depth: int = 0) -> spaces.Space:
    kind = given["type"]
    if kind == "dict":
        if depth == _MOST_NESTING:
            raise UsageError(f"its spaces nest more than {_MOST_NESTING} deep.")
        return spaces.Dict({n: _space_from(x, depth + 1) for n, x in given["spaces"].items()})
    if kind == "discrete":
        return spaces.Discrete(given["n"])
    if kind == "multi_discrete":
        return spaces.MultiDiscrete(given["nvec"])
    if kind != "box":
        raise unknown_name("type of space", kind, ["box", "discrete", "multi_discrete", "dict"])
    shape = coerce("shape", given["shape"], tuple[int, ...])
    if math.prod(shape) > _MOST_ENTRIES:
        raise UsageError(f"a box of shape {shape} has over {_MOST_ENTRIES:,} entries.")
    dtype = np.dtype(given.get("dtype", "float32"))
    if dtype.kind not in "biuf":
        raise UsageError(f"a box cannot hold {dtype}.")
    low, high = (np.array(given.get(name), np.float64) for name in ("low", "high"))
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    return spaces.Box(low, high, shape, f"{dtype.kind}{min(dtype.itemsize, 4)}")


def to_store(env: SimulatorEnv) -> dict[str, Any]:
    """With all else that an export needs to translate for the simulator."""
    stored = describe(env) | {"made_from": env.made_from}
    if own := getattr(env, "own_spaces", None):
        from jaxrl.envs.simulators.gymnasium_spaces import as_json

        stored["gymnasium"] = [
            as_json(own.observation),
            as_json(own.action),
            vars(env)["masks_from"],
        ]
    return stored


def from_stored(stored: dict[str, Any], source: str) -> SimulatorEnv:
    if "gymnasium" not in stored:
        return described(stored, source, made_from=stored.get("made_from"))
    adapter = import_extra("jaxrl.envs.simulators.gymnasium_adapter", "gymnasium")
    *both, masks_from = stored["gymnasium"]
    own = adapter.OwnSpaces(*map(adapter.gymnasium_spaces.from_json, both))
    fields = {"own_spaces": own, "masks_from": masks_from, "made_from": stored.get("made_from")}
    return described(stored, source, adapter.GymnasiumEnv, **fields)


@contextlib.contextmanager
def standing_in(env: SimulatorEnv | None) -> Iterator[None]:
    """Within this, whatever builds an outside simulator gets `env`, and reaches none.

    A design's own code builds its env, so the stand-in cannot be passed as an argument.
    """
    token = _standing_in.set(env)
    try:
        yield
    finally:
        _standing_in.reset(token)


stand_in = _standing_in.get
