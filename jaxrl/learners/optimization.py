"""One optimiser step for a set of named networks. Every loop descends through here."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh

from jaxrl.core import metrics, sharding, trees
from jaxrl.core.agent import Agent, Named, Variables
from jaxrl.core.errors import UsageError
from jaxrl.core.metrics import Mean, Tallies
from jaxrl.core.settings import Scalar
from jaxrl.core.struct import PyTree
from jaxrl.objectives import Batch, Networks, Objective
from jaxrl.objectives.networks import BoundNetwork


class NetworkState(NamedTuple):
    variables: Variables
    target_params: PyTree  # None without a tau
    optimizer_state: PyTree


@dataclasses.dataclass(frozen=True)
class Network:
    """An agent and how it is trained.

    Attributes:
        tau: keep target weights, and after each update set them to `τ new + (1 - τ) target`.
        period: update on every `period`-th optimiser step.
        target_period: move the targets only on every `target_period`-th optimiser step.
    """

    agent: Agent
    optimizer: optax.GradientTransformation
    tau: Scalar | None = None
    period: int = 1
    target_period: int = 1

    @property
    def cycle(self) -> int:
        return math.lcm(self.period, self.target_period)

    def init(self, key: Array, inputs: Named, variables: Variables | None = None) -> NetworkState:
        variables = variables or self.agent.init(key, inputs)
        if trees.is_empty(variables.params):
            raise UsageError(
                "This agent has no parameters to learn. jaxrl.agents.tunable(agent, 'name') "
                "turns one of its settings into one."
            )
        target = None if self.tau is None else variables.params
        return trees.strongly_typed(
            NetworkState(variables, target, self.optimizer.init(variables.params))
        )

    def apply_gradient(self, state: NetworkState, gradient: PyTree, count: Array) -> NetworkState:
        params, target = state.variables.params, state.target_params
        updates, optimizer_state = self.optimizer.update(gradient, state.optimizer_state, params)
        params = optax.apply_updates(params, updates)
        if self.tau is not None:
            moved = optax.incremental_update(params, target, self.tau)
            every_step = self.target_period == 1
            due = count % self.target_period == 0
            target = moved if every_step else trees.where(due, moved, target)
        updated = NetworkState(state.variables._replace(params=params), target, optimizer_state)
        return trees.cast_like(updated, state)


NetworkStates = dict[str, NetworkState]


def bind(
    networks: Mapping[str, Network],
    states: NetworkStates,
    carries: Mapping[str, PyTree],
    key: Array,
) -> Networks:
    """The networks as an objective sees them. One without an entry in `carries` has no memory."""
    return Networks(
        {
            name: BoundNetwork(
                network.agent,
                states[name].variables,
                jax.random.fold_in(key, index),
                carries.get(name, ()),
                states[name].target_params,
            )
            for index, (name, network) in enumerate(networks.items())
        }
    )


class Minibatch(NamedTuple):
    """The samples of one optimiser step."""

    batch: Batch
    carries: Mapping[str, PyTree]  # [B, ...] each network's memory before row 0
    parts: int = 1
    mesh: Mesh | None = None

    def gradient(
        self, loss: Callable[..., tuple[Array, Tallies]], params: PyTree, key: Array
    ) -> tuple[PyTree, Tallies]:
        """Of `loss(params, batch, carries, key)`, added up a part at a time."""
        gradient = jax.grad(loss, has_aux=True)
        if self.parts == 1:
            return gradient(params, sharding.split(self.mesh, self.batch, 1), self.carries, key)
        width = self.batch.width // self.parts

        def add_part(index: Array, total: PyTree) -> tuple[PyTree, Tallies]:
            def cut(axis: int, x: Array) -> Array:
                return jax.lax.dynamic_slice_in_dim(x, index * width, width, axis)

            batch = sharding.split(self.mesh, self.batch.map(functools.partial(cut, 1)), axis=1)
            carries = jax.tree.map(functools.partial(cut, 0), self.carries)
            gradients, tallies = gradient(params, batch, carries, jax.random.fold_in(key, index))
            return jax.tree.map(jnp.add, total, gradients), tallies

        gradients, tallies = metrics.repeat(self.parts, add_part, optax.tree.zeros_like(params))
        whole = {name: Mean.of(x[0]) for name, x in tallies.items() if name.startswith("loss/")}
        return gradients, tallies | whole


def descend(
    networks: Mapping[str, Network],
    objective: Objective,
    states: NetworkStates,
    minibatch: Minibatch,
    key: Array,
    count: Array,
) -> tuple[NetworkStates, Tallies]:
    """Optimiser step number `count`. Networks of one period share one gradient computation."""
    minibatch = minibatch._replace(batch=objective.weighed(minibatch.batch))

    def update(names: list[str], states: NetworkStates) -> tuple[NetworkStates, Tallies]:
        def loss(
            params: dict[str, PyTree], batch: Batch, carries: Mapping[str, PyTree], key: Array
        ) -> tuple[Array, Tallies]:
            network_key, loss_key = jax.random.split(key)
            nets = bind(networks, states, carries, network_key)
            trained = {name: nets[name].with_params(params[name]) for name in names}
            return objective.loss(batch, Networks(nets | trained), loss_key, names)

        params = {name: states[name].variables.params for name in names}
        gradients, tallies = minibatch.gradient(loss, params, key)
        updated = {n: networks[n].apply_gradient(states[n], gradients[n], count) for n in names}
        return states | updated, tallies

    tallies: Tallies = {}
    trained = sorted(objective.trains)
    for period in sorted({networks[name].period for name in trained}):
        step = functools.partial(update, [n for n in trained if networks[n].period == period])
        states, more = step(states) if period == 1 else when(count % period == 0, step, states)
        tallies |= more
    return states, tallies


def when(
    due: Array, step: Callable[[PyTree], tuple[PyTree, Tallies]], state: PyTree
) -> tuple[PyTree, Tallies]:
    """`step(state)` if `due`, else the same state and empty tallies.

    Derive `due` from the clock alone. If it differs between the runs of a sweep, `vmap` turns the
    branch into a select, and the step is paid for every time.
    """
    step = jax.jit(step)  # traced once, for its shapes and for the branch
    nothing = metrics.zeros_like(jax.eval_shape(step, state)[1])
    return jax.lax.cond(due, step, lambda state: (state, nothing), state)
