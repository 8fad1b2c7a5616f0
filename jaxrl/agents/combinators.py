"""Agents made of other agents."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.features import read
from jaxrl.core import Agent, History, Named, Policy, PyTree, Tree, Variables, trees
from jaxrl.core.agent import adapted, any_part_adapts
from jaxrl.core.devices import tuning
from jaxrl.core.keys import as_key, derive_several, fold_in
from jaxrl.core.settings import Count, checked
from jaxrl.errors import UsageError


class Group(Agent):
    """Keeps each kind of its members' state in a dict, under labels such as `1_mlp`."""

    members: tuple[Agent, ...]

    @property
    def labels(self) -> list[str]:
        return [f"{index}_{member.name}" for index, member in enumerate(self.members)]

    def gather(self, states: Sequence[PyTree]) -> PyTree:
        labelled = zip(self.labels, states, strict=True)
        return {label: state for label, state in labelled if not trees.is_empty(state)} or ()

    def gather_variables(self, variables: Sequence[Variables]) -> Variables:
        kinds = range(len(Variables._fields))
        return Variables(*(self.gather([own[kind] for own in variables]) for kind in kinds))

    def each(
        self, variables: Variables, carry: PyTree, key: Array
    ) -> Iterator[tuple[Agent, Variables, PyTree, Array]]:
        """Each member with its share of the variables, the carry and the key."""
        for index, label in enumerate(self.labels):
            own = Variables(*(dict(kind).get(label, ()) for kind in variables))
            yield self.members[index], own, dict(carry).get(label, ()), fold_in(key, index)

    def with_init_keys(self, key: Array) -> Iterator[tuple[Agent, Array]]:
        return zip(self.members, derive_several(as_key(key), len(self.members)), strict=True)

    def histories(
        self, variables: Variables, history: History
    ) -> Iterator[tuple[Agent, Variables, History]]:
        for member, own, carry, keys in self.each(variables, history.carry, history.keys):
            yield member, own, history._replace(carry=carry, keys=keys)

    @property
    def adapts_in_training(self) -> bool:
        return any_part_adapts(self)

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        parts = self.histories(variables, history)
        return self.gather([adapted(member, own, seen, live) for member, own, seen in parts])


class Chain(Group):
    def init(self, key: Array, inputs: Named) -> Variables:
        variables = []
        for member, own_key in self.with_init_keys(key):
            own = member.init(own_key, inputs)
            inputs = inputs | member.step(own, own.initial_carry, inputs, own_key)[1]
            variables.append(own)
        return self.gather_variables(variables)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        carries, writes = [], Named()
        for member, own, own_carry, own_key in self.each(variables, carry, key):
            own_carry, written = member.step(own, own_carry, inputs | writes, own_key)
            carries.append(own_carry)
            writes |= written
        return self.gather(carries), writes

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        # Member by member: each uses its own whole-sequence form, and only those with memory scan.
        carries, writes = [], Named()
        for member, own, seen in self.histories(variables, history):
            carry, written = member.replay(own, seen._replace(inputs=seen.inputs | writes))
            carries.append(carry)
            writes |= written
        return self.gather(carries), writes

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        stats, inputs = {}, history.inputs
        parts = zip(self.labels, self.histories(variables, history), strict=True)
        for label, (member, own, seen) in parts:
            seen = seen._replace(inputs=inputs)
            if label in variables.stats:
                stats[label] = adapted(member, own, seen, live)
            if len(stats) == len(variables.stats):
                break
            inputs = inputs | member.replay(own, seen)[1]
        return stats or ()


def chain(*agents: Agent) -> Agent:
    """Run agents in order, as layers are run in a sequential network.

    Args:
        *agents: each sees the inputs and all earlier writes, and may overwrite them.

    Returns:
        One agent with the variables of all.

    Examples:
        >>> body = agents.chain(agents.cnn((16,)), agents.gru(64))
        >>> learner = jaxrl.ppo(jaxrl.make("Breakout-MinAtar"), agent=body)
    """
    return Chain(_in_a_row(agents))


def _in_a_row(agents: Sequence[Agent]) -> tuple[Agent, ...]:
    return sum((agent.members if type(agent) is Chain else (agent,) for agent in agents), ())


