"""The greedy policy, with its normaliser and memory, as StableHLO and ONNX."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from jaxrl.agents.choosing import used_arguments
from jaxrl.agents.features import Encode
from jaxrl.core import Env, Policy, PyTree, feedback
from jaxrl.core.settings import checked, coerce
from jaxrl.core.stepping.simulator import SimulatorEnv, simulator_of
from jaxrl.runs.config.syntax import FORMAT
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
) -> list[Path]:
    """Write `policy.stablehlo`, `policy.onnx` and `policy.json` into the folder `out`.

    Both programs take one observation and the carry, as flat lists of arrays, and give the action
    and the next carry. `policy.json` names them in order and holds the initial carry. A policy
    that reads rewards, as `dt`'s does, takes the previous action's last; give 0 at first. One that
    was given observation keys takes only the entries that it reads.
    """
    if (plain := policy.agent.without_cache()) is not policy.agent:
        policy = Policy(plain, policy.variables._replace(initial_carry=()))
    own = _simulator_as_seen(env)
    obs, carry = own.own_observation(), policy.initial_carry
    carry_names = [f"carry_{n}" for n in range(len(jax.tree.leaves(carry)))]
    rewards = {"reward": np.zeros((), np.float32)} if feedback.is_wanted(carry) else {}
    obs_names = _leaf_names("obs", obs)
    names, (examples, structure) = (
        [*obs_names, *carry_names, *rewards],
        jax.tree.flatten((obs, carry, rewards)),
    )

    def act_on_all(*flat: Array) -> tuple[Array, ...]:
        obs, carry, rewards = jax.tree.unflatten(structure, flat)
        carry, action = policy.act(carry, own.from_own(obs), **rewards)
        return tuple(jax.tree.leaves((own.to_own(action), carry)))

    used = used_arguments(act_on_all, *examples) if _chooses_keys(policy) else [True] * len(names)
    kept = [n for n in range(len(names)) if used[n] or n >= len(obs_names)]
    names, inputs = [names[n] for n in kept], [examples[n] for n in kept]

    def act(*flat: Array) -> tuple[Array, ...]:
        given = dict(enumerate(examples)) | dict(zip(kept, flat, strict=True))
        return act_on_all(*given.values())

    actions = _leaf_names("action", env.action_space.zeros())
    signature = {
        "inputs": _describe(names, inputs),
        "outputs": _describe(
            [*actions, *(f"next_{n}" for n in carry_names)], jax.eval_shape(act, *inputs)
        ),
    }
    writers = {"stablehlo": _to_stablehlo, "onnx": to_onnx}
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


def _chooses_keys(policy: Policy) -> bool:
    nodes = jax.tree.leaves(policy.agent, lambda node: isinstance(node, Encode))
    return any(isinstance(node, Encode) and node.keys for node in nodes)


def _simulator_as_seen(env: Env) -> SimulatorEnv:
    """The outside simulator that the policy meets directly, or else one that translates nothing."""
    inner, spaces = simulator_of(env), (env.observation_space, env.action_space)
    is_direct = inner is not None and (inner.observation_space, inner.action_space) == spaces
    return inner if inner is not None and is_direct else SimulatorEnv(*spaces)


def _leaf_names(root: str, tree: PyTree) -> list[str]:
    """Where two paths read alike, as `a_b` and `a`/`b` do, the later is numbered."""
    paths = [path for path, _ in jax.tree.leaves_with_path({root: tree})]
    plain = [jax.tree_util.keystr(path, simple=True, separator="_") for path in paths]
    names: list[str] = []
    for name in plain:
        numbered = (f"{name}_{n}" for n in itertools.count(2))
        taken = {*plain, *names}
        names.append(next(x for x in numbered if x not in taken) if name in names else name)
    return names


def _describe(names: list[str], arrays: Sequence[Any]) -> list[dict[str, Any]]:
    pairs = zip(names, arrays, strict=True)
    return [{"name": name, "shape": x.shape, "dtype": str(x.dtype)} for name, x in pairs]


def _to_stablehlo(act: Flat, inputs: list[Array], signature: dict[str, Any]) -> bytes:
    platforms = "cpu", "cuda", "rocm", "tpu"
    return bytes(jax.export.export(jax.jit(act), platforms=platforms)(*inputs).serialize())
