"""The joint policy of several agents, and what each of them is shown."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.combinators import Group
from jaxrl.core import Agent, Env, Named, PyTree, Struct, Variables, trees
from jaxrl.core.env import FOR_HEURISTICS, AgentGroup
from jaxrl.core.multi_agent import GLOBAL_STATE
from jaxrl.core.spaces import Dict, Discrete, Space

# An agent's own observation may well have an entry called "state".
CRITIC_STATE, _AGENT_ID = "global_state", "agent_id"


class View(Struct):
    """What is added to an agent's own observation. An array then becomes the entry `obs`.

    Attributes:
        agent_ids: its number within its group, so that agents with shared weights can differ.
        global_state: the env's `state`, or else every agent's observation.
    """

    agent_ids: bool = False
    global_state: bool = False

    def space(self, env: Env, group: AgentGroup) -> Space:
        """Of one agent."""
        joint: Any = env.observation_space
        state = _global_state(joint)
        added = self._added(
            Discrete(group.size or 1), Dict(state) if type(state) is dict else state
        )
        return Dict(_as_dict(group.observation_space) | added) if added else group.observation_space

    def __call__(self, obs: Named, name: str, size: int | None) -> PyTree:
        """Of a group's agents, from the joint observation."""
        if not (self.agent_ids or self.global_state):
            return obs[name]
        state = trees.repeat(_global_state(obs), size) if size else _global_state(obs)
        ids = jnp.arange(size, dtype=jnp.int32) if size else jnp.int32(0)
        return _as_dict(obs[name]) | self._added(ids, state)

    def _added(self, ids: Any, state: Any) -> Named:
        return ({_AGENT_ID: ids} if self.agent_ids else {}) | (
            {CRITIC_STATE: state} if self.global_state else {}
        )


def _global_state(joint: Mapping[str, Any]) -> Any:
    return joint.get(GLOBAL_STATE, {name: x for name, x in joint.items() if name != FOR_HEURISTICS})


def _as_dict(own: Any) -> Named:
    return dict(own) if isinstance(own, Mapping) else {"obs": own}


class Members(Group):
    """A policy for each group. Observations and actions are dicts by name, with an agent axis.

    Every agent has its own recurrent state. Without `share_weights`, a group's other variables
    have the agent axis too.
    """

    sizes: tuple[tuple[str, int | None], ...]
    share_weights: bool = True
    view: View = View()

    @property
    def labels(self) -> list[str]:
        return [name for name, _ in self.sizes]

    def joined(self, variables: list[Variables]) -> Variables:
        """From the variables that each group's learner holds."""
        each = [
            own._replace(initial_carry=trees.repeat(own.initial_carry, size))
            if size and self.share_weights
            else own
            for own, (_, size) in zip(variables, self.sizes, strict=True)
        ]
        return self.gather_variables(each)

    def split(self, variables: Variables) -> list[Variables]:
        """Undo `joined`."""
        parts = zip(self.each(variables, (), jax.random.key(0)), self.sizes, strict=True)
        return [
            own._replace(initial_carry=_first(own.initial_carry, self.share_weights and size))
            for (_, own, _, _), (_, size) in parts
        ]

    def init(self, key: Array, inputs: Named) -> Variables:
        def of_group(member: Agent, key: Array, name: str, size: int | None) -> Variables:
            shown = {"obs": _first(self.view(inputs["obs"], name, size), size)}
            if self.share_weights or not size:
                return member.init(key, shown)
            return jax.vmap(lambda key: member.init(key, shown))(jax.random.split(key, size))

        parts = zip(self.each(Variables(), (), key), self.sizes, strict=True)
        return self.joined([of_group(member, key, *group) for (member, _, _, key), group in parts])

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        def act(
            member: Agent, own: Variables, memory: PyTree, obs: PyTree, key: Array
        ) -> tuple[PyTree, Named]:
            return member.step(own, memory, inputs | {"obs": obs}, key)

        carries, writes = [], Named()
        parts = self.each(variables, carry, key), self.split(variables), self.sizes
        for (member, _, memory, own_key), own, (name, size) in zip(*parts, strict=True):
            acts: Any = functools.partial(act, member)
            if size:
                acts = jax.vmap(acts, (None if self.share_weights else 0, 0, 0, 0))
                own_key = jax.random.split(own_key, size)
            memory, written = acts(own, memory, self.view(inputs["obs"], name, size), own_key)
            carries.append(memory)
            for kind in written.keys() & {"action", "draw", "log_prob"}:
                writes.setdefault(kind, {})[name] = written[kind]
        return self.gather(carries), writes


def _first(tree: PyTree, has_agent_axis: Any) -> PyTree:
    return jax.tree.map(lambda x: x[0], tree) if has_agent_axis else tree
