"""Agents, and ways to combine them.

Networks read and write `features`, starting from the observation. A head turns features into
`dist`, `value` or `q`, and `acting` turns `dist` into `action`.
"""

from jaxrl.agents.acting import acting, random_agent
from jaxrl.agents.combinators import chain, ensemble, frozen, residual, select, stateless
from jaxrl.agents.dense import linear, mlp
from jaxrl.agents.features import append_action, encode
from jaxrl.agents.flax_modules import from_flax
from jaxrl.agents.heads import deterministic_head, greedy_head, policy_head, q_head, value_head
from jaxrl.agents.job_scorer import job_scorer
from jaxrl.agents.networks import cnn, gru, lstm
from jaxrl.agents.normalizer import normalizer
from jaxrl.agents.regularizers import batch_norm, dropout, layer_norm
from jaxrl.agents.return_heads import categorical_q_head, implicit_quantile_head, quantile_head
from jaxrl.agents.return_to_go import requesting, return_to_go
from jaxrl.agents.set_attention import set_attention
from jaxrl.agents.simba import simba
from jaxrl.agents.transformer import transformer
from jaxrl.agents.tunable import tunable
from jaxrl.core import Agent, History, Variables
from jaxrl.core.agent import unroll

__all__ = [
    "Agent",
    "History",
    "Variables",
    "acting",
    "append_action",
    "batch_norm",
    "categorical_q_head",
    "chain",
    "cnn",
    "deterministic_head",
    "dropout",
    "encode",
    "ensemble",
    "from_flax",
    "frozen",
    "greedy_head",
    "gru",
    "implicit_quantile_head",
    "job_scorer",
    "layer_norm",
    "linear",
    "lstm",
    "mlp",
    "normalizer",
    "policy_head",
    "q_head",
    "quantile_head",
    "random_agent",
    "requesting",
    "residual",
    "return_to_go",
    "select",
    "set_attention",
    "simba",
    "stateless",
    "transformer",
    "tunable",
    "unroll",
    "value_head",
]
