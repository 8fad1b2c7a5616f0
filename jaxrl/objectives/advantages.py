"""Transforms that turn rewards into `advantage` and `returns`."""

import jax.numpy as jnp
from jax import Array

from jaxrl.core.settings import Fraction, Positive, Whole, checked
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Transform, transform


@checked()
def scale_rewards(factor: Positive) -> Transform:
    """Multiply the rewards that the losses see. Logged returns stay in the env's units."""

    def scale_rewards(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch | {"reward": factor * batch["reward"]}

    return transform(scale_rewards)


@checked()
def gae(lam: Fraction = 0.95) -> Transform:
    """Write the critic's `value`, the generalised `advantage`, and their sum as `returns`."""

    def gae(batch: Batch, nets: Networks, key: Array) -> Batch:
        value = nets["critic"](batch)["value"]
        next_value = nets["critic"].next(batch)["value"]
        endings = batch["terminated"], batch["truncated"]
        advantage = maths.gae(
            batch["reward"], value, next_value, *endings, discount=batch.discount, lam=lam
        )
        return batch | {"value": value, "advantage": advantage, "returns": value + advantage}

    return transform(gae)


def _rewards_to_go(batch: Batch) -> Array:
    done = batch["terminated"] | batch["truncated"]
    return maths.discounted_returns(batch["reward"], done, batch.discount)


def returns() -> Transform:
    """Write the discounted rewards to go as `returns` and as `advantage`.

    No critic is used, so rewards past a truncation or the batch's last row count as 0.
    """

    def returns(batch: Batch, nets: Networks, key: Array) -> Batch:
        to_go = _rewards_to_go(batch)
        return batch | {"returns": to_go, "advantage": to_go}

    return transform(returns)


@checked()
def group_relative(*, scale: bool = True, ddof: Whole = 1, epsilon: Positive = 1e-6) -> Transform:
    """Give every step, as `advantage`, its episode's discounted return relative to its group's.

    The arguments are those of `maths.group_relative`; by default the variance divides by `n - 1`.
    """

    def group_relative(batch: Batch, nets: Networks, key: Array) -> Batch:
        score, group = _rewards_to_go(batch)[0], batch["group"][0]
        relative = maths.group_relative(score, group, scale=scale, ddof=ddof, epsilon=epsilon)
        return batch | {"advantage": jnp.where(batch["mask"], relative, 0)}

    return transform(group_relative)


def normalize_advantages() -> Transform:
    """Standardise `advantage` over the unmasked samples of the whole batch."""

    def normalize_advantages(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch | {"advantage": maths.standardize(batch["advantage"], batch["mask"])}

    return transform(normalize_advantages)
