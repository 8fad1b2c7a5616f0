"""Which inputs a graph's actions depend on, now or through its carry."""

from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxrl.runs.exporting.graph import Graph


def entries_read(graph: Graph) -> dict[str, np.ndarray]:
    """For each input, a flag for each of its entries."""
    traced, needed = jax.make_jaxpr(graph.flat)(*graph.inputs.values()).jaxpr, set[str]()
    while True:
        wanted = [n.removeprefix("next_") not in graph.carry.keys() - needed for n in graph.outputs]
        used = partial_eval.dce_jaxpr(traced, wanted, True)[0]
        read = {n: _read_of(used, x) for n, x in zip(graph.inputs, used.invars, strict=True)}
        if needed == (needed := {name for name in graph.carry if read[name].any()}):
            return read


def _read_of(jaxpr: Any, variable: Any) -> np.ndarray:
    read = np.full(variable.aval.shape, any(x is variable for x in jaxpr.outvars))
    for equation in [each for each in jaxpr.eqns if any(x is variable for x in each.invars)]:
        given, is_slice = equation.params, equation.primitive.name == "slice"
        part = map(slice, given["start_indices"], given["limit_indices"]) if is_slice else ()
        read[tuple(part)] = True
    return read
