"""The greedy policy, with its normaliser and memory, as StableHLO and ONNX."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from jaxrl.agents.features import Encode
from jaxrl.core import Env, Policy
from jaxrl.core.labels import labels_of
from jaxrl.core.settings import checked, coerce
from jaxrl.runs.config.syntax import FORMAT
from jaxrl.runs.exporting.channels import descriptions
from jaxrl.runs.exporting.dependence import entries_read
from jaxrl.runs.exporting.graph import Arrays, Graph, graph_of
from jaxrl.runs.exporting.guard import Guard
from jaxrl.runs.exporting.guarding import guarded
from jaxrl.runs.exporting.onnx_repairs import to_onnx
from jaxrl.runs.storage import folder

Format = Literal["stablehlo", "onnx"]
FORMATS: tuple[Format, ...] = ("stablehlo", "onnx")
Flat = Callable[..., tuple[Array, ...]]


@checked()
def export(
    env: Env,
    policy: Policy,
    out: str | os.PathLike[str],
    formats: Sequence[Format] = FORMATS,
    *,
    guard: Guard | bool = False,
) -> list[Path]:
    """Export the greedy policy as `policy.stablehlo`, `policy.onnx` and `policy.json`.

    Both programs take one observation and the carry, as flat lists of arrays, and give the action
    and the next carry. `policy.json` names them in order and holds the initial carry. A policy that
    reads rewards, as `dt`'s does, takes the previous action's last; give 0 at first. One that was
    given observation keys takes only the entries that it reads.

    Args:
        env: the env, which gives the spaces.
        policy: a trained policy.
        out: the folder to write to.
        formats: the programs to write.
        guard: a `Guard`, or True for one with the defaults. The programs then survive readings that
            are not finite, and take only the inputs that they read.

    Returns:
        The files' paths.
    """
    if guard:
        graph, read, stated = guarded(env, policy, Guard() if guard is True else guard)
    else:
        (graph, read), stated = _plain(env, policy), None
    inputs = list(graph.inputs.values())
    signature = {
        "inputs": _describe(list(graph.inputs), inputs),
        "outputs": _describe(graph.outputs, jax.eval_shape(graph.flat, *inputs)),
    }
    writers = {"stablehlo": _to_stablehlo, "onnx": to_onnx}
    files = {
        f"policy.{name}": writers[name](lambda *x: graph.flat(*x), inputs, signature)
        for name in coerce("format", formats, tuple[Format, ...])
    }
    notes = {
        "initial_carry": {name: np.asarray(graph.inputs[name]).tolist() for name in graph.carry},
        "descriptions": descriptions(env, graph, read),
        "sample_time": labels_of(env).sample_time,
        "guard": stated,
    }
    files["policy.json"] = folder.to_json({"format": FORMAT, **signature, **notes}).encode()
    Path(out).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        folder.replace_file(Path(out, name), content)
    return [Path(out, name) for name in files]


def _plain(env: Env, policy: Policy) -> tuple[Graph, Arrays]:
    graph = graph_of(env, policy)
    nodes = jax.tree.leaves(policy.agent, lambda node: isinstance(node, Encode))
    if any(isinstance(node, Encode) and node.keys for node in nodes):
        read = entries_read(graph._replace(carry={}))
        graph = graph.without({n for n in read if n.startswith("obs") and not read[n].any()})
    return graph, entries_read(graph)


def _describe(names: list[str], arrays: Sequence[Any]) -> list[dict[str, Any]]:
    pairs = zip(names, arrays, strict=True)
    return [{"name": name, "shape": x.shape, "dtype": str(x.dtype)} for name, x in pairs]


def _to_stablehlo(act: Flat, inputs: list[Array], signature: dict[str, Any]) -> bytes:
    platforms = "cpu", "cuda", "rocm", "tpu"
    return bytes(jax.export.export(jax.jit(act), platforms=platforms)(*inputs).serialize())
