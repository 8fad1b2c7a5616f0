"""What changes only by jumps refuses a derivative, which would be a silent 0."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxrl.errors import UsageError


def refusing_derivative(name: str, value: Array) -> Array:
    """A setting that only decides between cases, so that its derivative would always be 0."""

    @jax.custom_jvp
    def same(value: Array) -> Array:
        return value

    def refuse(*_: Any) -> NoReturn:
        raise UsageError(
            f"Training has no useful derivative with respect to {name}: it is a threshold, so "
            "results change with it only by jumps. Sweep it instead."
        )

    same.defjvp(refuse, symbolic_zeros=True)
    return same(value)


def without_derivative(values: Any, causes: Any, reason: str) -> Any:
    """Values that change with the `causes` only by jumps, which a derivative would miss.

    Reverse mode raises an error if it reaches one. Forward mode gives NaN, as it cannot know
    which of its results are wanted.
    """

    @jax.custom_jvp
    def same(values: Any, causes: Any) -> Any:
        return values

    def undefined(primals: Any, tangents: Any) -> tuple[Any, Any]:
        moved = [x for x in jax.tree.leaves(tangents[1]) if not isinstance(x, SymbolicZero)]

        def slope(value: Array, usual: Any) -> Any:
            if not moved or not jnp.issubdtype(value.dtype, jnp.floating):
                return usual
            change = jnp.asarray(sum(x.sum() for x in moved), value.dtype)
            return _undefined.bind(jnp.broadcast_to(change, value.shape), reason=reason)

        return primals[0], jax.tree.map(slope, primals[0], tangents[0])

    same.defjvp(undefined, symbolic_zeros=True)
    return same(values, causes)


def _refuse_transpose(cotangent: Any, _: Any, *, reason: str) -> list[None]:
    if type(cotangent) is not ad.Zero:
        raise UsageError(reason)
    return [None]


_undefined = core.Primitive("undefined_derivative")
_undefined.def_impl(lambda x, reason: x * jnp.nan)
_undefined.def_abstract_eval(lambda x, reason: x)
ad.primitive_transposes[_undefined] = _refuse_transpose
batching.defvectorized(_undefined)
mlir.register_lowering(_undefined, mlir.lower_fun(_undefined.impl, multiple_results=False))
