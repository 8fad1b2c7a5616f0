"""CrossQ, DroQ and TQC: soft actor-critic with other critics. They use only public parts."""

from typing import Any, Literal

from jaxrl import agents, objectives as obj
from jaxrl.agents.dense import Activation, Widths
from jaxrl.agents.regularizers import DropRate
from jaxrl.core import Agent, Env
from jaxrl.core.settings import Count, Fraction, Positive, Scalar, Whole
from jaxrl.core.spaces import Box
from jaxrl.errors import UsageError
from jaxrl.learners.recipes.sac import sac
from jaxrl.learners.recipes.variants import variant_of
from jaxrl.learners.rules.off_policy import OffPolicy

_PARTS = ("actor_layers", "critic_layers", "values", "over_critics")


@variant_of(sac)
def _soft_actor_critic(
    env: Env,
    *,
    actor_layers: Agent,
    critic_layers: Agent,
    values: obj.Objective,
    over_critics: Literal["min", "mean"],
    agent: Agent | None,
    critic: Agent | None,
    shared_torso: bool,
    reward_scale: Positive,
    learn_temperature: bool,
    target_entropy: Scalar | None,
    objective: obj.Objective | None,
    **settings: Any,
) -> OffPolicy:
    """`critic_layers` follow the features and the action, and `values` train them."""
    if not isinstance(env.action_space, Box):
        raise UsageError(
            f"crossq, droq and tqc need a Box action space, not {env.action_space}. Use sac."
        )
    body = agent if agent and not shared_torso else agents.chain()
    usual_critic = agents.chain(body, agents.append_action(env.action_space), critic_layers)
    tuning = [obj.temperature_loss(target_entropy)] if learn_temperature else []
    usual = obj.chain(obj.scale_rewards(reward_scale), values, obj.soft_actor_loss(over_critics))
    return sac(
        env,
        agent=agent or actor_layers,
        critic=critic or usual_critic,
        shared_torso=shared_torso,
        objective=objective or obj.chain(usual, *tuning),
        **settings,
    )


@variant_of(
    _soft_actor_critic,
    without=(*_PARTS, "tau", "n_steps", "priority_exponent", "priority_correction"),
    actor_period=3,
    adam_beta1=0.5,
)
def crossq(
    env: Env,
    *,
    hidden: Widths,
    activation: Activation,
    momentum: Fraction = 0.99,
    renormalize_after: Whole | None = 100_000,
    **settings: Any,
) -> OffPolicy:
    """SAC with batch renormalisation and no target networks (Bhatt et al. 2024, CrossQ).

    An `agent` of your own is the whole actor, and a `critic` the whole critic, which must read
    `action`. Both must bring their own normalisation, and neither may be recurrent.

    Args:
        momentum: that of the batch normalisation before and after each layer.
        renormalize_after: the updates after which batch renormalisation begins.

    Returns:
        The learner.
    """
    norm = agents.batch_norm(momentum, renormalize_after=renormalize_after)
    layers = agents.chain(norm, *(agents.chain(agents.mlp((n,), activation), norm) for n in hidden))
    parts = {"actor_layers": layers, "critic_layers": layers, "over_critics": "min"}
    return _soft_actor_critic(
        env, values=obj.chain(obj.cross_q_loss()), tau=None, **parts, **settings
    )


@variant_of(_soft_actor_critic, without=_PARTS, steps=5_000, updates_per_step=20.0, actor_period=20)
def droq(
    env: Env,
    *,
    hidden: Widths,
    activation: Activation,
    n_steps: Count,
    dropout: DropRate = 0.01,
    **settings: Any,
) -> OffPolicy:
    """SAC with many critic updates a step, kept stable by dropout (Hiraoka et al. 2022, DroQ).

    A `critic` of your own must read `action`, and bring its own dropout and normalisation.

    Args:
        dropout: the rate in each layer of the critics, before its layer normalisation.

    Returns:
        The learner.
    """
    after = agents.dropout(dropout, always=True), agents.layer_norm(activation)
    returns = obj.soft_bootstrap(), obj.n_step_returns(n_steps), obj.td_priority()
    return _soft_actor_critic(
        env,
        actor_layers=agents.mlp(hidden, activation),
        critic_layers=agents.chain(
            *(agents.chain(agents.linear((n,), "features"), *after) for n in hidden)
        ),
        values=obj.chain(*returns, obj.q_loss()),
        over_critics="mean",
        **settings,
    )


@variant_of(_soft_actor_critic, without=_PARTS)
def tqc(
    env: Env,
    *,
    hidden: Widths,
    activation: Activation,
    n_steps: Count,
    quantiles: Count = 25,
    drop: Whole = 2,
    **settings: Any,
) -> OffPolicy:
    """SAC with truncated quantile critics (Kuznetsov et al. 2020, TQC).

    A `critic` of your own must read `action`, and end in `agents.quantile_head`.

    Args:
        quantiles: the number of quantiles in each critic.
        drop: the highest quantiles that the target leaves out, for each critic.

    Returns:
        The learner.
    """
    layers = agents.mlp(hidden, activation)
    returns = obj.truncated_bootstrap(drop), obj.distributional_returns(n_steps), obj.td_priority()
    return _soft_actor_critic(
        env,
        actor_layers=layers,
        critic_layers=agents.chain(layers, agents.quantile_head(env.action_space, quantiles)),
        values=obj.chain(*returns, obj.quantile_loss()),
        over_critics="mean",
        **settings,
    )
