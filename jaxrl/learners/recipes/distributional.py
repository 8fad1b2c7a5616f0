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
    """`head` gives a distribution of returns, and `loss` trains it."""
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
    """Categorical DQN, C51 (Bellemare et al. 2017): a probability for each of fixed returns.

    Args:
        atoms: the number of evenly spaced returns in the support.
        v_min: the least of them. The range should hold the discounted, scaled returns, and the
            metric `beyond_atoms` shows if it does not.
        v_max: the greatest of them.

    Returns:
        The learner.
    """
    head = agents.categorical_q_head(env.action_space, v_min, v_max, atoms, dueling=dueling)
    return _distributional_dqn(env, head=head, loss=obj.categorical_loss("actor"), **settings)


@variant_of(_distributional_dqn, without=_PARTS)
def qrdqn(
    env: Env, *, dueling: bool, quantiles: Count = 32, huber: Positive = 1.0, **settings: Any
) -> OffPolicy:
    """DQN by quantile regression (Dabney et al. 2018, QR-DQN).

    Args:
        quantiles: the number of evenly spaced quantiles for each action.
        huber: κ, the error beyond which the quantile Huber loss is linear.

    Returns:
        The learner.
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
        quantiles: the number of quantiles in each pass. The loss samples them at random, and acting
            and targets take evenly spaced ones.
        head_hidden: the layers after a quantile's embedding has joined the features.
        huber: κ, the error beyond which the quantile Huber loss is linear.

    Returns:
        The learner.
    """
    head = agents.implicit_quantile_head(env.action_space, quantiles, head_hidden, dueling=dueling)
    return _distributional_dqn(env, head=head, loss=obj.quantile_loss("actor", huber), **settings)
