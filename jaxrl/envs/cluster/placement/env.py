"""Pods arrive one at a time at an empty cluster, and never leave."""

import math
import os
import zlib
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, PyTree, Step, spaces
from jaxrl.core.settings import Fraction, Range, checked
from jaxrl.envs.cluster import nodes as model
from jaxrl.envs.cluster.nodes import GPU
from jaxrl.envs.cluster.placement import files, picture
from jaxrl.envs.cluster.placement.files import WHOLE_GPU
from jaxrl.envs.cluster.placement.workload import Pod, Workload, workload_of
from jaxrl.errors import UsageError

_MOST_ARRIVALS = 2**24
_MOST_UNITS = 2**31 - 2**20
Percent = Annotated[int, Range(1, 1000)]


class PlacementState(NamedTuple):
    """`free` and `models` end in G columns that nothing fits, so that they are as wide as the
    action mask. To pad the mask on each step would take a third of the step's time on a CPU."""

    free: Array  # [2 + G, nodes + G] CPU, memory, and each GPU's units
    kinds: Array  # [nodes] in this episode's order of the nodes
    models: Array  # [nodes + G]
    hosts: Array  # [nodes] as in `Node`
    arrivals: Array  # [max_steps] rows of the pod list
    length: Array  # how many of those arrive
    placed: Array  # [max_steps]
    time: Array
    last_node: Array
    units: Array  # [3] arrived, placed, and placed before the arrivals passed the capacity
    dropped: Array


class Placement(Env):
    """`pod_placement` builds one. An action is a node and one of its GPUs.

    A pod that fits somewhere is placed: a node that it does not fit stands for the first that it
    does, and a GPU without room for the tightest one that has some.
    """

    workload: Workload
    capacity: int  # GPU units
    nodes: str | None
    pods: str | None
    load_percent: Percent
    in_order: bool
    early_weight: Fraction
    files_checksum: str
    max_steps: int = 1

    @property
    def _sizes(self) -> tuple[int, int]:
        return len(self.workload.node_kinds), self.workload.most_gpus

    @property
    def action_space(self) -> spaces.Space:
        return spaces.MultiDiscrete(self._sizes)

    @property
    def observation_space(self) -> spaces.Space:
        nodes, gpus = self._sizes
        shapes = {"free": (GPU + gpus, nodes), "kinds": (nodes,), "hosts": (nodes,)}
        shapes |= {"pod": (5,), "last_node": ()}
        counts = {name: spaces.Box(0, 2**31 - 1, x, jnp.int32) for name, x in shapes.items()}
        return spaces.Dict(counts, action_mask=spaces.Box(0, 1, (nodes + gpus,), bool))

    def reset(self, key: Array) -> tuple[PlacementState, PyTree]:
        workload, (pods_key, nodes_key) = self.workload, jax.random.split(key)
        kinds = jnp.asarray(workload.node_kinds)
        if self.in_order:
            arrivals, count = jnp.arange(self.max_steps, dtype=jnp.int32), jnp.int32(self.max_steps)
        else:
            arrivals, count = self._drawn(pods_key)
            kinds = jax.random.permutation(nodes_key, kinds)
        empty, zero = jax.vmap(workload.empty_node)(kinds), jnp.int32(0)
        free = jnp.concatenate([empty.cpu[None], empty.memory[None], empty.units.T])
        spare = 0, workload.most_gpus
        state = PlacementState(
            free=jnp.pad(free, ((0, 0), spare), constant_values=-1),
            kinds=kinds,
            models=jnp.pad(workload.model_of(kinds), spare),
            hosts=empty.hosts,
            arrivals=arrivals,
            length=count,
            placed=jnp.zeros(self.max_steps, bool),
            time=zero,
            last_node=zero,
            units=jnp.zeros(3, jnp.int32),
            dropped=zero,
        )
        return state, self._observe(state)

    def _drawn(self, key: Array) -> tuple[Array, Array]:
        """The pods in a random order, and then more of them, until the load is reached."""
        pods, (order_key, draws_key) = jnp.asarray(self.workload.pods), jax.random.split(key)
        order = jax.random.permutation(order_key, len(pods))[: self.max_steps]
        draws = jax.random.randint(draws_key, (self.max_steps - len(order),), 0, len(pods))
        arrivals = jnp.concatenate([order, draws], dtype=jnp.int32)
        pod = Pod(*pods[arrivals, :3].T)
        # As in the authors' code, a draw is tested by its units on one GPU.
        tested = jnp.concatenate([pod.demand[: len(order)], pod.units[len(order) :]])
        is_over = jnp.cumsum(pod.demand) - pod.demand + tested > self._most_units
        return arrivals, jnp.maximum(model.lowest(jnp.append(is_over, True)), 1)

    @property
    def _most_units(self) -> int:
        return self.capacity * self.load_percent // 100

    def _arriving(self, state: PlacementState) -> Array:
        return jnp.asarray(self.workload.pods)[state.arrivals.at[state.time].get(mode="clip")]

    def _fits(self, row: Array, free: Array, models: Array) -> Array:
        cpu, gpus, units, memory, accepted = row
        with_room = jnp.asarray(sum((x >= units).astype(jnp.int32) for x in free[GPU:]))
        is_accepted = accepted >> models & 1 > 0
        return is_accepted & model.fits((cpu, memory, gpus), (*free[:GPU], with_room))

    def step(self, key: Array, state: PlacementState, action: Array) -> tuple[PlacementState, Step]:
        row = self._arriving(state)
        pod, fitting = Pod(*row[:3]), self._fits(row, state.free, state.models)
        last = len(state.kinds) - 1
        node = jnp.clip(action[0], 0, last).astype(jnp.int32)
        node = jnp.where(fitting[node], node, jnp.minimum(model.lowest(fitting), last))
        arrives = state.time < state.length
        places = arrives & fitting[node]

        taken = pod.units * _chosen_gpus(state.free[GPU:, node], pod, action[1])
        amounts = places * jnp.concatenate([jnp.stack([pod.cpu, row[3]]), taken], dtype=jnp.int32)
        is_early = state.units[0] + pod.demand <= self.capacity
        units = pod.demand * jnp.stack([arrives, places, places & is_early])
        after = state._replace(
            free=state.free.at[:, node].add(-amounts),
            hosts=state.hosts.at[node].set(state.hosts[node] | places * class_bit(pod)),
            placed=state.placed.at[jnp.where(arrives, state.time, self.max_steps)].set(
                places, mode="drop"
            ),
            time=state.time + arrives,
            last_node=node,
            units=state.units + units,
            dropped=state.dropped + (arrives & ~places),
        )
        gained, totals = (x * (100 / self.capacity) for x in (units, after.units))
        info = {"allocation": totals[1], "allocation_at_100": totals[2], "dropped": after.dropped}
        reward = (1 - self.early_weight) * gained[1] + self.early_weight * gained[2]
        return after, Step(self._observe(after), reward, after.time >= after.length, False, info)

    def _observe(self, state: PlacementState) -> PyTree:
        row = self._arriving(state)
        fitting = self._fits(row, state.free, state.models)
        nodes = len(state.kinds)
        mask = fitting | ~fitting.any() | (jnp.arange(len(fitting)) >= nodes)
        seen = {
            "free": state.free[:, :nodes],
            "kinds": state.kinds,
            "hosts": state.hosts,
            "pod": row,
        }
        return seen | {"last_node": state.last_node, "action_mask": mask}

    def render(self, state: PlacementState) -> np.ndarray:
        """`[height, width, 3]` a picture of each node's GPUs and CPU."""
        arrived, placed, _ = 100 * np.asarray(state.units, float) / self.capacity
        title = f"Arrived: {arrived:.1f}% of the GPUs. Allocated: {placed:.1f}%"
        kinds = np.asarray(self.workload.kinds)[state.kinds]
        return picture.render(title, kinds, state.free[:, : len(kinds)])


