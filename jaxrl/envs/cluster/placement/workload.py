"""A cluster and its pods as arrays, with the tables that make a node quick to score."""

import collections
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Struct
from jaxrl.envs.cluster.placement.files import WHOLE_GPU, Listing
from jaxrl.envs.cluster.placement.leftovers import unfilled, unpackable
from jaxrl.errors import UsageError, logger

_TYPICAL_PERCENT = 95
_MOST_CPU_LEVELS = 256
_MOST_CACHED = 2**26  # nodes × shapes
_ANY_MODEL = 2**31 - 1


class Pod(NamedTuple):
    cpu: Array  # thousandths of a core
    gpus: Array
    units: Array  # on each of them

    @property
    def demand(self) -> Array:
        return self.gpus * self.units


class Node(NamedTuple):
    """What is free on one node."""

    cpu: Array
    memory: Array
    units: Array  # [G] on each GPU; 0 for one that it lacks
    kind: Array  # its row of `Workload.kinds`
    hosts: Array  # bit 0: it has a pod that shares a GPU; bit k: one of k whole GPUs

    def summed(self, values: Array, after: Array, pod: Pod) -> Array:
        """`[G]` the sum of a value over the GPUs, if the pod is put on each in turn.

        Args:
            values, after: `[G]` of each GPU as it is, and with the pod on it.
        """
        return values.sum(dtype=values.dtype) + pod.gpus * (after - values)


