"""The convolutional and recurrent networks."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.dense import Activation, Widths, activation_function
from jaxrl.agents.features import flatten
from jaxrl.agents.flax_modules import from_flax
from jaxrl.core import Agent, PyTree
from jaxrl.core.settings import Count, checked
from jaxrl.errors import UsageError, logger


class CNN(nn.Module):
    channels: tuple[int, ...]
    kernel: int
    stride: int
    activation: Callable[[Array], Array]
    channels_first: bool | None = None

    @nn.compact
    def __call__(self, features: PyTree) -> Array:
        leaves, ranks = jax.tree.leaves(features), (2, 3, 4) if self.channels_first else (2, 3)
        if not any(leaf.ndim in ranks for leaf in leaves):
            raise UsageError(
                "cnn() needs an image, [height, width] or [height, width, channels], but its input "
                f"has shapes {[leaf.shape for leaf in leaves]}. Use mlp() for vectors, and "
                "channels_first=True for stacked frames."
            )
        return flatten([self.convolve(x) if x.ndim in ranks else x for x in leaves])

    def convolve(self, image: Array) -> Array:
        x = jnp.atleast_3d(image)
        if self.channels_first and image.ndim > 2:
            x = jnp.moveaxis(x, 0, 2).reshape(*x.shape[1:3], -1)
        elif self.channels_first is None and image.ndim == 3 and len(x) < min(x.shape[1:]):
            _warn_of_channels(x.shape)
        for width in self.channels:
            x = self.activation(nn.Conv(width, (self.kernel,) * 2, self.stride)(x))
        return x


@functools.cache
def _warn_of_channels(shape: tuple[int, ...]) -> None:
    logger.warning(
        "cnn reads an image of shape %s as having %d channels, on its last axis. For stacked "
        "frames give channels_first=True, or agent.channels_first=true; False keeps this reading.",
        *(shape, shape[-1]),
    )


@checked()
def cnn(
    channels: Widths = (16,),
    kernel: Count = 3,
    stride: Count = 1,
    activation: Activation = "relu",
    *,
    channels_first: bool | None = None,
) -> Agent:
    """Convolutions over each `[H, W]` or `[H, W, C]` entry, flattened and joined to the rest.

    Args:
        channels: the output channels of each layer.
        kernel: the side of every layer's kernel, in pixels.
        stride: every layer's stride, in pixels.
        activation: a function, or its name in `jax.nn`.
        channels_first: images are `[C, H, W]`, or stacked frames `[frames, H, W, C]`. By default
            they are not, and there is a warning if an image's first axis is its shortest.

    Returns:
        An agent that writes one vector of `features`.
    """
    return from_flax(CNN(channels, kernel, stride, activation_function(activation), channels_first))


@checked()
def gru(size: Count = 64) -> Agent:
    """A gated recurrent unit (Cho et al. 2014).

    Args:
        size: the width of the recurrent state, which is cleared when an episode starts.

    Returns:
        An agent that writes `[size]` `features`.
    """
    return from_flax(nn.GRUCell(size))


@checked()
def lstm(size: Count = 64) -> Agent:
    """A long short-term memory cell (Hochreiter and Schmidhuber 1997).

    Args:
        size: the width of the recurrent state, which is cleared when an episode starts.

    Returns:
        An agent that writes `[size]` `features`.
    """
    return from_flax(nn.OptimizedLSTMCell(size))