def class_bit(pod: Pod) -> Array:
    """The pod's bit in `Node.hosts`; none if it takes no GPU."""
    return jnp.where(pod.units < WHOLE_GPU, pod.gpus, 1 << pod.gpus)


def tightest(units: Array, pod: Pod) -> Array:
    """The first of the GPUs with the least room that is enough."""
    left = jnp.where(units >= pod.units, units, WHOLE_GPU + 1)
    return model.lowest(left == left.min())


def _chosen_gpus(units: Array, pod: Pod, asked: Array) -> Array:
    """`[G]` the one asked for, or for a pod of whole GPUs the first that are free."""
    has_room, gpus = (units >= pod.units).astype(jnp.int32), jnp.arange(len(units))
    gpu = jnp.where(jnp.any(has_room & (gpus == asked)), asked, tightest(units, pod))
    return jnp.where(pod.units == WHOLE_GPU, model.first_fit(has_room, pod.gpus), gpus == gpu)


@checked()
def pod_placement(
    nodes: str | os.PathLike[Any] | None = None,
    pods: str | os.PathLike[Any] | None = None,
    *,
    load_percent: Percent = 130,
    in_order: bool = False,
    early_weight: Fraction = 0.04,
    files_checksum: str | None = None,
) -> Placement:
    """The env `cluster/placement`: pods that share GPUs are placed on nodes (Weng et al. 2023).

    Args:
        nodes: a CSV file in the layout of Alibaba's trace; by default a small generated cluster.
        pods: likewise.
        load_percent: pods are shuffled, and then repeated at random or left out, until they ask for
            this much of the cluster's GPUs.
        in_order: offer the file's pods once instead, with pods and nodes in the files' order.
        early_weight: the return is the per cent of GPUs allocated, and this much of it is counted
            when the arrivals reach the capacity rather than at the end.
        files_checksum: worked out afresh; a run stores it, so as not to resume on other files.

    Returns:
        The env.
    """
    if (nodes is None) != (pods is None):
        raise UsageError("Give both files, as in env.nodes=nodes.csv env.pods=pods.csv.")
    paths = [x and os.path.abspath(os.path.expanduser(x)) for x in (nodes, pods)]
    listed = (files.read_nodes(nodes), files.read_pods(pods)) if nodes and pods else None
    workload = workload_of(*listed or files.generated())
    kinds, table = np.asarray(workload.kinds)[workload.node_kinds], np.asarray(workload.pods)
    capacity, demand = WHOLE_GPU * int(kinds[:, 2].sum()), table[:, 1] * table[:, 2].astype(int)
    wanted = int(demand.sum()) if in_order else capacity * load_percent // 100
    # Six standard deviations above the number of arrivals that is expected.
    expected = wanted / demand.mean()
    arrivals = math.ceil(expected + 6 * math.sqrt(expected) * demand.std() / demand.mean()) + 1
    arrivals = len(table) if in_order else arrivals
    if max(wanted, capacity) > _MOST_UNITS or arrivals > _MOST_ARRIVALS:
        raise UsageError(
            f"An episode would have {arrivals:,} pods for {wanted // WHOLE_GPU:,} GPUs. The limits "
            f"are {_MOST_ARRIVALS:,} and {_MOST_UNITS // WHOLE_GPU:,}."
        )
    checksum = zlib.crc32(b"".join(x.astype("<i4").tobytes() for x in (kinds, table)))
    settings = load_percent, in_order, early_weight, f"crc32-{checksum:08x}"
    return Placement(workload, capacity, *paths, *settings, arrivals)  # type: ignore[arg-type,call-arg]
