"""Notice readings and results that are not finite, and keep them out of a graph's carry."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Named
from jaxrl.runs.exporting.dependence import entries_read
from jaxrl.runs.exporting.graph import Arrays, Graph

# Sensors signal a fault with the largest float too, and arithmetic on that would overflow.
LARGEST = 1e30


def is_sound(x: Array) -> Array:
    return jnp.abs(x.astype(jnp.float32)) <= LARGEST


def any_of(flags: list[Array]) -> Array:
    return sum((jnp.sum(x.astype(jnp.int32)) for x in flags), jnp.int32(0)) > 0


def with_faults(graph: Graph) -> tuple[Graph, Arrays]:
    """The graph with an output `fault` and only the inputs that it reads, and the entries read."""
    read = entries_read(graph)
    graph = graph.without({name for name, entries in read.items() if not entries.any()})
    floats = [n for n, x in graph.inputs.items() if jnp.issubdtype(x.dtype, jnp.floating)]
    readings = [name for name in floats if name not in graph.carry]
    unbounded = {f"next_{n}" for n in graph.carry if not np.all(is_sound(graph.inputs[n]))}

    def step(given: Named) -> Arrays:
        broken = {name: ~is_sound(given[name]) for name in readings}
        # A NaN that became an index could make a runtime raise, so the policy sees none.
        sound = {name: jnp.where(broken[name], 0, given[name]) for name in readings}
        outputs = graph.step({name: given[name] for name in graph.inputs} | sound)
        results = [~is_sound(outputs[name]) for name in graph.outputs if name not in unbounded]
        fault = any_of([*(x & read[name] for name, x in broken.items()), *results])
        kept = {f"next_{n}": jnp.where(fault, given[n], outputs[f"next_{n}"]) for n in graph.carry}
        return {name: outputs[name] for name in graph.outputs} | kept | {"fault": fault}

    return graph._replace(step=step, outputs=[*graph.outputs, "fault"]), read
