"""A learner's networks: their optimisers, their states, and how an objective sees them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Agent, Named, PyTree, Variables, trees
from jaxrl.core.agent import outline
from jaxrl.core.devices import packing
from jaxrl.core.settings import Scalar
from jaxrl.errors import UsageError
from jaxrl.learners.state import NetworkState, NetworkStates
from jaxrl.objectives import Batch, Networks
from jaxrl.objectives.networks import BoundNetwork, lent

_MOST_PACKED_WEIGHTS = 2**20  # a larger network's time goes to its products, not to launches


@dataclasses.dataclass(frozen=True)
class Network:
    """An agent and how it is trained.

    Attributes:
        agent: the network.
        optimizer: any optax transformation.
        tau: keep target weights, and after each update set them to `τ new + (1 - τ) target`.
        period: update on every `period`-th optimiser step.
        target_period: move the targets only on every `target_period`-th optimiser step.
        torso: the name of another network. This one starts from the `features` that it writes, and
            a term that trains this one trains that one too, by its own optimiser.
    """

    agent: Agent
    optimizer: optax.GradientTransformation
    tau: Scalar | None = None
    period: int = 1
    target_period: int = 1
    torso: str | None = None

    def __repr__(self) -> str:
        return f"Network({outline(self.agent)})"

    @property
    def cycle(self) -> int:
        return math.lcm(self.period, self.target_period)

    def init(self, key: Array, inputs: Named, variables: Variables | None = None) -> NetworkState:
        variables = trees.strongly_typed(variables or self.agent.init(key, inputs))
        if trees.is_empty(variables.params):
            raise UsageError(
                "This agent has no parameters to learn. jaxrl.agents.tunable(agent, 'name') "
                "turns one of its settings into one."
            )
        params = variables.params
        optimizer_state = trees.strongly_typed(self.optimizer.init(params))
        if optax.tree.size(params) <= _MOST_PACKED_WEIGHTS:
            params = packing.pack(params, _MOST_PACKED_WEIGHTS)
        target = None if self.tau is None else params
        return NetworkState(variables._replace(params=params), target, optimizer_state)

    def apply_gradient(self, state: NetworkState, gradient: PyTree, count: Array) -> NetworkState:
        held, target = state.held_variables.params, state.held_target
        params = state.variables.params
        updates, optimizer_state = self.optimizer.update(gradient, state.optimizer_state, params)
        updates = jax.tree.map(lambda x, like: jnp.broadcast_to(x, like.shape), updates, params)
        held = optax.apply_updates(held, packing.packed_like(held, updates))
        if self.tau is not None:
            moved = optax.incremental_update(held, target, self.tau)
            every_step = self.target_period == 1
            due = count % self.target_period == 0
            target = moved if every_step else trees.where(due, moved, target)
        updated = NetworkState(state.held_variables._replace(params=held), target, optimizer_state)
        return trees.cast_like(updated, state)


def init_networks(
    networks: Mapping[str, Network],
    example: Named,
    keys: Sequence[Array],
    given: Mapping[str, Variables],
) -> NetworkStates:
    """Each network's state, from its key or else from the variables that are `given`."""
    states: NetworkStates = {}
    for (name, network), key in zip(networks.items(), keys, strict=True):
        inputs = example
        if network.torso:
            torso = states[network.torso].variables
            writes = networks[network.torso].agent.step(torso, torso.initial_carry, example, key)[1]
            if "features" not in writes:
                raise UsageError(
                    f"{network.torso!r} writes no 'features' for {name!r} to start from."
                )
            inputs = example | lent(writes)
        states[name] = network.init(key, inputs, given.get(name))
    return states


def require_torsos(networks: Mapping[str, Network]) -> None:
    earlier: list[str] = []
    for name, network in networks.items():
        if network.torso is None:
            earlier.append(name)
        elif name == "actor":
            raise UsageError("The actor must hold all that acting needs: make it the torso.")
        elif network.torso not in earlier:
            raise UsageError(
                f"The torso of {name!r} must be an earlier network that has none itself "
                f"({', '.join(earlier)}), not {network.torso!r}."
            )


def bind(
    networks: Mapping[str, Network],
    states: NetworkStates,
    carries: Mapping[str, PyTree],
    key: Array,
    training: Mapping[str, PyTree] | None = None,
) -> Networks:
    """The networks as an objective sees them. Only recurrent ones need an entry in `carries`.

    Those in `training` get the parameters there, and make training passes.
    """
    nets, training = Networks(), training or {}
    for index, (name, network) in enumerate(networks.items()):
        variables = states[name].variables
        nets[name] = BoundNetwork(
            network.agent,
            variables._replace(params=training.get(name, variables.params)),
            jax.random.fold_in(key, index),
            carries.get(name, ()),
            states[name].target_params,
            nets[network.torso] if network.torso else None,
            name in training,
        )
    return nets


def adapt_stats(states: NetworkStates, nets: Networks, batch: Batch) -> NetworkStates:
    """Let every network's statistics, such as a normaliser's moments, see the batch."""

    def adapted(name: str) -> PyTree:
        net, state = nets[name], states[name]
        if trees.is_empty(net.variables.stats):
            return state
        history = net.history(batch, action=batch["action"])
        # Training passes may have moved some statistics since `nets` was bound.
        variables = net.variables._replace(stats=state.held_variables.stats)
        return state.with_stats(net.agent.adapt(variables, history, batch["live"]))

    return {name: adapted(name) for name in states}
