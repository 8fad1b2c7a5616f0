"""Flax modules as agents: those of `flax.linen`, and those of `flax.nnx`."""

from typing import Any

import flax.linen as nn

from jaxrl.agents.flax_modules.linen import FlaxAgent, RecurrentAgent
from jaxrl.core import Agent
from jaxrl.errors import UsageError


def from_flax(module: Any, *, reads: str = "features", writes: str = "features") -> Agent:
    """Any Flax module as an agent. It is called on one sample, with no batch axis.

    A module that returns a dict writes those names, and a recurrent cell keeps its state in the
    carry. `Dropout` and `BatchNorm` layers are in training mode in a training pass alone, as is a
    parameter of the call that is named `train`, `training` or `deterministic`.

    Args:
        module: a `linen` module; an `nnx` module, whose weights are where training starts; or a
            function from `rngs` to an `nnx` module, which gives each seed weights of its own.
        reads: the name of the module's input.
        writes: the name of its output.

    Returns:
        An agent whose `params` are the module's.

    Examples:
        >>> import flax.linen as nn
        >>> body = agents.from_flax(nn.Sequential([nn.Dense(64), nn.relu]))
        >>> learner = jaxrl.dqn(jaxrl.make("CartPole-v1"), agent=body)
    """
    if isinstance(module, nn.RNNCellBase):
        return RecurrentAgent(module, reads, writes)
    if isinstance(module, nn.Module):
        return FlaxAgent(module, reads, writes)
    if isinstance(module, type) and issubclass(module, nn.Module):
        raise UsageError(f"from_flax() takes a linen module, not its class: {module.__name__}(…).")
    from jaxrl.agents.flax_modules.nnx import from_nnx  # flax.nnx is slow to import

    return from_nnx(module, reads, writes)
