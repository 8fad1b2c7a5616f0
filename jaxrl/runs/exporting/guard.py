"""The settings of a guarded export."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import Agent, Env, Named, Policy
from jaxrl.core.docstrings import plain_signature
from jaxrl.errors import UsageError
from jaxrl.runs.exporting.channels import Channels, channels_of
from jaxrl.runs.exporting.graph import Arrays, Graph

HOLD = "hold"


@plain_signature
@dataclasses.dataclass(frozen=True, kw_only=True)
class Guard:
    """What `export` builds around a policy. Its program has a further output, `fault`.

    A reading that is not finite, or a result that would not be, sets `fault`, gives the fallback
    action and leaves the policy's carry as it was. Each setting of the action is a number for all
    its entries, a list with one for each, or a dict by name.

    Attributes:
        fallback: the action on a fault, or `"hold"` for the last one; by default that nearest 0.
        low: a lower limit on the action, within the env's own.
        high: an upper limit, likewise.
        rate: the most that the action may change in a step. Only the fallback comes faster.
        envelope: `(low, high)` by the name of a reading, where None is no bound. Beyond these the
            policy does not act, the output `outside_envelope` is set, and `backup` acts.
        backup: a function from the readings by name to an action, an agent such as `teaching.pid`
            that observes those, or a policy for the env. Without one, the fallback is given, and in
            place of `"hold"` the default.
    """

    fallback: Any = None
    low: Any = None
    high: Any = None
    rate: Any = None
    envelope: Mapping[str, tuple[float | None, float | None]] | None = None
    backup: Callable[[Named], Any] | Agent | Policy | None = None


@dataclasses.dataclass(frozen=True)
class Limits:
    """A guard's numbers, as an array for each action or reading."""

    fallback: Arrays
    holds: bool
    low: Arrays
    high: Arrays
    rate: Arrays | None
    envelope: dict[str, tuple[np.ndarray, np.ndarray]]

    def bounded(self, name: str) -> np.ndarray:
        """Which entries of a reading the envelope bounds."""
        return np.asarray(np.isfinite(self.envelope.get(name, (np.inf, np.inf))).any(0))

    def as_json(self, guard: Guard) -> dict[str, Any]:
        numbers = {"fallback": self.fallback, "low": self.low, "high": self.high, "rate": self.rate}
        stated = jax.tree.map(lambda x: np.asarray(x).tolist(), numbers)
        stated |= {"fallback": HOLD} if self.holds else {}
        return stated | {
            "envelope": guard.envelope and dict(guard.envelope),
            "backup": guard.backup is not None,
        }


def limits_of(guard: Guard, env: Env, graph: Graph) -> Limits:
    readings, actions = channels_of(env, graph)
    low = _each(np.maximum, actions.filled("low", guard.low, actions.low), actions.low)
    high = _each(np.minimum, actions.filled("high", guard.high, actions.high), actions.high)
    holds = isinstance(guard.fallback, str) and guard.fallback.lower() == HOLD
    nearest = _each(lambda low, high: np.clip(0, low, high), low, high)
    fallback = actions.filled("fallback", None if holds else guard.fallback, nearest)
    rate = actions.filled("rate", guard.rate, _each(lambda x: np.full(x.shape, np.inf), low))
    shapes = jax.eval_shape(graph.step, graph.inputs)
    for name in low:
        bounds = f"{np.squeeze(low[name])} to {np.squeeze(high[name])}"
        if (low[name] > high[name]).any():
            raise UsageError(f"The limits leave {name} no value: {bounds}.")
        own = np.float32(fallback[name])
        if not (
            np.isfinite(own) & (np.float32(low[name]) <= own) & (own <= np.float32(high[name]))
        ).all():
            raise UsageError(f"The fallback of {name}, {np.squeeze(own)}, must be within {bounds}.")
        if (rate[name] <= 0).any():
            raise UsageError(f"The rate of {name} must be positive, not {np.squeeze(rate[name])}.")
        numbers = np.stack([x[name] for x in (low, high, fallback, rate)])
        if (
            not jnp.issubdtype(shapes[name].dtype, jnp.floating)
            and (numbers != numbers.round()).any()
        ):
            raise UsageError(f"{name} is a whole number, so its fallback and limits must be too.")
    if guard.backup is not None and not guard.envelope:
        raise UsageError("A backup acts outside an envelope: state one.")
    own_rate = None if guard.rate is None else rate
    return Limits(fallback, holds, low, high, own_rate, _envelope(guard.envelope or {}, readings))


def _each(function: Callable[..., Any], *arrays: Arrays) -> Arrays:
    return {name: np.asarray(function(*(x[name] for x in arrays))) for name in arrays[0]}


def _envelope(given: Any, readings: Channels) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    if not isinstance(given, Mapping) or not all(
        isinstance(x, tuple | list) and len(x) == 2 for x in given.values()
    ):
        raise UsageError(f"envelope={given!r} must give each reading a pair (low, high).")
    low, high = (
        readings.filled(
            "envelope", {n: y if x[i] is None else x[i] for n, x in given.items()}, usual
        )
        for i, (y, usual) in enumerate([(-np.inf, readings.low), (np.inf, readings.high)])
    )
    if any((low[name] > high[name]).any() for name in low):
        raise UsageError(f"In envelope={dict(given)!r} a lower bound is above its upper one.")
    bounded = [n for n in low if np.isfinite(low[n]).any() or np.isfinite(high[n]).any()]
    return {name: (low[name], high[name]) for name in bounded}
