"""The greedy policy, with its normaliser and memory, as StableHLO and ONNX."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jax.extend
import numpy as np
from jax import Array

from jaxrl.core import feedback
from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError, import_extra
from jaxrl.core.policy import Policy
from jaxrl.core.settings import checked, coerce
from jaxrl.core.struct import PyTree
from jaxrl.runs import folder
from jaxrl.runs.config import FORMAT

Format = Literal["stablehlo", "onnx"]
FORMATS: tuple[Format, ...] = ("stablehlo", "onnx")
Flat = Callable[..., tuple[Array, ...]]
_ONNX_BOOL = 9


@checked()
def export(
    env: Env,
    policy: Policy,
    out: str | os.PathLike[str],
    formats: Sequence[Format] = FORMATS,
) -> list[Path]:
    """Write `policy.stablehlo`, `policy.onnx` and `policy.json` into the folder `out`.

    Both programs take one observation and the carry, as flat lists of arrays, and give the action
    and the next carry. `policy.json` names them in order and holds the initial carry. A policy
    that reads rewards, as `dt`'s does, takes the previous action's last; give 0 at first.
    """
    obs, carry = env.observation_space.zeros(), policy.initial_carry
    names = _leaf_names("obs", obs) + [f"carry_{n}" for n in range(len(jax.tree.leaves(carry)))]
    rewards = {"reward": np.zeros((), np.float32)} if feedback.is_wanted(carry) else {}
    names += rewards
    inputs, structure = jax.tree.flatten((obs, carry, rewards))

    def act(*flat: Array) -> tuple[Array, ...]:
        obs, carry, rewards = jax.tree.unflatten(structure, flat)
        carry, action = policy.act(carry, obs, **rewards)
        return tuple(jax.tree.leaves((action, carry)))

    actions = _leaf_names("action", env.action_space.zeros())
    carry_names = [name for name in names if name.startswith("carry_")]
    signature = {
        "inputs": _describe(names, inputs),
        "outputs": _describe(
            [*actions, *(f"next_{n}" for n in carry_names)], jax.eval_shape(act, *inputs)
        ),
    }
    writers = {"stablehlo": _to_stablehlo, "onnx": _to_onnx}
    files = {
        f"policy.{name}": writers[name](act, inputs, signature)
        for name in coerce("format", formats, tuple[Format, ...])
    }
    initial = dict(
        zip(carry_names, (np.asarray(x).tolist() for x in jax.tree.leaves(carry)), strict=True)
    )
    files["policy.json"] = folder.to_json(
        {"format": FORMAT, **signature, "initial_carry": initial}
    ).encode()
    Path(out).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        folder.replace_file(Path(out, name), content)
    return [Path(out, name) for name in files]


def _leaf_names(root: str, tree: PyTree) -> list[str]:
    paths = [path for path, _ in jax.tree.leaves_with_path({root: tree})]
    return [jax.tree_util.keystr(path, simple=True, separator="_") for path in paths]


def _describe(names: list[str], arrays: Sequence[Any]) -> list[dict[str, Any]]:
    pairs = zip(names, arrays, strict=True)
    return [{"name": name, "shape": x.shape, "dtype": str(x.dtype)} for name, x in pairs]


def _to_stablehlo(act: Flat, inputs: list[Array], signature: dict[str, Any]) -> bytes:
    platforms = "cpu", "cuda", "rocm", "tpu"
    return bytes(jax.export.export(jax.jit(act), platforms=platforms)(*inputs).serialize())


def _to_onnx(act: Flat, inputs: list[Array], signature: dict[str, Any]) -> bytes:
    cumsum = jax.numpy.cumsum
    jax2onnx = import_extra("jax2onnx", "onnx")
    # jax2onnx patches Flax while it traces, and fails on unbatched layers. Tracing first leaves
    # it plain primitives, less the keys that a greedy policy never reads.
    traced = jax.make_jaxpr(act)(*inputs)
    used = _without_dead_code(traced.jaxpr)
    evaluate = jax.extend.core.jaxpr_as_fun(jax.extend.core.ClosedJaxpr(used, traced.consts))
    try:
        model = jax2onnx.to_onnx(
            evaluate,
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs],
            model_name="policy",
            input_names=[entry["name"] for entry in signature["inputs"]],
        )
    except NotImplementedError as error:
        raise UsageError(
            f"ONNX cannot express this policy ({error}). Use --format stablehlo."
        ) from error
    finally:
        jax.numpy.cumsum = cumsum  # jax2onnx leaves its own there, which takes no positional axis
    # One value may be two outputs, as when an action is remembered, so each gets a node to name.
    for output, entry in zip(model.graph.output, signature["outputs"], strict=True):
        model.graph.node.add(op_type="Identity", input=[output.name], output=[entry["name"]])
        output.name = entry["name"]
    model = import_extra("onnx", "onnx").shape_inference.infer_shapes(model)
    _choose_flags_by_logic(model.graph)
    return model.SerializeToString()


def _choose_flags_by_logic(graph: Any) -> None:
    """ONNX Runtime has no `Where` for booleans, so each becomes `(c and a) or (not c and b)`."""
    described = (*graph.value_info, *graph.output)
    flags = {x.name for x in described if x.type.tensor_type.elem_type == _ONNX_BOOL}
    for index, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            _choose_flags_by_logic(attribute.g)  # the body of a loop or a branch
        if node.op_type == "Where" and node.output[0] in flags:
            (condition, a, b), (name,) = node.input, node.output
            node.op_type, node.input[:] = "Or", [f"{name}_a", f"{name}_b"]
            parts = (
                ("And", "a", condition, a),
                ("And", "b", f"{name}_not", b),
                ("Not", "not", condition),
            )
            for kind, label, *inputs in parts:
                graph.node.insert(
                    index, type(node)(op_type=kind, input=inputs, output=[f"{name}_{label}"])
                )


def _without_dead_code(jaxpr: Any) -> Any:
    needed, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            kept.append(equation)
    return jaxpr.replace(eqns=kept[::-1])
