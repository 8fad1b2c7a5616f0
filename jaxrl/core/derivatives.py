"""What makes training differentiable from outside, as a meta-gradient needs.

A program is first written for speed and for the gradient of its own losses. The functions here
give it another form when it is differentiated as a whole, and change no kernel otherwise.
"""

import contextlib
import contextvars
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

Result = TypeVar("Result")

_may_differentiate = contextvars.ContextVar("may_differentiate", default=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Staged:
    """A traced function, with what it closed over as `constants`."""

    jaxpr: Any
    constants: Sequence[Any]
    result: Any  # its tree structure

    def __call__(self, *args: Any) -> Any:
        flat = jax.core.eval_jaxpr(self.jaxpr, self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.result, flat)

    def exact(self) -> "Staged":
        """The same values, whose derivative passes through any `stop_gradient` or `custom_vjp`."""
        return dataclasses.replace(self, jaxpr=_exact(self.jaxpr))


@contextlib.contextmanager
def never_differentiated() -> Iterator[None]:
    """For a program that is compiled as it is. With one form, it is traced a little sooner."""
    token = _may_differentiate.set(False)
    try:
        yield
    finally:
        _may_differentiate.reset(token)


def in_two_forms(
    function: Callable[..., Any],
    example: tuple[Any, ...],
    quick: Callable[..., Result],
    differentiated: Callable[..., Result],
    *args: Any,
) -> Result:
    """`quick(function, *args)`, with the derivative of `differentiated(function, *args)`.

    Both must give the same values, and close over no array. `function` may close over any, and
    both get it as a `Staged` function of arguments like those of the `example`.
    """
    if not _may_differentiate.get():
        return quick(function, *args)
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    staged = functools.partial(Staged, traced.jaxpr, result=jax.tree.structure(shapes))

    @jax.custom_jvp
    def run(constants: Sequence[Any], args: tuple[Any, ...]) -> Result:
        return quick(staged(constants), *args)

    def plain(constants: Sequence[Any], args: tuple[Any, ...]) -> Result:
        return differentiated(staged(constants), *args)

    run.defjvp(functools.partial(sparse_jvp, plain), symbolic_zeros=True)
    return run(list(traced.consts), args)


def exactly_differentiable(function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, whose derivative is that of the numbers that it computes.

    A loss stops gradients to define its own gradient. Once that is taken, the same stops would
    make the update seem independent of its targets, and so of γ and λ.
    """
    if not _is_transformed():
        return function(*args)
    return in_two_forms(function, args, operator.call, lambda f, *xs: f.exact()(*xs), *args)


def sparse_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` for a rule with symbolic zeros, which stay symbolic in the result.

    An array of zeros in their place would give NaN wherever a slope is infinite.
    """
    values, structure = jax.tree.flatten(tuple(primals))
    changes = dict(enumerate(jax.tree.leaves(tuple(tangents))))
    changes = {index: x for index, x in changes.items() if not isinstance(x, SymbolicZero)}
    moving: set[int] = set()

    @jax.custom_jvp
    def watch(results: list[Array]) -> list[Array]:
        return results

    def note(results: Any, slopes: Any) -> tuple[Any, Any]:
        moving.update(i for i, x in enumerate(slopes[0]) if not isinstance(x, SymbolicZero))
        return results[0], slopes[0]

    def of_changing(own: dict[int, Array]) -> Any:
        inputs = jax.tree.unflatten(structure, [own.get(i, x) for i, x in enumerate(values)])
        results, tree = jax.tree.flatten(function(*inputs))
        return jax.tree.unflatten(tree, watch(results))

    watch.defjvp(note, symbolic_zeros=True)
    result, slopes = jax.jvp(of_changing, ({i: values[i] for i in changes},), (changes,))
    flat, tree = jax.tree.flatten(slopes)
    flat = [x if i in moving else SymbolicZero(jax.typeof(x)) for i, x in enumerate(flat)]
    return result, jax.tree.unflatten(tree, flat)


def _is_transformed() -> bool:
    now = core.get_opaque_trace_state()
    with jax.core.eval_context():
        return now != core.get_opaque_trace_state()


def _exact(program: Any) -> Any:
    """A jaxpr, or an equation's parameter that may hold some, without what alters derivatives."""
    if type(program) is tuple:
        return tuple(map(_exact, program))
    if isinstance(program, core.Jaxpr):
        return program.replace(eqns=[_exact_equation(equation) for equation in program.eqns])
    if isinstance(program, core.ClosedJaxpr):
        return program.replace(jaxpr=_exact(program.jaxpr))
    return program


def _exact_equation(equation: Any) -> Any:
    if equation.primitive is core.primitives.stop_gradient_p:
        return equation.replace(primitive=core.primitives.copy_p)
    params = {name: _exact(value) for name, value in equation.params.items()}
    if equation.primitive is core.primitives.custom_vjp_call_p:  # forward mode would refuse it
        call = {"call_jaxpr": params["call_jaxpr"]}
        return equation.replace(primitive=core.primitives.closed_call_p, params=call)
    return equation.replace(params=params)


@jax.custom_jvp
def root(x: Array) -> Array:
    """`sqrt`, with a slope of 0 at 0. A sum of squares that is 0 has no slope to multiply."""
    return jnp.sqrt(x)


root.defjvps(lambda change, result, x: change * jnp.where(x > 0, 0.5 / result, 0))
