"""From observations and actions to the `features` that networks read."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Agent, Named, PyTree, Variables
from jaxrl.core.env import FOR_HEURISTICS
from jaxrl.core.settings import coerce
from jaxrl.core.spaces import Box, Dict, Discrete, MultiDiscrete, Space
from jaxrl.errors import UsageError, unknown_name


def _for_networks(obs: PyTree) -> PyTree:
    if isinstance(obs, Mapping) and FOR_HEURISTICS in obs:
        return {name: entry for name, entry in obs.items() if name != FOR_HEURISTICS}
    return obs


def read(inputs: Named, name: str = "features") -> PyTree:
    """One of an agent's inputs. Until something has written `features`, they are `obs`."""
    if name == "features" and name not in inputs and "obs" in inputs:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), _for_networks(inputs["obs"]))
    if name not in inputs:
        raise unknown_name("input", name, inputs)
    return inputs[name]


def flatten(features: PyTree) -> Array:
    """All of one sample's arrays as a single vector: one zero, if they hold nothing."""
    leaves = [jnp.ravel(leaf) for leaf in jax.tree.leaves(features)]
    return jnp.concatenate(leaves) if any(x.size for x in leaves) else jnp.zeros(1, jnp.float32)


class Encode(Agent):
    # Per entry of the observation: the sizes of its discrete choices, or none for a Box.
    choices: tuple[tuple[int, ...], ...]
    ranks: tuple[tuple[str, int], ...]  # each entry's path and number of axes
    keys: tuple[str, ...] | None = None

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        # Later parts see only the chosen entries, so none can come to depend on the others.
        seen = {"obs": _entries(inputs["obs"], self.keys)} if self.keys else {}
        obs = _for_networks((inputs | seen)["obs"])
        _require_alike(dict(self.ranks), dict(_ranks(obs)))
        leaves, structure = jax.tree.flatten(obs)
        encoded = [_encode(jnp.asarray(x), n) for x, n in zip(leaves, self.choices, strict=True)]
        return carry, seen | {"features": jax.tree.unflatten(structure, encoded)}


def _entries(obs: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    for key in keys:
        if key not in obs:
            raise unknown_name("observation key", key, obs)
    return {name: obs[name] for name in obs if name in keys}


def _ranks(obs: PyTree) -> tuple[tuple[str, int], ...]:
    entries = jax.tree.leaves_with_path(obs)
    return tuple((f"obs{jax.tree_util.keystr(path)}", np.ndim(x)) for path, x in entries)


def _require_alike(built: dict[str, int], given: dict[str, int]) -> None:
    """Sizes may differ, as a network such as `job_scorer` takes any number of rows."""
    if list(built) != list(given):
        raise UsageError(
            f"The network was built for the arrays {', '.join(built)}, "
            f"but is given {', '.join(given)}."
        )
    for name, rank in given.items():
        if rank > built[name]:
            raise UsageError(
                f"{name} has {rank} axes, but the network was built for {built[name]}. "
                "A policy takes one observation; for a batch, use jax.vmap."
            )


def _encode(x: Array, choices: tuple[int, ...]) -> Array:
    if choices:
        parts = zip(jnp.ravel(x), choices, strict=True)
        return jnp.concatenate([jax.nn.one_hot(i, n, dtype=jnp.float32) for i, n in parts])
    return x.astype(jnp.float32) / 255 if x.dtype == np.uint8 else x.astype(jnp.float32)


def encode(observation_space: Space, keys: Sequence[str] | None = None) -> Agent:
    """Turn the observation into float32 features. Every default network begins with this.

    Args:
        observation_space: the env's observation space.
        keys: the only entries of a dict observation to read, besides any `action_mask`. The policy
            and its export then need no others.

    Returns:
        An agent that writes `features`, with discrete entries one-hot and uint8 ones divided by
        255.
    """
    if keys is not None:
        if not (isinstance(observation_space, Dict) and keys):
            raise UsageError(f"The keys {keys} must name entries of a dict observation.")
        keys = coerce("keys", keys, tuple[str, ...])
        keys += ("action_mask",) * ("action_mask" in observation_space)
        observation_space = Dict(_entries(observation_space, keys))

    def choices(space: Space) -> list[tuple[int, ...]]:
        if isinstance(space, Dict):
            return [entry for part in _for_networks(space).values() for entry in choices(part)]
        if isinstance(space, MultiDiscrete):
            return [tuple(space.nvec)]
        return [(space.n,) if isinstance(space, Discrete) else ()]

    example = _for_networks(jax.eval_shape(lambda: observation_space.zeros()))
    return Encode(tuple(choices(observation_space)), _ranks(example), keys)


def centre_and_radius(space: Box) -> tuple[Array, Array]:
    """The flat map from [-1, 1] to a Box; the identity along unbounded dimensions."""
    low, high = jnp.ravel(space.low), jnp.ravel(space.high)
    usable = jnp.isfinite(high - low) & (high > low)
    low, high = jnp.where(usable, low, -1), jnp.where(usable, high, 1)
    return ((low + high) / 2).astype(jnp.float32), ((high - low) / 2).astype(jnp.float32)


class AppendAction(Agent):
    centre: Array
    radius: Array

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        action = (jnp.ravel(read(inputs, "action")) - self.centre) / self.radius
        return carry, {"features": flatten([read(inputs), action.astype(jnp.float32)])}


def append_action(action_space: Box) -> Agent:
    """Join `action`, rescaled to [-1, 1], to the features: the input of a Q-network.

    Args:
        action_space: the env's action space, which gives the bounds.

    Returns:
        An agent that reads `features` and `action`, and writes one vector of `features`.
    """
    return AppendAction(*centre_and_radius(action_space))
