"""Keep a long run of small kernels on one CPU thread.

XLA hands ready kernels to other threads, and for a small network the handovers take as long as the
kernels. No option turns that off. But a program gets at most four helpers, and a loop that is under
way beside other work counts as one. So four such loops, each of one pass, leave none to hand out.
A large kernel still splits itself over the threads. If XLA changes, only speed is affected.
"""

import functools
import operator
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.derivatives import in_two_forms
from jaxrl.core.devices import tuning

State = TypeVar("State")

_MOST_HELPERS = 4
# XLA counts a loop only if its body has more than 8 kernels, on arrays of more than 512 bytes.
_PRODUCTS, _SIZE = 10, 12


@tuning.per_platform
def on_one_thread(function: Callable[[State], State], state: State) -> State:
    """`function(state)`, with its kernels run one after another if the form asks for that."""
    if not tuning.form().one_thread:
        return function(state)
    quickly: Callable[..., State] = _without_helpers
    plainly: Callable[..., State] = operator.call
    return in_two_forms(function, (state,), quickly, plainly, state)


def _without_helpers(function: Callable[[State], State], state: State) -> State:
    for _ in range(_MOST_HELPERS):
        function = functools.partial(_beside_other_work, function)
    return function(state)


def _beside_other_work(function: Callable[[State], State], state: State) -> State:
    def has_not_run(sofar: tuple[State, list[Array]]) -> Array:
        return jnp.equal(sum(product[0, 0] for product in sofar[1]), 0)

    def run(sofar: tuple[State, list[Array]]) -> tuple[State, list[Array]]:
        # Products are not fused, and need no compiling. Carried, they share no buffer with others.
        products = [sofar[1][-1] + 1 / _SIZE]
        while len(products) < _PRODUCTS:
            products.append(products[-1] @ products[-1])
        return function(sofar[0]), products

    blank = [jnp.zeros((_SIZE, _SIZE), jnp.float32)] * _PRODUCTS
    return jax.lax.while_loop(has_not_run, run, (state, blank))[0]
