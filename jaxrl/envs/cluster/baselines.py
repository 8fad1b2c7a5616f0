"""The heuristics that suit an env."""

from jaxrl.core import Agent, Env
from jaxrl.envs.cluster.deeprm import heuristics as for_deeprm
from jaxrl.envs.cluster.deeprm.env import DeepRM
from jaxrl.envs.cluster.machines import heuristics as for_machines
from jaxrl.envs.cluster.machines.env import Cluster
from jaxrl.envs.cluster.placement import heuristics as for_placement
from jaxrl.envs.cluster.placement.env import Placement
from jaxrl.envs.cluster.traces import multifactor, priorities
from jaxrl.envs.cluster.traces.env import TraceReplay


def heuristics(env: Env) -> dict[str, Agent]:
    """List an env's baseline schedulers.

    Args:
        env: any env. One that is no cluster has none.

    Returns:
        Agents by name, such as `sjf`.
    """
    if isinstance(env, DeepRM):
        return for_deeprm.heuristics(env)
    if isinstance(env, Cluster):
        return for_machines.heuristics(env)
    if isinstance(env, Placement):
        return for_placement.heuristics(env)
    if not isinstance(env, TraceReplay):
        return {}
    own = multifactor.configured(env)
    return ({"multifactor": own.agent(env)} if own else {}) | priorities.heuristics()
