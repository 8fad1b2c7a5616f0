from . import (
    agents as agents,
    continual as continual,
    data as data,
    distributions as distributions,
    envs as envs,
    language as language,
    learners as learners,
    objectives as objectives,
    runs as runs,
    spaces as spaces,
    teaching as teaching,
)
from .core.agent import Agent as Agent
from .core.env import AgentGroup as AgentGroup, Env as Env, Step as Step, Wrapper as Wrapper
from .core.multi_agent import MultiAgentEnv as MultiAgentEnv
from .core.policy import Policy as Policy
from .core.stepping.check import check_env as check_env
from .core.stepping.evaluation import (
    Evaluation as Evaluation,
    evaluate as evaluate,
    record as record,
)
from .core.trajectory import Trajectory as Trajectory
from .envs import (
    from_brax as from_brax,
    from_gymnasium as from_gymnasium,
    from_gymnax as from_gymnax,
    make as make,
    to_gymnasium as to_gymnasium,
    to_gymnax as to_gymnax,
)
from .errors import SimulatorError as SimulatorError, UsageError as UsageError
from .learners import (
    a2c as a2c,
    bc as bc,
    c51 as c51,
    crossq as crossq,
    ddpg as ddpg,
    dqn as dqn,
    droq as droq,
    dt as dt,
    es as es,
    grpo as grpo,
    ippo as ippo,
    iql as iql,
    iqn as iqn,
    mappo as mappo,
    ppo as ppo,
    pqn as pqn,
    qrdqn as qrdqn,
    reinforce as reinforce,
    sac as sac,
    td3 as td3,
    tqc as tqc,
)
from .runs import load as load, run as run, sweep as sweep

__version__: str
