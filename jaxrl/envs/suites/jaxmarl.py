"""JaxMARL's envs. Agents that share their spaces and their name, but for a number, form a group."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import PyTree, Step, spaces, trees
from jaxrl.core.env import AgentGroup
from jaxrl.core.multi_agent import GLOBAL_STATE, JointState, MultiAgentEnv
from jaxrl.envs.suites import adapter, jaxmarl_pictures
from jaxrl.envs.suites.adapter import Source, SuiteEnv, Timed
from jaxrl.errors import UsageError

_WORLD_STATE = "world_state"
# The step on which each family's time limit falls. Particles and SMAX test before they count.
_LIMITS: dict[str, Callable[[Any], int]] = {
    **dict.fromkeys(["SimpleMPE", "SMAX", "EnemySMAX"], lambda env: env.max_steps + 1),
    "MABraxEnv": lambda env: env.episode_length // env.action_repeat,
}
# These end by their rules. All but the first two have restarted by the time they say so.
_FINITE_GAMES: dict[str, Callable[[Any], int]] = {
    "SwitchRiddle": lambda env: env.max_steps,
    "HanabiGame": lambda env: 1_000,
    **dict.fromkeys(
        ["CoinGame", "InTheGrid", "InTheGrid_2p", "InTheMatrix"],
        lambda env: env.num_inner_steps * env.num_outer_steps,
    ),
}


@dataclasses.dataclass(frozen=True, eq=False)
class _Cast(Source):
    """Its spaces are dicts by group.

    Attributes:
        members: each group's agents, by JaxMARL's names.
        legal_actions: from a state to each agent's mask, if the env has any.
        time_limit: the step on which the env's `done` means a truncation.
    """

    members: Mapping[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)
    legal_actions: Callable[[Any], Any] | None = None
    time_limit: int | None = None


class JaxMarlEnv(MultiAgentEnv, SuiteEnv):
    """An agent sees an array, or, if the env has masks, a dict of that `obs` and `action_mask`."""

    source: _Cast

    def __post_init__(self) -> None:
        if self.max_steps > (limit := self.source.time_limit or self.max_steps):
            raise UsageError(
                f"{self.id} ends after {limit} steps. For max_steps={self.max_steps}, build it "
                "with a longer limit of its own, and adapt it with envs.from_jaxmarl."
            )

    @property
    def agent_groups(self) -> tuple[AgentGroup, ...]:
        seen, actions = self.source.observation_space, self.source.action_space
        members = self.source.members.items()
        return tuple(AgentGroup(n, len(agents), seen[n], actions[n]) for n, agents in members)

    @property
    def state_space(self) -> spaces.Space | None:
        return self.source.observation_space.get(GLOBAL_STATE)

    def reset_agents(self, key: Array) -> tuple[Timed, dict[str, PyTree]]:
        obs, state = self.source.env.reset(adapter.raw(key))
        return adapter.begun(state), self._joint(obs, state)

    def step_agents(
        self, key: Array, state: Timed, actions: dict[str, Array]
    ) -> tuple[Timed, Step]:
        env, members = self.source.env, self.source.members
        each = {x: actions[name][row] for name in members for row, x in enumerate(members[name])}
        given = {agent: each[agent] for agent in env.agents}
        # `step` would reset, and lose the last observation. Brax writes into the state's dicts.
        before = jax.tree.map(lambda x: x, state.inner)
        obs, inner, rewards, dones, info = env.step_env(adapter.raw(key), before, given)
        by_time = self._is_out_of_time(state.time + 1, inner, info)
        done = jnp.asarray(dones["__all__"], bool)
        earned = {n: jnp.stack([jnp.float32(rewards[x]) for x in members[n]]) for n in members}
        figures = {name: x for name, x in info.items() if name not in ("truncation", "steps")}
        step = Step(self._joint(obs, inner), earned, done & ~by_time, done & by_time, figures)
        return adapter.advanced(state, inner, step, self.max_steps)

    def _is_out_of_time(self, time: Array, state: Any, info: Mapping[str, Any]) -> Array:
        """Whether an episode that ends here does so only because of the time."""
        if "truncation" in info:
            return info["truncation"] > 0
        is_late = time >= (self.source.time_limit or adapter.NO_LIMIT)
        if not hasattr(self.source.env, "is_terminal"):
            return is_late
        rewound = jax.tree.map_with_path(
            lambda path, x: x * 0 if getattr(path[-1], "name", "") == "step" else x, state
        )
        return is_late & ~self.source.env.is_terminal(rewound)

    def _joint(self, obs: Any, state: Any) -> dict[str, PyTree]:
        each = _each_agent(self.source.env, self.source.legal_actions, obs, state)
        joint = {n: trees.stack([each[x] for x in xs]) for n, xs in self.source.members.items()}
        return joint | ({GLOBAL_STATE: each[GLOBAL_STATE]} if GLOBAL_STATE in each else {})

    @property
    def render(self) -> Callable[[JointState], np.ndarray] | None:
        draw = _of_family(jaxmarl_pictures.BY_FAMILY, self.source.env)
        return draw and (lambda state: draw(self.source.env, state.env_state.inner))


def _of_family(table: Mapping[str, Any], env: Any) -> Any:
    return next((table[x.__name__] for x in type(env).__mro__ if x.__name__ in table), None)


def _each_agent(env: Any, legal_actions: Any, obs: Any, state: Any) -> dict[Any, PyTree]:
    """Each agent's observation, and the global state if there is one."""

    def as_floats(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), adapter.as_dicts(tree))

    if isinstance(obs, Mapping) and not obs.keys() >= set(env.agents):
        raise UsageError(f"{type(env).__name__} gives no observation for each of its agents.")
    each = {agent: as_floats(obs[agent]) for agent in env.agents}
    if legal_actions:
        masks = legal_actions(state)
        each = {x: {"obs": own, "action_mask": masks[x].astype(bool)} for x, own in each.items()}
    has_state = isinstance(obs, Mapping) and _WORLD_STATE in obs
    return each | ({GLOBAL_STATE: as_floats(obs[_WORLD_STATE])} if has_state else {})


