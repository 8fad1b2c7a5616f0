"""A learned placement policy: it takes the node whose cost rises least."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.dense import Activation, Widths, activation_function
from jaxrl.core import Agent, Env, Named, PyTree, Variables
from jaxrl.core.env import unwrapped
from jaxrl.core.settings import checked
from jaxrl.envs.cluster.placement.env import Placement
from jaxrl.envs.cluster.placement.files import WHOLE_GPU
from jaxrl.envs.cluster.placement.heuristics import NO_POD
from jaxrl.envs.cluster.placement.scoring import ByScore
from jaxrl.envs.cluster.placement.workload import Node, Pod
from jaxrl.errors import UsageError

# Each feature's first weight, and what a step of 1 in its parameter adds to that.
FEATURES = {
    "fragmentation": (0.4, 0.3),
    "short_of_half_the_cpu": (0.0, 1.0),
    "short_of_most_cpu": (1.0, 1.0),
    "short_of_cpu": (1.0, 1.0),
    "short_of_ample_cpu": (0.3, 0.5),
    "short_of_memory": (0.0, 0.5),
    "wanted_model": (-0.25, 1.0),
    "unfillable": (0.0, 1.0),
    "unpackable": (3.0, 1.0),
    "shared_gpus": (0.05, 0.1),
    "squared_shares": (0.0, 0.2),
    "squared_gpus": (-0.008, 0.02),
    "squared_cpu": (0.0, 0.02),
    "empty": (-0.03, 0.1),
}
_CPU_MARGINS = 0.5, 0.75, 1.1, 1.5  # of the mean request for each GPU


class _Correction(nn.Module):
    hidden: tuple[int, ...]
    activation: Activation

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.hidden:
            x = activation_function(self.activation)(nn.Dense(width)(x))
        return 0.1 * nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros)(x)[..., 0]


class NodeScorer(ByScore):
    hidden: tuple[int, ...] = ()
    activation: Activation = "tanh"

    def init(self, key: Array, inputs: Named) -> Variables:
        params = {"changes": {name: jnp.zeros((), jnp.float32) for name in FEATURES}}
        if self.hidden:
            params |= _Correction(self.hidden, self.activation).init(key, jnp.zeros(len(FEATURES)))
        return super().init(key, inputs)._replace(params=params)

    def weights(self, params: PyTree) -> dict[str, Array]:
        return {x: first + step * params["changes"][x] for x, (first, step) in FEATURES.items()}

    def score(self, params: PyTree, node: Node, pod: Pod) -> Array:
        return self._cost(params, node, NO_POD) - self._cost(params, node, pod)

    def _cost(self, params: PyTree, node: Node, pod: Pod) -> Array:
        features, weights = self._features(node, pod), self.weights(params).values()
        cost: PyTree = sum(weight * x for weight, x in zip(weights, features, strict=True))
        if not self.hidden:
            return cost
        stacked = jnp.stack(jnp.broadcast_arrays(*features), -1)
        own = {"params": params["params"]}
        return cost + _Correction(self.hidden, self.activation).apply(own, stacked)

    def _features(self, node: Node, pod: Pod) -> list[Array]:
        """Of the node with the pod on each GPU in turn, in the order of `FEATURES` and in GPUs."""
        workload, units = self.workload, (node.units, jnp.maximum(node.units - pod.units, 0))

        def over_gpus(value: PyTree) -> Array:
            return node.summed(value(units[0]), value(units[1]), pod)

        gpus = (node.units.sum() - pod.demand) / WHOLE_GPU
        cpu = (node.cpu - pod.cpu) / workload.per_gpu[0]
        # Scores are kept by a pod's shape, which leaves out its memory, so that is estimated.
        memory = node.memory / workload.per_gpu[1] - pod.cpu / workload.per_gpu[0]
        return [
            workload.fragmentation(node, pod) / (WHOLE_GPU * workload.typical),
            *(jnp.maximum(gpus - cpu / margin, 0) for margin in _CPU_MARGINS),
            jnp.maximum(gpus - memory, 0),
            gpus * jnp.asarray(workload.pressure)[workload.model_of(node.kind)],
            over_gpus(lambda x: jnp.asarray(workload.unfilled).at[x].get(mode="clip")),
            over_gpus(lambda x: jnp.asarray(workload.unpackable).at[x].get(mode="clip")),
            over_gpus(lambda x: ((x > 0) & (x < WHOLE_GPU)).astype(jnp.float32)),
            over_gpus(lambda x: x / WHOLE_GPU * (1 - x / WHOLE_GPU)),
            gpus**2 / 8,
            cpu**2 / 8,
            ((node.hosts == 0) & (pod.gpus == 0)).astype(jnp.float32),
        ]


@checked()
def node_scorer(env: Env, hidden: Widths = (), activation: Activation = "tanh") -> Agent:
    """A placement policy for `es` to train. It takes the node and GPU whose cost rises least.

    A node's cost is a weighted sum of fourteen features, such as its fragmentation and its GPUs
    that are short of CPU. They are relative to the env's workload, so weights carry over to others.

    Args:
        env: the env `cluster/placement`.
        hidden: the layers of an MLP over the features, whose output is added to the cost.
        activation: a function, or its name in `jax.nn`.

    Returns:
        An agent that writes `action`.
    """
    inner = unwrapped(env)
    if not isinstance(inner, Placement):
        raise UsageError(f"node_scorer is for cluster/placement, not {type(inner).__name__}.")
    return NodeScorer(inner.workload, True, hidden, activation)
