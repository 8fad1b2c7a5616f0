"""Cluster scheduling: jobs on machines, DeepRM, GPU pod placement, and replay of job traces."""

from jaxrl.envs.cluster.baselines import heuristics
from jaxrl.envs.cluster.deeprm.env import DeepRM
from jaxrl.envs.cluster.deeprm.heuristics import tetris
from jaxrl.envs.cluster.machines.models import Cells, Metric, SingleSlot
from jaxrl.envs.cluster.placement.node_scorer import node_scorer
from jaxrl.envs.cluster.schedule import Schedule
from jaxrl.envs.cluster.traces.building import trace_replay
from jaxrl.envs.cluster.traces.env import TraceReplay
from jaxrl.envs.cluster.traces.priorities import Queue, by_priority
from jaxrl.envs.cluster.traces.reading import read_trace
from jaxrl.envs.cluster.traces.replaying import replay
from jaxrl.envs.cluster.traces.synthetic import synthetic_trace
from jaxrl.envs.cluster.traces.trace import Trace

__all__ = [
    "Cells",
    "DeepRM",
    "Metric",
    "Queue",
    "Schedule",
    "SingleSlot",
    "Trace",
    "TraceReplay",
    "by_priority",
    "heuristics",
    "node_scorer",
    "read_trace",
    "replay",
    "synthetic_trace",
    "tetris",
    "trace_replay",
]
