"""`flax.linen` modules as agents."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from jax import Array

from jaxrl.agents.features import flatten, read
from jaxrl.agents.flax_modules.passes import Mode, ModuleAgent
from jaxrl.core import Named, PyTree, Variables

_STATS = "batch_stats"
_FLAGS = {nn.BatchNorm: "use_running_average", nn.Dropout: "deterministic"}


class FlaxAgent(ModuleAgent):
    module: nn.Module

    @property
    def name(self) -> str:
        return type(self.module).__name__.lower()

    def init(self, key: Array, inputs: Named) -> Variables:
        return self.init_module(key, read(inputs, self.reads))

    def init_module(self, key: Array, *args: Any) -> Variables:
        with nn.intercept_methods(functools.partial(_in_mode, Mode())):
            collections = dict(self.module.init(key, *args, **self._flags(Mode())))
        params = collections.pop("params", ())
        stats = {_STATS: collections.pop(_STATS)} if _STATS in collections else ()
        return Variables(params, stats, collections or ())

    def call(self, variables: Variables, key: Array, mode: Mode, *args: Any) -> tuple[Any, PyTree]:
        params, stats, frozen = map(dict, variables[:3])
        apply = functools.partial(self.module.apply, {"params": params, **stats, **frozen})
        with nn.intercept_methods(functools.partial(_in_mode, mode)):
            return apply(*args, **self._flags(mode), rngs={"dropout": key}, mutable=list(stats))

    def apply(self, variables: Variables, key: Array, *args: Any) -> Any:
        return self.call(variables, key, Mode(), *args)[0]

    def _flags(self, mode: Mode) -> dict[str, Any]:
        """Flax refuses a flag for which the module has an attribute that is set."""
        flags = mode.flags(self.module)
        return {name: x for name, x in flags.items() if getattr(self.module, name, None) is None}


def _in_mode(mode: Mode, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Tells the mode to layers that were not told it, such as those in an `nn.Sequential`."""
    layer, flag = context.module, _FLAGS.get(type(context.module))
    if flag is None or context.method_name != "__call__":
        return call(*args, **kwargs)
    given = args[1] if len(args) > 1 else kwargs.get(flag)
    asked = getattr(layer, flag) if given is None else given
    if isinstance(layer, nn.BatchNorm) and not asked:
        # One sample has no statistics of its own, whatever the layer was told.
        vars(layer).update(use_running_average=None, axis_name=mode.batch_axis)
        return call(*args[:1], **kwargs | {flag: mode.batch_axis is None})
    if asked is None:
        return call(*args[:1], **kwargs | {flag: not mode.training})
    return call(*args, **kwargs)


class RecurrentAgent(FlaxAgent):
    module: nn.RNNCellBase

    def init(self, key: Array, inputs: Named) -> Variables:
        x = flatten(read(inputs, self.reads))
        carry = self.module.initialize_carry(key, x.shape)
        return self.init_module(key, carry, x)._replace(initial_carry=carry)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        return self.step_cell(variables, carry, inputs, key)
