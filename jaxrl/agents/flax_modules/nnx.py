"""`flax.nnx` modules as agents."""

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


class NnxAgent(ModuleAgent):
    module: Blueprint
    start: Tree = None
    make: Callable[..., Any] | None = None

    @property
    def name(self) -> str:
        return self.module.name

    def init(self, key: Array, inputs: Named) -> Variables:
        return _taken_apart(self.make(rngs=nnx.Rngs(key)))[1] if self.make else self.start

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
    module = make(rngs=nnx.Rngs(0)) if make else source
    if not isinstance(module, nnx.Module):
        raise UsageError(
            "from_flax() takes a linen or nnx module, or a function from rngs to an nnx module, "
            f"but got a {type(module).__name__}."
        )
    blueprint, variables = _taken_apart(module)
    kind = NnxCell if isinstance(module, nnx.RNNCellBase) else NnxAgent
    return kind(blueprint, reads, writes, None if make else variables, make)
