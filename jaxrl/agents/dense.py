"""Dense layers, and multi-layer perceptrons."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.combinators import chain
from jaxrl.agents.features import flatten, read
from jaxrl.agents.products import Precision, affine, batch_affine
from jaxrl.core import Agent, History, Named, PyTree, Variables
from jaxrl.core.settings import Count, checked
from jaxrl.errors import unknown_name

Activation = str | Callable[[Array], Array]
Widths = tuple[Count, ...]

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
        output = affine(flatten(read(inputs)), *self._weights(variables))
        return carry, self._finish(output, variables, ())

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        samples = jax.vmap(jax.vmap(flatten))(read(history.inputs))
        samples = samples.reshape(history.first.size, -1).astype(jnp.float32)
        output = batch_affine(samples, *self._weights(variables))
        return history.carry, self._finish(output, variables, history.first.shape)

    def _weights(self, variables: Variables) -> tuple[Array, Array, Precision]:
        return variables.params["kernel"], variables.params["bias"], self.dtype

    def _finish(self, output: Array, variables: Variables, batch: tuple[int, ...]) -> Named:
        if self.layer_norm:
            output = jax.nn.standardize(output) * variables.params["scale"]
            output += variables.params["shift"]
        output = output if self.activation is None else self.activation(output)
        return {self.writes: output.reshape(batch + self.shape)}


@checked()
def linear(shape: tuple[int, ...], writes: str, gain: float = 1.0) -> Agent:
    """One dense layer without an activation.

    Args:
        shape: the shape of its output.
        writes: the name of that output.
        gain: the scale of the initial weights.

    Returns:
        An agent that reads `features`.
    """
    return Dense(shape, None, writes, gain)


@checked()
def mlp(
    hidden: Widths = (64, 64),
    activation: Activation = "tanh",
    layer_norm: bool = False,
    *,
    dtype: Precision = "float32",
) -> Agent:
    """A multilayer perceptron over all the features, flattened into one vector.

    Args:
        hidden: the width of each layer.
        activation: the function after each layer, or its name in `jax.nn`.
        layer_norm: apply layer normalisation before each activation (Ba et al. 2016).
        dtype: the dtype of matrix-multiply inputs (mixed precision). Weights, sums and activations
            stay in float32.

    Returns:
        An agent that writes `[hidden[-1]]` `features`.
    """
    function = activation_function(activation)
    return chain(
        *(Dense((width,), function, layer_norm=layer_norm, dtype=dtype) for width in hidden)
    )
