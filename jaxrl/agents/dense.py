"""Dense layers, with a weight gradient that suits the CPU's matrix kernels."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.combinators import chain
from jaxrl.agents.features import flatten, read
from jaxrl.core.agent import Agent, History, Named, Variables
from jaxrl.core.errors import unknown_name
from jaxrl.core.settings import Count, checked
from jaxrl.core.struct import PyTree

Activation = str | Callable[[Array], Array]
Widths = tuple[Count, ...]
Precision = Literal["bfloat16", "float32"]

_ACTIVATIONS = ("relu", "tanh", "silu", "swish", "gelu", "elu", "leaky_relu", "mish", "softplus")


def activation_function(activation: Activation) -> Callable[[Array], Array]:
    if callable(activation):
        return activation
    if activation not in _ACTIVATIONS:
        raise unknown_name("activation", activation, _ACTIVATIONS)
    return getattr(jax.nn, activation)


def initializer(gain: float) -> jax.nn.initializers.Initializer:
    """Weights whose outputs start with about `gain` times their inputs' spread."""
    return jax.nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _batch_product(x: Array, kernel: Array, dtype: Precision) -> Array:
    """`x @ kernel` for `[N, in]` samples. Not for a `vmap` over samples with shared weights."""
    return _batch_product_forward(x, kernel, dtype)[0]


def _batch_product_forward(x: Array, kernel: Array, dtype: Precision) -> tuple[Array, PyTree]:
    factors = x.astype(dtype), kernel.astype(dtype)
    return _product(*factors), factors


def _batch_product_backward(dtype: Precision, saved: PyTree, gradient: Array) -> PyTree:
    (x, kernel), gradient = saved, gradient.astype(dtype)
    keep = jax.lax.optimization_barrier

    # XLA folds the transpose of xᵀ @ gradient into the product, and on a CPU that form misses the
    # fast kernels. Transposing the narrower side for real makes a whole update a quarter faster.
    def transposing(x: Array, gradient: Array) -> Array:
        if x.shape[1] <= gradient.shape[1]:
            return _product(keep(x.T), gradient)
        return keep(_product(keep(gradient.T), x)).T

    for_kernel = jax.lax.platform_dependent(
        x, gradient, cpu=transposing, default=lambda x, gradient: _product(x.T, gradient)
    )
    return _product(gradient, kernel.T), for_kernel


_batch_product.defvjp(_batch_product_forward, _batch_product_backward)


class Dense(Agent):
    shape: tuple[int, ...]
    activation: Callable[[Array], Array] | None = None
    writes: str = "features"
    gain: float = 1.0
    layer_norm: bool = False
    dtype: Precision = "float32"

    def init(self, key: Array, inputs: Named) -> Variables:
        size = flatten(read(inputs)).size, math.prod(self.shape)
        kernel = initializer(self.gain)(key, size, jnp.float32)
        params = {"kernel": kernel, "bias": jnp.zeros(size[1], jnp.float32)}
        if self.layer_norm:
            params |= {"scale": jnp.ones_like(params["bias"]), "shift": params["bias"]}
        return Variables(params=params)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        x, kernel = flatten(read(inputs)), variables.params["kernel"]
        if self.dtype == "float32":
            return carry, self._finish(x @ kernel, variables, ())
        product = _product(x.astype(self.dtype), kernel.astype(self.dtype))
        return carry, self._finish(product, variables, ())

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        samples = jax.vmap(jax.vmap(flatten))(read(history.inputs))
        samples = samples.reshape(history.first.size, -1).astype(jnp.float32)
        product = _batch_product(samples, variables.params["kernel"], self.dtype)
        return history.carry, self._finish(product, variables, history.first.shape)

    def _finish(self, product: Array, variables: Variables, batch: tuple[int, ...]) -> Named:
        output = product + variables.params["bias"]
        if self.layer_norm:
            output = jax.nn.standardize(output) * variables.params["scale"]
            output += variables.params["shift"]
        output = output if self.activation is None else self.activation(output)
        return {self.writes: output.reshape(batch + self.shape)}


@checked()
def linear(shape: tuple[int, ...], writes: str, gain: float = 1.0) -> Agent:
    """One dense layer, without an activation, that writes an array of this shape."""
    return Dense(shape, None, writes, gain)


@checked()
def mlp(
    hidden: Widths = (64, 64),
    activation: Activation = "tanh",
    layer_norm: bool = False,
    *,
    dtype: Precision = "float32",
) -> Agent:
    """Dense layers over all the features as one vector, each followed by the activation.

    With `layer_norm`, each layer's outputs are first standardised together (Ba et al. 2016).
    `dtype` is that of the products' factors. Weights, sums and activations stay in float32.
    """
    function = activation_function(activation)
    return chain(
        *(Dense((width,), function, layer_norm=layer_norm, dtype=dtype) for width in hidden)
    )