class Workload(Struct):
    """Attributes:
    kinds: `[kinds, 4]` the CPU, memory, GPUs and model of each distinct node.
    node_kinds: `[nodes]`.
    pods: `[pods, 5]` CPU, GPUs, units on each, memory, and a bit for each model that it accepts.
    shapes: `[shapes, 3]` each distinct `Pod`.
    cpu_levels: the distinct CPU requests of the typical pods, ascending.
    single: `[models, levels + 1, units + 1]` how many typical pods of one GPU fit on a GPU with so
        many units, when so many of the CPU levels are free.
    several: `[models, levels + 1, G + 1]` likewise for those of several, by the whole GPUs free.
    typical: how many pods are typical.
    unfilled: `[units + 1]` the part of a GPU that random pods are expected to leave unused.
    unpackable: `[units + 1]` the size of a free share less its worth in the best packing.
    pressure: `[models]` the part of each model's capacity that pods which name models ask for.
    per_gpu: `[2]` the CPU and memory that pods ask for with each whole GPU, on average.
    """

    kinds: Array
    node_kinds: Array
    pods: Array
    shapes: Array
    cpu_levels: Array
    single: Array
    several: Array
    typical: int
    unfilled: Array
    unpackable: Array
    pressure: Array
    per_gpu: Array

    @property
    def most_gpus(self) -> int:
        return self.several.shape[-1] - 1

    def empty_node(self, kind: Array) -> Node:
        cpu, memory, gpus, _ = jnp.asarray(self.kinds)[kind]
        units = WHOLE_GPU * (jnp.arange(self.most_gpus) < gpus).astype(jnp.int32)
        return Node(cpu, memory, units, kind, jnp.int32(0))

    def model_of(self, kind: Array) -> Array:
        return jnp.asarray(self.kinds)[kind, 3]

    def fragmentation(self, node: Node, pod: Pod) -> Array:
        """`[G]` the node's fragmentation with the pod on each GPU in turn, times `typical`.

        That is the free units which a typical pod could not use (Weng et al. 2023, section 3).
        """
        level = jnp.sum(self.cpu_levels <= node.cpu - pod.cpu, dtype=jnp.int32)
        row = self.model_of(node.kind) * self.single.shape[1] + level

        def looked_up(table: Array, column: Array) -> Array:
            return jnp.ravel(table).at[row * table.shape[-1] + column].get(mode="clip")

        before, after = node.units, jnp.maximum(node.units - pod.units, 0)
        unusable, left = (x * (self.typical - looked_up(self.single, x)) for x in (before, after))
        whole = node.summed(before // WHOLE_GPU, after // WHOLE_GPU, pod)
        return node.summed(unusable, left, pod) - WHOLE_GPU * whole * looked_up(self.several, whole)


def workload_of(nodes: Listing, pods: Listing) -> Workload:
    names, models = np.unique(nodes.models, return_inverse=True)
    kinds, node_kinds = np.unique(np.c_[nodes.amounts, models], axis=0, return_inverse=True)
    accepted = _accepted(names.tolist(), pods.models)
    cpu, memory, gpus, units = pods.amounts.T.astype(np.int64)
    bits = np.array([accepted[spec] for spec in pods.models])
    table = np.stack([cpu, gpus, units, memory, bits], 1)
    shapes = np.unique(table[:, :3], axis=0)
    if len(shapes) * len(models) > _MOST_CACHED:
        raise UsageError(
            f"{len(models):,} nodes × {len(shapes):,} distinct requests are over the limit of "
            f"{_MOST_CACHED:,}. Round the pods' cpu_milli."
        )
    _name_misfits(kinds, table)
    most_gpus, demand = int(kinds[:, 2].max()), gpus * units / WHOLE_GPU
    typical = _typical(pods, most_gpus)
    tables = _fitting(typical, accepted, len(names), most_gpus)
    accepts = (bits[:, None] >> np.arange(len(names))) & 1
    shares = accepts * np.bincount(models, nodes.amounts[:, 2])
    shares = shares / np.maximum(shares.sum(1, keepdims=True), 1)
    named = (demand * (bits != _ANY_MODEL)) @ shares / demand.sum()
    capacity = np.bincount(models, nodes.amounts[:, 2]) / nodes.amounts[:, 2].sum()
    per_gpu = np.maximum([cpu[gpus > 0].sum(), memory[gpus > 0].sum()], 1) / demand.sum()
    whole = (np.asarray(x, np.int32) for x in (kinds, node_kinds.ravel(), table, shapes, *tables))
    leftovers = unfilled(units[gpus > 0]), unpackable(units[gpus > 0])
    real = *leftovers, named / np.maximum(capacity, 1e-9), per_gpu
    return Workload(*whole, sum(typical.values()), *map(np.float32, real))  # type: ignore[arg-type,call-arg]


def _accepted(models: list[str], specs: list[str]) -> dict[str, int]:
    """For each `gpu_spec`, a bit for each model that it allows."""
    named = {spec: {name.strip() for name in spec.split("|")} - {""} for spec in set(specs)}
    if unknown := set().union(*named.values()) - set(models):
        logger.warning("Pods ask for GPU models that no node has: %s.", ", ".join(sorted(unknown)))
    return {
        spec: sum(1 << n for n, model in enumerate(models) if model in own) if own else _ANY_MODEL
        for spec, own in named.items()
    }


def _name_misfits(kinds: np.ndarray, pods: np.ndarray) -> None:
    distinct, rows = np.unique(pods, axis=0, return_inverse=True)
    fitting = np.zeros(len(distinct), bool)
    for cpu, memory, gpus, model in kinds:
        is_small = np.all(distinct[:, [0, 1, 3]] <= [cpu, gpus, memory], axis=1)
        fitting |= is_small & (distinct[:, 4] >> model & 1 > 0)
    if (misfits := np.flatnonzero(~fitting[rows.ravel()])).size:
        logger.warning(
            "%d pods fit no node, even an empty one, and are always dropped. The first is pod %d "
            "of the file.",
            *(misfits.size, misfits[0] + 1),
        )


Types = dict[tuple[int, int, int, str], int]  # from CPU, units, GPUs and models to a count


def _typical(pods: Listing, most_gpus: int) -> Types:
    """The commonest types that cover 95% of the pods."""
    cpu, _, gpus, units = pods.amounts.T.tolist()
    counts = collections.Counter(zip(cpu, units, gpus, pods.models, strict=True))
    typical: Types = {}
    covered = 0
    for kind in sorted(counts, key=lambda kind: (counts[kind], kind), reverse=True):
        if 100 * covered < _TYPICAL_PERCENT * len(cpu):
            typical[kind], covered = counts[kind], covered + counts[kind]
    # Fragmentation is an int32 of counts × units, so that a change of 0 is exact.
    scale = -(-covered * most_gpus * WHOLE_GPU // 2**30)
    return {kind: max(count // scale, 1) for kind, count in typical.items()}


def _fitting(
    typical: Types, accepted: dict[str, int], models: int, most_gpus: int
) -> tuple[np.ndarray, ...]:
    levels = np.unique([cpu for cpu, *_ in typical])
    levels = levels[::-1][:: -(-len(levels) // _MOST_CPU_LEVELS)][::-1]
    single, several = (np.zeros((models, len(levels) + 1, n + 1)) for n in (WHOLE_GPU, most_gpus))
    for (cpu, units, gpus, spec), count in typical.items():
        if 0 < gpus <= most_gpus:
            table, column = (single, units) if gpus == 1 else (several, gpus)
            allowed = accepted[spec] >> np.arange(models) & 1
            table[:, np.searchsorted(levels, cpu) + 1, column] += count * allowed
    return levels, *(table.cumsum(1).cumsum(2) for table in (single, several))
