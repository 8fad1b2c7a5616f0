"""Hand over to a backup controller while the readings are outside an envelope."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agents import stateless
from jaxrl.core import Agent, Env, Named, Policy
from jaxrl.errors import UsageError
from jaxrl.runs.exporting.channels import channels_of
from jaxrl.runs.exporting.faults import any_of, is_sound
from jaxrl.runs.exporting.graph import Arrays, Graph, graph_of, leaf_names, named_carry
from jaxrl.runs.exporting.guard import Limits


def backup_graph(env: Env, backup: Any, main: Graph, limits: Limits) -> Graph | None:
    if backup is None or isinstance(backup, Policy):
        return backup and graph_of(env, backup)
    if not (isinstance(backup, Agent) or callable(backup)):
        raise UsageError(f"{backup!r} must be a function of the readings, an Agent or a Policy.")
    agent = (
        backup if isinstance(backup, Agent) else stateless(lambda x: {"action": backup(x["obs"])})
    )
    readings = channels_of(env, main)[0]

    def seen(given: Named) -> Named:
        return {name: jnp.asarray(given[x])[index] for name, (x, index) in readings.places.items()}

    policy = Policy(agent, agent.init(jax.random.key(0), {"obs": seen(main.inputs)}))
    memory, (first, structure) = (
        named_carry(policy.initial_carry),
        jax.tree.flatten(policy.initial_carry),
    )

    def step(given: Named) -> Arrays:
        try:
            carry, action = policy.act(
                jax.tree.unflatten(structure, [given[n] for n in memory]), seen(given)
            )
        except KeyError as error:
            raise UsageError(
                f"There is no reading {error}, only {list(readings.places)}."
            ) from None
        action = action if isinstance(action, Mapping) else jnp.asarray(action)
        outputs = dict(zip(leaf_names("action", action), jax.tree.leaves(action), strict=True))
        return outputs | dict(
            zip([f"next_{n}" for n in memory], jax.tree.leaves(carry), strict=True)
        )

    inputs = {n: main.inputs[n] for n in readings.low} | dict(zip(memory, first, strict=True))
    return Graph(step, inputs, [*limits.low, *(f"next_{n}" for n in memory)], memory)


def within_envelope(main: Graph, backup: Graph | None, limits: Limits, examples: Arrays) -> Graph:
    """Of graphs with faults. It also gives `unanswered`, where neither of them has an action.

    Outside, the policy's carry stands still. Inside, the backup's stays fresh.
    """
    other = backup or Graph(lambda _: {}, {}, [], {})
    own = {name: f"backup_{name}" for name in other.carry}
    # Or a sensor that dies during a shutdown would hold the action where the shutdown has got to.
    latch = {"was_outside": "1 if the last sound readings were outside the envelope"}
    latch = latch if limits.holds else {}

    def step(given: Named) -> Arrays:
        (outside, is_unknown), ours = _position(given, limits), main.step(given)
        outside |= is_unknown & (given["was_outside"] > 0) if latch else False
        theirs = other.step({name: given[own.get(name, name)] for name in other.inputs})
        is_faulty = ours["fault"] | is_unknown
        outputs = {
            name: jnp.where(outside, _like(name, theirs, ours[name]), ours[name])
            if backup
            else ours[name]
            for name in limits.low
        }
        for name in main.carry:
            after = ours[f"next_{name}"]
            outputs[f"next_{name}"] = jnp.where(outside | is_unknown, given[name], after)
        for old, new in own.items():
            idle = jnp.where(is_faulty, given[new], other.inputs[old])
            outputs[f"next_{new}"] = jnp.where(outside, theirs[f"next_{old}"], idle)
        outputs |= {f"next_{name}": jnp.float32(outside) for name in latch}
        unanswered = (outside & theirs.get("fault", True)) | (~outside & is_faulty)
        fault = is_faulty | (outside & theirs.get("fault", False))
        return outputs | {"fault": fault, "outside_envelope": outside, "unanswered": unanswered}

    read = {*main.inputs, *limits.envelope, *(other.inputs.keys() - own.keys())}
    inputs = {name: x for name, x in examples.items() if name in read}
    inputs |= {own.get(name, name): x for name, x in other.inputs.items()}
    carry = main.carry | {new: f"the backup's {other.carry[x]}".strip() for x, new in own.items()}
    inputs, carry = inputs | dict.fromkeys(latch, np.zeros((), np.float32)), carry | latch
    outputs = [*limits.low, *(f"next_{name}" for name in carry), "fault", "outside_envelope"]
    return main._replace(step=step, inputs=inputs, outputs=outputs, carry=carry)


def _position(given: Named, limits: Limits) -> tuple[Array, Array]:
    """Whether a sound reading is beyond the envelope, and whether one that it bounds is broken."""
    beyond, broken = [], []
    for name, (low, high) in limits.envelope.items():
        x = jnp.float32(given[name])
        beyond.append(is_sound(x) & ((x < np.float32(low)) | (x > np.float32(high))))
        broken.append(~is_sound(x) & limits.bounded(name))
    return any_of(beyond), any_of(broken)


def _like(name: str, outputs: Arrays, like: Array) -> Array:
    if name not in outputs or jnp.size(outputs[name]) != like.size:
        raise UsageError(f"The backup must give {name} with the shape {list(like.shape)}.")
    action = jnp.reshape(outputs[name], like.shape)
    is_rounded = jnp.issubdtype(action.dtype, jnp.floating) and like.dtype.kind != "f"
    return (jnp.round(action) if is_rounded else action).astype(like.dtype)
