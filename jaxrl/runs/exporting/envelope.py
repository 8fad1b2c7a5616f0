"""Hand over to a backup controller while the readings are outside an envelope."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agents import stateless
from jaxrl.core import Agent, Env, Named, Policy, trees
from jaxrl.errors import UsageError
from jaxrl.runs.exporting.channels import channels_of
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
    readings = channels_of(env)[0]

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


def within_envelope(main: Graph, backup: Graph | None, limits: Limits) -> Graph:
    """Outside, the policy's carry stands still. Inside, the backup's stays fresh."""
    own = {name: f"backup_{name}" for name in backup.carry} if backup else {}

    def step(given: Named) -> Arrays:
        beyond = [
            (jnp.float32(given[name][index]) < np.float32(low[index]))
            | (jnp.float32(given[name][index]) > np.float32(high[index]))
            for name, (low, high) in limits.envelope.items()
            for index in _bounded_parts(low, high)
        ]
        outside, outputs = any_of(beyond), main.step(given)
        other = {f"next_{name}": given[name] for name in main.carry}
        if backup:
            theirs = backup.step(
                backup.inputs
                | {n: given[own.get(n, n)] for n in backup.inputs if own.get(n, n) in given}
            )
            other |= {name: _like(name, theirs, outputs[name]) for name in limits.low}
            other |= {f"next_{new}": theirs[f"next_{old}"] for old, new in own.items()}
            outputs |= {f"next_{new}": jnp.asarray(backup.inputs[old]) for old, new in own.items()}
        chosen = trees.where(outside, outputs | other, outputs)
        return chosen | {"outside_envelope": outside} | ({} if backup else {"falls_back": outside})

    inputs = main.inputs | ({new: backup.inputs[old] for old, new in own.items()} if backup else {})
    outputs = [*main.outputs, *(f"next_{name}" for name in own.values()), "outside_envelope"]
    carry = {new: f"the backup's {backup.carry[old]}".strip() for old, new in own.items() if backup}
    return Graph(step, inputs, outputs, main.carry | carry)


def _bounded_parts(low: np.ndarray, high: np.ndarray) -> list[Any]:
    """Indices that leave an unbounded entry unread."""
    is_bounded = np.isfinite(low) | np.isfinite(high)
    return [...] if is_bounded.all() else [tuple(x) for x in np.argwhere(is_bounded).tolist()]


def _like(name: str, outputs: Arrays, like: Array) -> Array:
    if name not in outputs or jnp.size(outputs[name]) != like.size:
        raise UsageError(f"The backup must give {name} with the shape {list(like.shape)}.")
    action = jnp.reshape(outputs[name], like.shape)
    is_rounded = jnp.issubdtype(action.dtype, jnp.floating) and like.dtype.kind != "f"
    return (jnp.round(action) if is_rounded else action).astype(like.dtype)


def any_of(flags: list[Array]) -> Array:
    return sum((jnp.sum(x.astype(jnp.int32)) for x in flags), jnp.int32(0)) > 0
