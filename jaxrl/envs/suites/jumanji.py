"""Jumanji's envs. One policy acts for all of an env's agents, and earns their summed rewards."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl import agents
from jaxrl.core import Agent, Named, PyTree, Step, spaces
from jaxrl.envs.pictures import figure_drawn_by
from jaxrl.envs.suites import adapter
from jaxrl.envs.suites.adapter import Source, SuiteEnv, Timed

# Bounds on an episode's length, for envs that have no time limit.
_LONGEST: dict[str, Callable[[Any], int]] = {
    "BinPack": lambda env: env.generator.max_num_items,
    "CVRP": lambda env: 2 * env.num_nodes,
    "FlatPack": lambda env: env.num_blocks,
    "GraphColoring": lambda env: env.num_nodes,
    "JobShop": lambda env: env.num_jobs * env.max_num_ops * env.max_op_duration,
    "Knapsack": lambda env: env.num_items,
    "Minesweeper": lambda env: env.num_rows * env.num_cols,
    "MultiCVRP": lambda env: 2 * env._num_customers,
    "Sudoku": lambda env: 81,
    "TSP": lambda env: env.num_cities,
}
_COSTLY_RESETS = ("BinPack", "Cleaner", "Connector", "FlatPack", "Maze", "MMST", "RubiksCube")


def _knapsack(inputs: Named) -> Named:
    seen = inputs["features"]
    items = jnp.stack([seen["weights"], seen["values"], seen["packed_items"]], 1)
    return {"features": {"items": 4 * (items - 0.5), "action_mask": seen["action_mask"]}}


def _tour(inputs: Named) -> Named:
    """Each city's place beside the traveller's and the tour's first, and what it still needs."""
    seen, obs = inputs["features"], inputs["obs"]
    places = obs["coordinates"]
    offsets = [places - places[city] for city in (obs["position"], obs["trajectory"][0])]
    distances = [jnp.sqrt(jnp.square(x).sum(1, keepdims=True) + 1e-12) for x in offsets]
    demands = [seen[name][:, None] for name in ("demands", "unvisited_nodes") if name in seen]
    items = jnp.concatenate([4 * x for x in offsets + distances] + demands, 1)
    context = {name: seen[name] for name in ("action_mask", "capacity") if name in seen}
    return {"features": {"items": items} | context}


_AS_SETS = {"Knapsack": _knapsack, "TSP": _tour, "CVRP": _tour}


class JumanjiEnv(SuiteEnv):
    """A mask over several dimensions makes the action one `Discrete` index into it, row by row."""

    @property
    def _kind(self) -> str:
        return type(self.source.env.unwrapped).__name__

    @property
    def costly_reset(self) -> bool:
        return self._kind in _COSTLY_RESETS

    def reset(self, key: Array) -> tuple[Timed, PyTree]:
        state, timestep = self.source.env.reset(adapter.raw(key))
        return adapter.begun(state), _observed(self._kind, timestep)

    def step(self, key: Array, state: Timed, action: Array) -> tuple[Timed, Step]:
        spec = self.source.env.action_spec
        if spec.shape and isinstance(self.action_space, spaces.Discrete):
            action = jnp.stack(jnp.unravel_index(action, tuple(np.asarray(spec.num_values))))
        inner, timestep = self.source.env.step(state.inner, jnp.asarray(action, spec.dtype))
        goes_on = jnp.any(timestep.discount > 0)
        endings = timestep.last() & ~goes_on, timestep.last() & goes_on
        reward = jnp.sum(timestep.reward, dtype=jnp.float32)
        step = Step(_observed(self._kind, timestep), reward, *endings, timestep.extras or {})
        return adapter.advanced(state, inner, step, self.max_steps)

    def default_agent(self, hidden: tuple[int, ...], activation: Any) -> Agent | None:
        if self._kind not in _AS_SETS:
            return None
        attention = agents.set_attention(hidden, activation, items=("items",))
        return agents.chain(agents.stateless(_AS_SETS[self._kind]), attention)

    def render(self, state: Timed) -> np.ndarray:
        return figure_drawn_by(lambda: self.source.env.render(state.inner))


def _entries(kind: str, timestep: Any) -> PyTree:
    obs = adapter.as_dicts(timestep.observation)
    return obs | {"grid": adapter.as_codes(obs["grid"])} if kind == "Sokoban" else obs


def _observed(kind: str, timestep: Any) -> PyTree:
    obs = _entries(kind, timestep)
    if isinstance(obs, dict) and "action_mask" in obs:
        mask = jnp.ravel(obs["action_mask"]).astype(bool)
        # FlatPack goes on when no block fits, and then any action does nothing.
        return obs | {"action_mask": mask | ~(mask.any() | timestep.last())}
    return obs


def _action_space(spec: Any, mask_shape: tuple[int, ...]) -> spaces.Space:
    if jnp.issubdtype(spec.dtype, jnp.floating):
        return spaces.Box(spec.minimum, spec.maximum, spec.shape)
    counts = np.broadcast_to(np.asarray(spec.maximum) + 1, spec.shape)
    if not spec.shape or mask_shape == tuple(counts):
        return spaces.Discrete(math.prod(counts.ravel().tolist()))
    return spaces.MultiDiscrete([mask_shape[-1]] * len(counts) if mask_shape[1:] else list(counts))


def from_jumanji(env: Any, *, max_steps: int | None = None) -> JumanjiEnv:
    """A Jumanji env, such as one with a generator of your own.

    Observations become dicts, `extras` become episode metrics, and the time limit a truncation.

    Args:
        env: without an auto-reset wrapper.
        max_steps: by default its `time_limit`, or else a bound on an episode's length.

    Returns:
        The adapted env.
    """
    adapter.require(env, "a Jumanji env", "reset", "step", "action_spec")
    inner, kind = env.unwrapped, type(env.unwrapped).__name__
    limit = getattr(inner, "time_limit", None) or _LONGEST.get(kind, lambda _: None)(inner)
    with adapter.loading():
        seen: Any = adapter.space_of(lambda key: _entries(kind, env.reset(key)[1]))
        mask: Any = seen.get("action_mask") if isinstance(seen, spaces.Dict) else None
        actions = _action_space(env.action_spec, getattr(mask, "shape", ()))
    if mask is not None:
        flat = spaces.Box(0, 1, (math.prod(mask.shape),), bool)
        seen = spaces.Dict({**seen, "action_mask": flat})
    source = Source(_without_time_limit(env), seen, actions)
    return JumanjiEnv(source, max_steps or limit or adapter.LONG_EPISODE)


def _without_time_limit(env: Any) -> Any:
    """Most of Jumanji's envs report their time limit as a termination."""
    if env.unwrapped is not env:
        return adapter.changed(env, _env=_without_time_limit(env._env))
    if type(env).__name__ == "SearchAndRescue":  # whose reward falls as the limit comes nearer
        pay, limit = env._reward_fn, env.time_limit
        env = adapter.changed(env, _reward_fn=lambda found, step, _: pay(found, step, limit))
    return adapter.changed(env, time_limit=adapter.NO_LIMIT) if "time_limit" in vars(env) else env


def ids() -> list[str]:
    return sorted(adapter.import_suite("jumanji", "jumanji").registered_environments())


def load(name: str, **options: Any) -> JumanjiEnv:
    if name.startswith("Sokoban"):
        adapter.announce_download(f"jumanji/{name}", "its levels from Hugging Face")
    return from_jumanji(adapter.import_suite("jumanji", "jumanji").make(name, **options))
