from jaxrl.envs.cluster.deeprm.env import DeepRM
from jaxrl.envs.cluster.deeprm.heuristics import heuristics, tetris
from jaxrl.envs.cluster.traces.env import TraceReplay, trace_replay
from jaxrl.envs.cluster.traces.priorities import by_priority
from jaxrl.envs.cluster.traces import priorities
from jaxrl.envs.cluster.traces.replaying import replay
from jaxrl.envs.cluster.traces.trace import Trace
from jaxrl.envs.cluster.traces.reading import read_trace
from jaxrl.envs.cluster.traces.synthetic import synthetic_trace

_h = heuristics


def heuristics(env):
    return priorities.heuristics(env) if isinstance(env, TraceReplay) else _h(env)
