"""The optimiser step that every update rule takes."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh

from jaxrl.core import MetricSums, PyTree, loops
from jaxrl.core.devices import sharding
from jaxrl.core.keys import derive_several
from jaxrl.core.metrics import Mean
from jaxrl.learners.networks import Network, bind
from jaxrl.learners.state import NetworkStates
from jaxrl.objectives import Batch, Objective

Logged = tuple[MetricSums, dict[str, PyTree]]  # and the statistics after the training passes


class Minibatch(NamedTuple):
    """The samples of one optimiser step."""

    batch: Batch
    carries: Mapping[str, PyTree]  # [B, ...] each network's recurrent state before the first step
    parts: int = 1
    mesh: Mesh | None = None

    def gradient(
        self, loss: Callable[..., tuple[Array, Logged]], params: PyTree, stats: PyTree, key: Array
    ) -> tuple[PyTree, Logged]:
        """Of `loss(params, stats, batch, carries, key)`, added up a part at a time."""
        gradient = jax.grad(loss, has_aux=True)
        if self.parts == 1:
            batch = sharding.split(self.mesh, self.batch, 1)
            return gradient(params, stats, batch, self.carries, key)
        width = self.batch.width // self.parts

        def add_part(index: Array, sofar: PyTree) -> tuple[PyTree, MetricSums]:
            def cut(axis: int, x: Array) -> Array:
                return jax.lax.dynamic_slice_in_dim(x, index * width, width, axis)

            batch = sharding.split(self.mesh, self.batch.map(functools.partial(cut, 1)), axis=1)
            carries = jax.tree.map(functools.partial(cut, 0), self.carries)
            own_key = jax.random.fold_in(key, index)
            gradients, (sums, stats) = gradient(params, sofar[1], batch, carries, own_key)
            return (jax.tree.map(jnp.add, sofar[0], gradients), stats), sums

        start = optax.tree.zeros_like(params), stats
        (gradients, stats), sums = loops.repeat(self.parts, add_part, start)
        whole = {name: Mean.of(x[0]) for name, x in sums.items() if name.startswith("loss/")}
        return gradients, (sums | whole, stats)


def descend(
    networks: Mapping[str, Network],
    objective: Objective,
    states: NetworkStates,
    minibatch: Minibatch,
    key: Array,
    count: Array,
    started: Array | None = None,
) -> tuple[NetworkStates, MetricSums]:
    """Optimiser step number `count`, which changes nothing if `started` is false.

    Networks of one period share one gradient computation.
    """

    def update(states: NetworkStates, own: NetworkStates) -> tuple[NetworkStates, MetricSums]:
        sharers = [name for name, network in networks.items() if network.torso in own]

        def loss(
            params: PyTree, stats: PyTree, batch: Batch, carries: Mapping[str, PyTree], key: Array
        ) -> tuple[Array, Logged]:
            network_key, loss_key = derive_several(key, 2)
            now = states | {name: own[name].with_stats(stats[name]) for name in own}
            nets = bind(networks, now, carries, network_key, params)
            total, sums = objective.loss(batch, nets, loss_key, [*own, *sharers])
            return total, (sums, {name: nets[name].stats_after_training() for name in own})

        params = {name: state.variables.params for name, state in own.items()}
        stats = {name: state.held_variables.stats for name, state in own.items()}
        weighed = minibatch._replace(batch=objective.weighed(minibatch.batch.map(jnp.asarray)))
        gradients, (sums, stats) = weighed.gradient(loss, params, stats, key)
        moved = {n: networks[n].apply_gradient(own[n], gradients[n], count) for n in own}
        return {name: moved[name].with_stats(stats[name]) for name in own}, sums

    sums: MetricSums = {}
    trained = sorted(objective.trains | {networks[name].torso or name for name in objective.trains})
    for period in sorted({networks[name].period for name in trained}):
        own = {name: states[name] for name in trained if networks[name].period == period}
        step = functools.partial(update, states)
        if period == 1:
            own, more = loops.kept_if(started, step(own), own)
        else:
            due = count % period == 0
            own, more = loops.when(due if started is None else due & started, step, own)
        states, sums = states | own, sums | more
    return states, sums
