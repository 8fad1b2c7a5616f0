"""A greedy policy as a function of named arrays, which is what every format stores."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core import Env, Named, Policy, PyTree, feedback
from jaxrl.core.stepping.simulator import SimulatorEnv, simulator_of

Arrays = dict[str, Any]


class Graph(NamedTuple):
    """Each dict of arrays is in the order of the exported program.

    Attributes:
        step: from the inputs to the outputs, by name. The next `carry_0` is `next_carry_0`.
        inputs: an example of each, which for the carry is its first value.
        carry: what each input that is passed back remembers, if that has a name.
        sensors: the names that a design gives to entries of the observation, by index.
    """

    step: Callable[[Named], Arrays]
    inputs: Arrays
    outputs: list[str]
    carry: dict[str, str]
    sensors: Mapping[int, str] = {}

    def flat(self, *inputs: Any) -> tuple[Any, ...]:
        outputs = self.step(dict(zip(self.inputs, inputs, strict=True)))
        return tuple(outputs[name] for name in self.outputs)

    def without(self, unread: set[str]) -> "Graph":
        """The same, without some inputs that decide nothing and their outputs."""
        return Graph(
            lambda given: self.step(self.inputs | given),
            {name: x for name, x in self.inputs.items() if name not in unread},
            [name for name in self.outputs if name.removeprefix("next_") not in unread],
            {name: x for name, x in self.carry.items() if name not in unread},
            self.sensors,
        )


def graph_of(env: Env, policy: Policy) -> Graph:
    if (plain := policy.agent.without_cache()) is not policy.agent:
        policy = Policy(plain, policy.variables._replace(initial_carry=()))
    own = simulator_as_seen(env)
    obs, carry = own.own_observation(), policy.initial_carry
    rewards = {"reward": np.zeros((), np.float32)} if feedback.is_wanted(carry) else {}
    memory = named_carry(carry)
    names = [*leaf_names("obs", obs), *memory, *rewards]
    examples, structure = jax.tree.flatten((obs, carry, rewards))
    outputs = [*leaf_names("action", env.action_space.zeros()), *(f"next_{n}" for n in memory)]

    def step(given: Named) -> Arrays:
        obs, carry, rewards = jax.tree.unflatten(structure, [given[name] for name in names])
        carry, action = policy.act(carry, own.from_own(obs), **rewards)
        return dict(zip(outputs, jax.tree.leaves((own.to_own(action), carry)), strict=True))

    sensors = getattr(policy.agent, "sensors_by_index", {})
    return Graph(step, dict(zip(names, examples, strict=True)), outputs, memory, sensors)


def named_carry(carry: PyTree) -> dict[str, str]:
    """An input's name for each leaf, and the field that holds it."""
    paths = [path for path, _ in jax.tree.leaves_with_path(carry)]
    return {f"carry_{n}": getattr(x[-1], "name", "") if x else "" for n, x in enumerate(paths)}


def simulator_as_seen(env: Env) -> SimulatorEnv:
    """The outside simulator that the policy meets directly, or else one that translates nothing."""
    inner, spaces = simulator_of(env), (env.observation_space, env.action_space)
    is_direct = inner is not None and (inner.observation_space, inner.action_space) == spaces
    return inner if inner is not None and is_direct else SimulatorEnv(*spaces)


def leaf_names(root: str, tree: PyTree) -> list[str]:
    """Where two paths read alike, as `a_b` and `a`/`b` do, the later is numbered."""
    paths = [path for path, _ in jax.tree.leaves_with_path({root: tree})]
    plain = [jax.tree_util.keystr(path, simple=True, separator="_") for path in paths]
    names: list[str] = []
    for name in plain:
        numbered = (f"{name}_{n}" for n in itertools.count(2))
        taken = {*plain, *names}
        names.append(next(x for x in numbered if x not in taken) if name in names else name)
    return names
