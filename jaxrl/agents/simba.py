"""The SimBa network (Lee et al. 2025, "Simplicity Bias for Scaling Up Parameters in Deep RL")."""

from jaxrl.agents.combinators import chain, residual
from jaxrl.agents.dense import linear, mlp
from jaxrl.agents.features import append_action
from jaxrl.agents.normalizer import normalizer
from jaxrl.agents.regularizers import layer_norm
from jaxrl.core import Agent
from jaxrl.core.settings import Count, checked
from jaxrl.core.spaces import Box

_EXPANSION = 4


@checked()
def simba(width: Count = 128, blocks: Count = 1, *, action_space: Box | None = None) -> Agent:
    """SimBa: normalised observations and pre-norm residual blocks (Lee et al. 2025).

    The paper's actor has one block of width 128, and its critic two of 512.

    Args:
        width: the width between blocks. A block's hidden layer is four times as wide.
        blocks: the number of residual blocks.
        action_space: for a critic of continuous actions, which join the normalised observations.

    Returns:
        An agent that writes `[width]` `features`.
    """
    joined = [append_action(action_space)] if action_space else []
    project = linear((width,), "features")
    block = residual(layer_norm(), mlp((_EXPANSION * width,), "relu"), project)
    return chain(normalizer(), *joined, project, *[block] * blocks, layer_norm())
