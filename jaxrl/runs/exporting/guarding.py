"""A graph that gives a finite action within its limits, whatever it is given."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, Named, Policy
from jaxrl.errors import blaming
from jaxrl.runs.exporting.dependence import entries_read
from jaxrl.runs.exporting.envelope import any_of, backup_graph, within_envelope
from jaxrl.runs.exporting.graph import Arrays, Graph, graph_of
from jaxrl.runs.exporting.guard import Guard, Limits, limits_of

_LARGEST = float(np.finfo(np.float32).max)


def guarded(env: Env, policy: Policy, guard: Guard) -> tuple[Graph, Arrays, dict[str, Any]]:
    """The graph with only the inputs that it reads, the entries that it reads, and its settings."""
    graph = graph_of(env, policy)
    limits = limits_of(guard, env, graph)
    if limits.envelope:
        with blaming("In the backup"):
            backup = backup_graph(env, guard.backup, graph, limits)
        graph = within_envelope(graph, backup, limits)
    read = entries_read(graph)
    graph = graph.without({name for name, entries in read.items() if not entries.any()})
    return _with_faults(graph, read, limits), read, limits.as_json(guard)


def _with_faults(graph: Graph, read: Arrays, limits: Limits) -> Graph:
    remembers = limits.holds or limits.rate is not None
    sent = {name: f"previous_{name}" for name in limits.low if remembers}
    floats = [n for n, x in graph.inputs.items() if jnp.issubdtype(x.dtype, jnp.floating)]
    readings = [name for name in floats if name not in graph.carry]
    watched = [
        f"next_{n}" for n in floats if n in graph.carry and np.isfinite(graph.inputs[n]).all()
    ]

    def step(given: Named) -> Arrays:
        broken = {name: ~_is_finite(given[name]) for name in readings}
        # A NaN that became an index could make a runtime raise, so the policy sees none.
        sound = {name: jnp.where(broken[name], 0, given[name]) for name in readings}
        outputs = graph.step({name: given[name] for name in graph.inputs} | sound)
        results = [~_is_finite(outputs[name]) for name in [*limits.low, *watched]]
        fault = any_of([*(x & read[name] for name, x in broken.items()), *results])
        rests = outputs.pop("falls_back", False)
        outputs |= {
            f"next_{n}": jnp.where(fault, given[n], outputs[f"next_{n}"]) for n in graph.carry
        }
        for name in limits.low:
            action = _limited(
                limits, name, outputs[name], given.get(sent.get(name, "")), fault, rests
            )
            outputs[name] = action.astype(outputs[name].dtype)
            outputs |= {f"next_{sent[name]}": action} if remembers else {}
        flags = (
            {"outside_envelope": outputs["outside_envelope"] & ~fault} if limits.envelope else {}
        )
        return outputs | flags | {"fault": fault}

    inputs = graph.inputs | {
        new: np.asarray(limits.fallback[name], np.float32) for name, new in sent.items()
    }
    outputs = [name for name in graph.outputs if name != "outside_envelope"]
    outputs += [*(f"next_{name}" for name in sent.values()), "fault"]
    carry = graph.carry | dict.fromkeys(sent.values(), "the last action that was given")
    return Graph(step, inputs, outputs + ["outside_envelope"] * bool(limits.envelope), carry)


def _limited(
    limits: Limits, name: str, action: Array, previous: Array | None, fault: Array, rests: Any
) -> Array:
    low, high, fallback = (_finite32(x[name]) for x in (limits.low, limits.high, limits.fallback))
    if previous is not None:
        previous = jnp.clip(jnp.where(_is_finite(previous), previous, fallback), low, high)
    safe = previous if limits.holds and previous is not None else fallback
    action = jnp.where(rests | fault, safe, action.astype(jnp.float32))
    if limits.rate is not None and previous is not None:
        rate = _finite32(limits.rate[name])
        action = jnp.where(fault, safe, jnp.clip(action, previous - rate, previous + rate))
    return jnp.clip(action, low, high)


def _finite32(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip(x, -_LARGEST, _LARGEST), np.float32)


def _is_finite(x: Array) -> Array:
    return jnp.abs(x.astype(jnp.float32)) <= _LARGEST
