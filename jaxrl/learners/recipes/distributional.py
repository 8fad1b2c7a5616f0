"""C51, QR-DQN and IQN: DQN with a distribution of returns. They use only public parts."""

from typing import Any

from jaxrl import agents, objectives as obj
from jaxrl.agents.dense import Activation, Widths
from jaxrl.core import Agent, Env
from jaxrl.core.settings import Count, Positive, Scalar, Several
from jaxrl.learners.recipes.dqn import dqn
from jaxrl.learners.recipes.variants import variant_of
from jaxrl.learners.rules.off_policy import OffPolicy

_PARTS = ("head", "loss")


@variant_of(dqn)
def _distributional_dqn(
    env: Env,
    *,
    head: Agent,
    loss: obj.Term,
    hidden: Widths,
    activation: Activation,
    agent: Agent | None,
    reward_scale: Positive,
    n_steps: Count,
    double: bool,
    objective: obj.Objective | None,
    **settings: Any,
) -> OffPolicy:
    returns = obj.distributional_bootstrap(double=double), obj.distributional_returns(n_steps)
    usual = obj.chain(obj.scale_rewards(reward_scale), *returns, obj.td_priority("actor"), loss)
    body = agent or env.default_agent(hidden, activation) or agents.mlp(hidden, activation)
    return dqn(env, agent=agents.chain(body, head), objective=objective or usual, **settings)


@variant_of(_distributional_dqn, without=_PARTS)
def c51(
    env: Env,
    *,
    dueling: bool,
    atoms: Several = 51,
    v_min: Scalar = -100.0,
    v_max: Scalar = 100.0,
    **settings: Any,
) -> OffPolicy:
    """Categorical DQN (Bellemare et al. 2017, C51).

    Args:
        atoms: how many evenly spaced returns get a probability.
        v_min, v_max: their range, which should hold the discounted, scaled returns. The metric
            `beyond_atoms` shows if it does not. The other settings are those of `dqn`.
    """
    head = agents.categorical_q_head(env.action_space, v_min, v_max, atoms, dueling=dueling)
    return _distributional_dqn(env, head=head, loss=obj.categorical_loss("actor"), **settings)


@variant_of(_distributional_dqn, without=_PARTS)
def qrdqn(
    env: Env, *, dueling: bool, quantiles: Count = 32, huber: Positive = 1.0, **settings: Any
) -> OffPolicy:
    """DQN by quantile regression (Dabney et al. 2018, QR-DQN).

    Args:
        quantiles: for each action.
        huber: the error beyond which the loss is linear. The other settings are those of `dqn`.
    """
    head = agents.quantile_head(env.action_space, quantiles, dueling=dueling)
    return _distributional_dqn(env, head=head, loss=obj.quantile_loss("actor", huber), **settings)


@variant_of(_distributional_dqn, without=_PARTS, hidden=(64,))
def iqn(
    env: Env,
    *,
    dueling: bool,
    quantiles: Count = 8,
    head_hidden: Widths = (64,),
    huber: Positive = 1.0,
    **settings: Any,
) -> OffPolicy:
    """DQN with an implicit quantile network (Dabney et al. 2018, IQN).

    Args:
        quantiles: how many each pass takes.
        head_hidden: the layers after a quantile's embedding has joined the features.
        huber: the error beyond which the loss is linear. The other settings are those of `dqn`.
    """
    head = agents.implicit_quantile_head(env.action_space, quantiles, head_hidden, dueling=dueling)
    return _distributional_dqn(env, head=head, loss=obj.quantile_loss("actor", huber), **settings)
