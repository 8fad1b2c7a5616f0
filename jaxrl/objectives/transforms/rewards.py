"""Transforms that reshape the rewards that the losses see. Logged returns stay in the env's units.

They belong before whatever turns rewards into `advantage` or `returns`.
"""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees
from jaxrl.core.masked import Moments, masked_moments, merge_moments
from jaxrl.core.settings import Fraction, NonNegative, Positive, Scalar, checked
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.episodes import column_mean, final_figure, groups_of, require_episodes
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Figures, Transform, Transformed, transform


@checked()
def scale_rewards(factor: Positive) -> Transform:
    """Scale the rewards. Logged returns stay in the env's units.

    Args:
        factor: what every reward is multiplied by.

    Returns:
        A transform that rewrites `reward`.
    """

    @transform
    def scale_rewards(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch | {
            name: factor * batch[name] for name in ("reward", "greedy_return") if name in batch
        }

    return scale_rewards


class ReturnScale(NamedTuple):
    running: Array  # [B] each env's discounted sum of its episode's rewards so far
    seen: Moments


@checked()
def normalize_rewards(clip: Positive = 10.0) -> Transform:
    """Divide rewards by the running standard deviation of their discounted sum.

    This is the scaling of Gymnasium's `NormalizeReward` (Engstrom et al. 2020). With replay, the
    deviation follows the steps as they are collected. Logs it as `reward_std`.

    Args:
        clip: the largest size that a scaled reward may have.

    Returns:
        A transform that rewrites `reward`.
    """

    def init(nets: Networks, batch: Batch) -> ReturnScale:
        return ReturnScale(jnp.zeros(batch.width, jnp.float32), Moments(*jnp.float32([0, 0, 1])))

    def spread(state: ReturnScale) -> Array:
        return jnp.sqrt(state.seen.variance + 1e-8)

    def observe(
        state: ReturnScale, batch: Batch, updates: Array | int
    ) -> tuple[ReturnScale, Figures]:
        carried = jnp.where(batch["first"], 0, batch.discount)
        reward = batch["reward"].at[0].add(carried[0] * state.running)
        # Summing towards the present is summing returns with time reversed.
        sums = maths.discounted_returns(reward[::-1], batch["first"][::-1], carried[::-1])[::-1]
        seen = merge_moments(state.seen, masked_moments(sums, batch["live"]))
        state = trees.cast_like(ReturnScale(sums[-1], seen), state)
        return state, {"reward_std": spread(state)}

    def apply(
        state: ReturnScale, batch: Batch, nets: Networks, key: Array
    ) -> tuple[ReturnScale, Transformed]:
        figures: Figures = {}
        if "replayed" not in batch:
            state, figures = observe(state, batch, 1)
        reward = jnp.clip(batch["reward"] / spread(state), -clip, clip)
        return state, (batch | {"reward": reward}, figures)

    return Transform("normalize_rewards", apply, init, observe=observe)


def _with_bonus(batch: Batch, bonus: Array) -> Batch:
    return batch | {"reward": batch["reward"] + jnp.where(_last_action(batch), bonus, 0)}


def _actions(batch: Batch) -> Array:
    require_episodes(batch)
    return batch.get("acted", batch["live"])


def _last_action(batch: Batch) -> Array:
    actions = _actions(batch)
    return actions & (jnp.cumsum(actions, 0) == actions.sum(0))


@checked()
def shape_rewards(
    figure: str,
    operation: Literal["add", "subtract", "multiply", "divide"] = "add",
    weight: Scalar = 1.0,
) -> Transform:
    """Reward shaping: combine each episode's reward with a metric at its end.

    An episode stays as it is if the metric is NaN, or would divide it by 0.

    Args:
        figure: one of the env's episode metrics, `episode_length` or `episode_return`.
        operation: how they are combined. A sum goes to the last action.
        weight: a factor on the metric.

    Returns:
        A transform that rewrites `reward`, and needs whole episodes.
    """

    @transform
    def shape_rewards(batch: Batch, nets: Networks, key: Array) -> Batch:
        x = weight * final_figure(batch, figure)
        if operation in ("add", "subtract"):
            return _with_bonus(batch, jnp.where(jnp.isnan(x), 0, x if operation == "add" else -x))
        if operation == "divide":
            return batch | {"reward": batch["reward"] / jnp.where(jnp.isnan(x) | (x == 0), 1, x)}
        return batch | {"reward": batch["reward"] * jnp.where(jnp.isnan(x), 1, x)}

    return shape_rewards


@checked()
def length_penalty(
    weight: NonNegative = 1.0, limit: Positive | None = None, zone: Positive | None = None
) -> Transform:
    """Charge an episode for nearing a length limit (Yu et al. 2025, DAPO).

    Args:
        weight: the charge at the limit.
        limit: the limit, in actions; by default `rollout_length`.
        zone: the actions before it over which the charge grows from 0; by default a fifth.

    Returns:
        A transform that rewrites `reward`, and needs whole episodes.
    """

    @transform
    def length_penalty(batch: Batch, nets: Networks, key: Array) -> Batch:
        most = batch.horizon if limit is None else limit
        soft = most / 5 if zone is None else zone
        length = _actions(batch).sum(0, dtype=jnp.float32)
        return _with_bonus(batch, -weight * jnp.clip((length - most + soft) / soft, 0, 1))

    return length_penalty


@checked()
def rank_penalty(weight: Fraction) -> Transform:
    """Favour unlikely episodes (He et al. 2025, "Rewarding the Unlikely").

    Multiplies the rewards by `1 - weight × k / G`, where k ranks the G episodes of a group by their
    mean `log_prob`, from 0 for the least likely.

    Args:
        weight: the strength of the penalty, from 0 to 1.

    Returns:
        A transform that rewrites `reward`, and needs groups of episodes.
    """

    @transform
    def rank_penalty(batch: Batch, nets: Networks, key: Array) -> Batch:
        groups = groups_of(batch)
        rank = groups.rank(column_mean(batch["log_prob"], batch["mask"])).astype(jnp.float32)
        factor = 1 - weight * rank / jnp.maximum(groups.size, 1)
        return batch | {"reward": batch["reward"] * factor}

    return rank_penalty


def last_reward() -> Transform:
    """Keep only the reward of each episode's last action, as its outcome.

    Returns:
        A transform that rewrites `reward`, and needs whole episodes.
    """

    @transform
    def last_reward(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch | {"reward": jnp.where(_last_action(batch), batch["reward"], 0)}

    return last_reward