def from_jaxmarl(env: Any, *, max_steps: int | None = None) -> JaxMarlEnv:
    """A JaxMARL env, as a `MultiAgentEnv`.

    Args:
        env: without wrappers, as it is stepped through `step_env`.
        max_steps: where to truncate an episode; by default at the env's own limit.

    Returns:
        The adapted env.
    """
    adapter.require(env, "a JaxMARL env", "reset", "step_env", "agents")
    if not hasattr(type(env), "step_env"):
        raise UsageError(f"Give the env without its {type(env).__name__}, which would be bypassed.")
    with adapter.loading():
        actions = {agent: adapter.converted(env.action_space(agent)) for agent in env.agents}
        is_discrete = all(isinstance(space, spaces.Discrete) for space in actions.values())
        legal = _mask_method(env) if is_discrete else None

        def first(key: Array) -> dict[str, PyTree]:
            return adapter.as_dicts(_each_agent(env, legal, *env.reset(key)))

        seen: Any = adapter.space_of(first)
    members = _grouped({agent: (seen[str(agent)], actions[agent]) for agent in env.agents})
    by_group = {name: seen[str(agents[0])] for name, agents in members.items()}
    by_group |= {GLOBAL_STATE: seen[GLOBAL_STATE]} if GLOBAL_STATE in seen else {}
    own_actions = {name: actions[agents[0]] for name, agents in members.items()}
    length = _of_family(_FINITE_GAMES | _LIMITS, env)
    limit = length(env) if length else getattr(env, "max_steps", None)
    time_limit = None if _of_family(_FINITE_GAMES, env) else limit
    cast = _Cast(env, by_group, own_actions, None, (), members, legal, time_limit)
    return JaxMarlEnv(cast, max_steps or limit or adapter.LONG_EPISODE)


def _mask_method(env: Any) -> Callable[[Any], Any] | None:
    """The base class has a `get_avail_actions` too, which raises."""
    owners = [kind.__name__ for kind in type(env).__mro__ if "get_avail_actions" in vars(kind)]
    if owners and owners[0] != "MultiAgentEnv":
        return env.get_avail_actions
    return getattr(env, "get_legal_moves", None)


def _grouped(spaces_of: Mapping[Any, Any]) -> dict[str, tuple[Any, ...]]:
    by_role: dict[str, list[Any]] = {}
    for agent in spaces_of:
        by_role.setdefault(re.sub(r"_?\d+$", "", str(agent)) or "agent", []).append(agent)
    groups: dict[str, tuple[Any, ...]] = {}
    for role, agents in by_role.items():
        are_alike = len({spaces_of[agent] for agent in agents}) == 1
        groups |= {role: tuple(agents)} if are_alike else {str(x): (x,) for x in agents}
    return groups


def ids() -> list[str]:
    return list(adapter.import_suite("jaxmarl", "jaxmarl").registered_envs)


def load(name: str, **options: Any) -> JaxMarlEnv:
    jaxmarl = adapter.import_suite("jaxmarl", "jaxmarl")
    if re.search(r"_\d+[x|]\d+$", name):  # Brax's robots would reset themselves
        options = {"auto_reset": False} | options
    if name.endswith("SMAX") and isinstance(options.get("scenario"), str):
        options["scenario"] = jaxmarl.environments.smax.map_name_to_scenario(options["scenario"])
    return from_jaxmarl(jaxmarl.make(name, **options))
