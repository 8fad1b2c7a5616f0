"""Agents that put a pod on the node with the highest score, and score only what changed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Agent, Named, PyTree, Variables
from jaxrl.envs.cluster.nodes import CPU, GPU, MEMORY, lowest
from jaxrl.envs.cluster.placement.workload import Node, Pod, Workload

_NO_ROOM = -1e30


class Scores(NamedTuple):
    by_shape: Array  # [shapes, nodes]
    known: Array  # [nodes] whether its column has been written. If not, the node is still empty
    if_empty: Array  # [shapes, kinds] stored, or XLA would score a kind again for each of its nodes


class ByScore(Agent):
    """Subclass this and write `score`. Ties go to the first node, and then to its first GPU.

    A placement changes one node. So the carry keeps every node's score for each shape of pod in
    the workload, and a step renews one column.
    """

    workload: Workload
    caches: bool = True

    def score(self, params: PyTree, node: Node, pod: Pod) -> Array:
        """`[G]` with the pod on each GPU in turn, or `[]` if that makes no difference."""
        raise NotImplementedError

    def gpu(self, scores: Array, node: Node, pod: Pod) -> Array:
        return lowest(scores == scores.max())

    def init(self, key: Array, inputs: Named) -> Variables:
        shapes, nodes = len(self.workload.shapes), len(self.workload.node_kinds)
        tables = (jnp.zeros((shapes, n), jnp.float32) for n in (nodes, len(self.workload.kinds)))
        nothing = Scores(next(tables), jnp.zeros(nodes, bool), next(tables))
        return Variables(initial_carry=nothing if self.caches else ())

    def without_cache(self) -> Agent:
        return self.replace(caches=False) if self.caches else self

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        obs, workload = inputs["obs"], self.workload
        pod, count = Pod(*obs["pod"][:3]), len(obs["kinds"])

        def node_at(index: Array) -> Node:
            free = obs["free"][:, index]
            return Node(
                free[CPU], free[MEMORY], free[GPU:], obs["kinds"][index], obs["hosts"][index]
            )

        def by_gpu(node: Node, pod: Pod) -> Array:
            scores = self.score(variables.params, node, pod).astype(jnp.float32)
            return jnp.where(node.units >= pod.units, scores, _NO_ROOM)

        def best(node: Node, pod: Pod) -> Array:
            return by_gpu(node, pod).max()

        if self.caches:
            last, shapes = obs["last_node"], jnp.asarray(workload.shapes)
            column = jax.vmap(best, (None, 0))(node_at(last), Pod(*shapes.T))
            shape = lowest(jnp.all(shapes == obs["pod"][:3], axis=1))
            empty = jax.vmap(workload.empty_node)(jnp.arange(len(workload.kinds)))
            carry = Scores(
                by_shape=carry.by_shape.at[:, last].set(column),
                known=carry.known.at[last].set(True),
                if_empty=carry.if_empty.at[shape].set(jax.vmap(best, (0, None))(empty, pod)),
            )
            if_empty = carry.if_empty[shape, obs["kinds"]]
            scores = jnp.where(carry.known, carry.by_shape[shape], if_empty)
        else:
            scores = jax.vmap(lambda index: best(node_at(index), pod))(jnp.arange(count))
        scores = jnp.where(obs["action_mask"][:count], scores, 2 * _NO_ROOM)
        chosen = lowest(scores == scores.max())
        node = node_at(chosen)
        return carry, {"action": jnp.stack([chosen, self.gpu(by_gpu(node, pod), node, pod)])}
