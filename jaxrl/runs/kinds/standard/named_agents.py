"""The networks that a config can name as its `agent` or `critic`."""

from collections.abc import Callable
from typing import Any

from jaxrl import agents
from jaxrl.core import Agent, Env
from jaxrl.envs import cluster
from jaxrl.errors import UsageError


def _ending_in(cell: Callable[..., Agent]) -> Callable[..., Agent]:
    def build(hidden: tuple[int, ...], *layers: Any, **settings: Any) -> Agent:
        if not hidden:
            raise UsageError("An agent with memory needs at least one width, such as hidden=[64].")
        if settings.keys() & {"width", "size"}:
            raise UsageError("The last of hidden is the memory's width: set that, as hidden=[32].")
        return agents.chain(agents.mlp(hidden[:-1], *layers), cell(hidden[-1], **settings))

    return build


def _simba(
    hidden: tuple[int, ...], *_: Any, env: Env, reads_action: bool = False, **settings: Any
) -> Agent:
    """A block for each of `hidden`, as wide as the widest."""
    sizes = {"width": max(hidden, default=0), "blocks": len(hidden)} | settings
    actions: Any = env.action_space if reads_action else None
    return agents.simba(**sizes, action_space=actions)


# Each is built from the learner's `hidden`, `activation` and `layer_norm`, and `agent.…`.
AGENTS: dict[str, Callable[..., Agent]] = {
    "mlp": agents.mlp,
    "cnn": lambda *shape, **settings: agents.chain(agents.cnn(**settings), agents.mlp(*shape)),
    "gru": _ending_in(agents.gru),
    "lstm": _ending_in(agents.lstm),
    "transformer": _ending_in(agents.transformer),
    "simba": _simba,
    "job_scorer": lambda *shape, **settings: agents.job_scorer(*shape[:2], **settings),
    "node_scorer": lambda *shape, env: cluster.node_scorer(env, *shape[:2]),
    "set_attention": lambda *shape, **settings: agents.set_attention(*shape[:2], **settings),
}
