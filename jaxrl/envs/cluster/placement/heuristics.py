"""The six policies that Weng et al. (2023) compare. Their scores are whole numbers, as in
Kubernetes, and the rounding changes their results."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Agent, Named, PyTree, Variables
from jaxrl.envs.cluster.nodes import GPU, lowest
from jaxrl.envs.cluster.placement.env import Placement, class_bit, tightest
from jaxrl.envs.cluster.placement.files import WHOLE_GPU
from jaxrl.envs.cluster.placement.scoring import ByScore
from jaxrl.envs.cluster.placement.workload import Node, Pod

NO_POD = Pod(0, 0, 0)  # type: ignore[arg-type]


class FGD(ByScore):
    """Fragmentation gradient descent: ⌊100 sigmoid(Δ)⌋ for a fall of Δ GPUs in fragmentation."""

    def score(self, params: PyTree, node: Node, pod: Pod) -> Array:
        fall = self.workload.fragmentation(node, NO_POD) - self.workload.fragmentation(node, pod)
        # The fall at which each score begins, so that no float is rounded at a boundary.
        scores = np.arange(1, 100)
        begins = np.ceil(WHOLE_GPU * self.workload.typical * np.log(scores / (100 - scores)))
        steps = np.clip(begins, 1 - 2**31, 2**31 - 1).astype(np.int32)
        return jnp.searchsorted(steps, fall, "right", method="scan_unrolled")


class _OnTightestGpu(ByScore):
    def gpu(self, scores: Array, node: Node, pod: Pod) -> Array:
        return tightest(node.units, pod)


def _ceiling(numerator: Array, denominator: int) -> Array:
    return (numerator + denominator - 1) // denominator


class BestFit(_OnTightestGpu):
    """⌊100 − 50 (CPU left / 128 cores + GPUs left / 8)⌋."""

    def score(self, params: PyTree, node: Node, pod: Pod) -> Array:
        return 100 - _ceiling(node.cpu - pod.cpu + 16 * (node.units.sum() - pod.demand), 2560)


class DotProduct(_OnTightestGpu):
    """⌊100 − 50 free · asked⌋, in units of 128 cores and of 8 GPUs."""

    def score(self, params: PyTree, node: Node, pod: Pod) -> Array:
        amounts = node.cpu, pod.cpu, node.units.sum(), pod.demand
        free, asked, units, demand = (x.astype(jnp.uint32) for x in amounts)
        cpu = free * (asked // 256) + _ceiling(free * (asked % 256), 256)  # the product overflows
        return 100 - _ceiling(cpu + units * demand, 1_280_000).astype(jnp.int32)


class GpuClustering(_OnTightestGpu):
    """Keep pods that ask for GPUs alike together."""

    def score(self, params: PyTree, node: Node, pod: Pod) -> Array:
        own = class_bit(pod)
        base = jnp.select([node.hosts == own, node.hosts & own > 0, node.hosts == 0], [75, 50, 25])
        return (pod.gpus > 0) * (base + (8000 - node.units.sum()) // 320)


class GpuPacking(_OnTightestGpu):
    """Fill GPUs that are in use first, then nodes that are, and then the smallest empty ones."""

    def score(self, params: PyTree, node: Node, pod: Pod) -> Array:
        gpus = jnp.asarray(self.workload.kinds)[node.kind, 2]
        cases = [node.units.sum() == gpus * WHOLE_GPU, node.units == WHOLE_GPU]
        shared = 100 - node.units // 100
        return (pod.gpus > 0) * jnp.where(
            cases[0], 33 - gpus, jnp.where(cases[1], 50 - pod.gpus, shared)
        )


class RandomFit(Agent):
    """Any node that fits, and any of its GPUs that does."""

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        def one_of(flags: Array, draw: Array) -> Array:
            return lowest(jnp.cumsum(flags) > jnp.floor(draw * flags.sum()))

        obs, draws = inputs["obs"], jax.random.uniform(key, (2,))
        node = one_of(obs["action_mask"][: len(obs["kinds"])], draws[0])
        gpu = one_of(obs["free"][GPU:, node] >= Pod(*obs["pod"][:3]).units, draws[1])
        return carry, {"action": jnp.stack([node, gpu])}


def heuristics(env: Placement) -> dict[str, Agent]:
    scorers = {"fgd": FGD, "best_fit": BestFit, "gpu_packing": GpuPacking}
    scorers |= {"gpu_clustering": GpuClustering, "dot_prod": DotProduct}
    return {name: kind(env.workload) for name, kind in scorers.items()} | {"random": RandomFit()}
