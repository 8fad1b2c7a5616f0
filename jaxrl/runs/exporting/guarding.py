"""A graph that gives a finite action within its limits, whatever it is given."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, Named, Policy
from jaxrl.errors import blaming
from jaxrl.runs.exporting.envelope import backup_graph, within_envelope
from jaxrl.runs.exporting.faults import LARGEST, is_sound, with_faults
from jaxrl.runs.exporting.graph import Arrays, Graph, graph_of
from jaxrl.runs.exporting.guard import Guard, Limits, limits_of

_FLAGS = ("fault", "outside_envelope")


def guarded(env: Env, policy: Policy, guard: Guard) -> tuple[Graph, Arrays, dict[str, Any]]:
    """The graph with only the inputs that it reads, the entries that it reads, and its settings."""
    plain = graph_of(env, policy)
    limits, (graph, read) = limits_of(guard, env, plain), with_faults(plain)
    if limits.envelope:
        with blaming("In the backup"):
            backup = backup_graph(env, guard.backup, plain, limits)
            backup, theirs = with_faults(backup) if backup else (None, {})
        graph = within_envelope(graph, backup, limits, plain.inputs)
        for name in read.keys() - plain.carry.keys():
            read[name] = read[name] | theirs.get(name, False) | limits.bounded(name)
    return _within_limits(graph, limits), read, limits.as_json(guard)


def _within_limits(graph: Graph, limits: Limits) -> Graph:
    remembers = limits.holds or limits.rate is not None
    sent = {name: f"previous_{name}" for name in limits.low if remembers}

    def step(given: Named) -> Arrays:
        outputs = graph.step(given)
        for name in limits.low:
            action = _limited(limits, name, outputs, given[sent[name]] if remembers else None)
            outputs[name] = action.astype(outputs[name].dtype)
            outputs |= {f"next_{sent[name]}": action} if remembers else {}
        return outputs

    first = {new: np.asarray(limits.fallback[name], np.float32) for name, new in sent.items()}
    carry = graph.carry | dict.fromkeys(first, "the last action that was given")
    flags = [name for name in graph.outputs if name in _FLAGS]
    outputs = [*limits.low, *(f"next_{name}" for name in carry), *flags]
    return graph._replace(step=step, inputs=graph.inputs | first, outputs=outputs, carry=carry)


def _limited(limits: Limits, name: str, outputs: Arrays, previous: Array | None) -> Array:
    low, high, fallback = (_finite32(x[name]) for x in (limits.low, limits.high, limits.fallback))
    action, safe = outputs[name].astype(jnp.float32), jnp.asarray(fallback)
    if previous is not None:
        previous = jnp.clip(jnp.where(is_sound(previous), previous, fallback), low, high)
        if limits.rate is not None:
            rate = _finite32(limits.rate[name])
            action = jnp.clip(action, previous - rate, previous + rate)
        if limits.holds:  # but not the action that has led out of the envelope
            safe = jnp.where(outputs.get("outside_envelope", False), fallback, previous)
    falls_back = outputs["unanswered" if limits.envelope else "fault"]
    return jnp.clip(jnp.where(falls_back, safe, action), low, high)


def _finite32(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip(x, -LARGEST, LARGEST), np.float32)
