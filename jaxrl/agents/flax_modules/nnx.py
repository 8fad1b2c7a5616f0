"""`flax.nnx` modules as agents."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from flax import nnx
from jax import Array

from jaxrl.agents.features import flatten, read
from jaxrl.agents.flax_modules.passes import Mode, ModuleAgent
from jaxrl.core import Named, PyTree, Tree, Variables
from jaxrl.errors import UsageError

_KINDS = {nnx.Param: "params", nnx.BatchStat: "stats", nnx.RngKey: "key"}


class Blueprint(NamedTuple):
    """A module without its arrays. Each place is a kind of variable and the array's path."""

    name: str
    graph: Any
    structure: Any
    places: tuple[tuple[str, str], ...]

    def module(self, variables: Variables, key: Array) -> Any:
        arrays = [
            jax.random.fold_in(key, index) if kind == "key" else getattr(variables, kind)[path]
            for index, (kind, path) in enumerate(self.places)
        ]
        return nnx.merge(self.graph, jax.tree.unflatten(self.structure, arrays))


def _taken_apart(module: Any) -> tuple[Blueprint, Variables]:
    graph, state = nnx.split(module)
    places, kinds = [], dict[str, dict[str, Array]]()
    for path, node in jax.tree.leaves_with_path(state, lambda x: isinstance(x, nnx.Variable)):
        kind = next((name for cls, name in _KINDS.items() if isinstance(node, cls)), "frozen")
        for inner, array in jax.tree.leaves_with_path(node):
            places.append(
                (kind, jax.tree_util.keystr(path + inner[1:], simple=True, separator="."))
            )
            kinds.setdefault(kind, {})[places[-1][1]] = array
    kinds.pop("key", None)
    name = type(module).__name__.lower()
    return Blueprint(name, graph, jax.tree.structure(state), tuple(places)), Variables(**kinds)


def _made(make: Callable[..., Any], rngs: nnx.Rngs) -> Any:
    # NNX's metaclass hides the signature of a module's class, so that of its __init__ is read.
    inner: Any = make.func if isinstance(make, functools.partial) else make
    signature = inspect.signature(make)
    if isinstance(inner, type):
        given = (make.args, make.keywords) if isinstance(make, functools.partial) else ((), {})
        constructor = inspect.getattr_static(inner, "__init__")
        signature = inspect.signature(functools.partial(constructor, None, *given[0], **given[1]))
    args, named = ((), {"rngs": rngs}) if "rngs" in signature.parameters else ((rngs,), {})
    try:
        signature.bind(*args, **named)
    except TypeError as error:
        raise UsageError(
            f"from_flax() calls this with rngs alone, but it is {error}. Give a module, or a "
            "function such as lambda rngs: nnx.Linear(4, 64, rngs=rngs)."
        ) from None
    return make(*args, **named)


class NnxAgent(ModuleAgent):
    module: Blueprint
    start: Tree = None
    make: Callable[..., Any] | None = None

    @property
    def name(self) -> str:
        return self.module.name

    def init(self, key: Array, inputs: Named) -> Variables:
        return _taken_apart(_made(self.make, nnx.Rngs(key)))[1] if self.make else self.start

    def call(self, variables: Variables, key: Array, mode: Mode, *args: Any) -> tuple[Any, PyTree]:
        module = self.module.module(variables, key)
        module.train() if mode.training else module.eval()
        normalizing = {"use_running_average": mode.batch_axis is None, "axis_name": mode.batch_axis}
        module.set_attributes(nnx.BatchNorm, raise_if_not_found=False, **normalizing)
        output = module(*args, **mode.flags(module))
        return output, _taken_apart(module)[1].stats


class NnxCell(NnxAgent):
    def init(self, key: Array, inputs: Named) -> Variables:
        variables, x = super().init(key, inputs), flatten(read(inputs, self.reads))
        carry = self.module.module(variables, key).initialize_carry(x.shape, nnx.Rngs(key))
        return variables._replace(initial_carry=carry)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        return self.step_cell(variables, carry, inputs, key)


def from_nnx(source: Any, reads: str, writes: str) -> NnxAgent:
    make = source if callable(source) and not isinstance(source, nnx.Module) else None
    module = _made(make, nnx.Rngs(0)) if make else source
    if not isinstance(module, nnx.Module):
        raise UsageError(
            "from_flax() takes a linen or nnx module, or a function from rngs to an nnx module, "
            f"but got a {type(module).__name__}."
        )
    blueprint, variables = _taken_apart(module)
    kind = NnxCell if isinstance(module, nnx.RNNCellBase) else NnxAgent
    return kind(blueprint, reads, writes, None if make else variables, make)