class _SideBySide(Group):
    """Members that all read the same inputs."""

    def init(self, key: Array, inputs: Named) -> Variables:
        parts = self.with_init_keys(key)
        return self.gather_variables([member.init(own, inputs) for member, own in parts])

    def step_members(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[tuple[PyTree, ...], tuple[Named, ...]]:
        parts = self.each(variables, carry, key)
        results = [member.step(own, memory, inputs, key) for member, own, memory, key in parts]
        carries, writes = zip(*results, strict=True)
        return carries, writes


class Select(_SideBySide):
    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        carries, (decision, *offers) = self.step_members(variables, carry, inputs, key)
        if "choice" not in decision and "action" not in decision:
            raise UsageError(
                f"A chooser must write 'choice' or 'action', not only {sorted(decision)}."
            )
        choice = jnp.asarray(decision.get("action", decision.get("choice")), jnp.int32)
        kept = [carries[0]]
        for index, label in enumerate(self.labels[1:]):
            idle = dict(carry).get(label, ())
            kept.append(trees.where(choice == index, carries[index + 1], idle))
        shared = _written_alike([trees.strongly_typed(offer) for offer in offers])
        writes = jax.tree.map(lambda *options: jnp.stack(options)[choice], *shared)
        return self.gather(kept), writes | {"choice": choice}


def _written_alike(offers: Sequence[Named]) -> list[Named]:
    """Each child's writes, without the names that the children do not all write in one shape."""
    names = []
    for name in offers[0]:
        found = [
            difference
            for offer in offers[1:]
            for difference in trees.differences(offers[0][name], offer.get(name), "one", "another")
        ]
        if not found:
            names.append(name)
        elif name == "action":
            raise UsageError(f"The children of select must act alike, but action{found[0]}.")
    return [{name: offer[name] for name in names} for offer in offers]


@checked()
def select(chooser: Agent, children: tuple[Agent, ...]) -> Agent:
    """Let one agent pick, on every step, which child acts, as in a hierarchical policy.

    Args:
        chooser: writes a child's index as `action` or `choice`.
        children: the agents to pick from. Only the chosen one's recurrent state advances.

    Returns:
        An agent that writes `choice`, and every name that all children write in the same shape.
    """
    if not children:
        raise UsageError("select() needs at least one child.")
    return Select((chooser, *children))


class Ensemble(_SideBySide):
    outputs: tuple[str, ...]

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        carries, writes = self.step_members(variables, carry, inputs, key)
        return self.gather(carries), trees.stack([self._chosen(own) for own in writes])

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        def replay(own: Variables, carry: PyTree, keys: Array) -> tuple[PyTree, Named]:
            carry, writes = self.members[0].replay(own, history._replace(carry=carry, keys=keys))
            return carry, self._chosen(writes)

        shares = [share[1:] for share in self.each(variables, history.carry, history.keys)]
        if not tuning.form().fuses:
            carries, outputs = zip(*(replay(*share) for share in shares), strict=True)
            return self.gather(carries), jax.tree.map(lambda *x: jnp.stack(x, 2), *outputs)
        carry, output = jax.vmap(replay, out_axes=(0, 2))(*trees.stack(shares))
        return self.gather(trees.unstack(carry, len(shares))), output

    def _chosen(self, writes: Named) -> Named:
        return {name: writes[name] for name in self.outputs}


@checked()
def ensemble(agent: Agent, size: Count, output: tuple[str, ...] | str) -> Agent:
    """Copies of an agent with weights of their own, such as twin critics.

    Args:
        agent: the network to copy.
        size: the number of copies.
        output: the name, or names, that the ensemble writes.

    Returns:
        An agent that writes each output as `[size, ...]`.
    """
    return Ensemble((agent,) * size, (output,) if isinstance(output, str) else output)


class Residual(Chain):
    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        carry, writes = super().step(variables, carry, inputs, key)
        return carry, _with_shortcut(inputs, writes)

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        carry, writes = super().replay(variables, history)
        return carry, _with_shortcut(history.inputs, writes)


def _with_shortcut(inputs: Named, writes: Named) -> Named:
    before, after = read(inputs), read(writes)
    if found := trees.differences(before, after, "its input", "its output"):
        raise UsageError(f"A residual block must keep its shape, but features{found[0]}.")
    return writes | {"features": jax.tree.map(jnp.add, before, after)}


def residual(*agents: Agent) -> Agent:
    """A residual block: `features + chain(*agents)(features)` (He et al. 2016).

    Args:
        *agents: the block's layers, which must keep the shape of `features`.

    Returns:
        An agent that writes `features`.
    """
    return Residual(_in_a_row(agents))


class Frozen(Agent):
    policy: Tree

    def init(self, key: Array, inputs: Named) -> Variables:
        *weights, initial_carry = self.policy.variables
        return Variables(frozen=tuple(weights), initial_carry=initial_carry)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        own = Variables(*variables.frozen)._replace(initial_carry=variables.initial_carry)
        acting = {name: x for name, x in inputs.items() if name != "training"}
        return self.policy.agent.step(own, carry, acting, key)


@checked()
def frozen(policy: Policy) -> Agent:
    """Use a trained policy as a part of another agent.

    Args:
        policy: the policy, with its variables.

    Returns:
        An agent whose weights and statistics nothing changes.
    """
    return Frozen(policy)


class Stateless(Agent):
    function: Callable[[Named], Named]

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        return carry, self.function(inputs)


def stateless(function: Callable[[Named], dict[str, Any]]) -> Agent:
    """Make an agent from a pure function, such as a heuristic.

    Args:
        function: from the dict of inputs for one step to the dict of writes.

    Returns:
        An agent without variables.

    Examples:
        >>> opposing = agents.stateless(lambda inputs: {"action": -inputs["obs"]})
    """
    return Stateless(function)
