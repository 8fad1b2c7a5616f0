"""Transforms that give each step its own `advantage` and `returns`."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.settings import Fraction, checked
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.episodes import rewards_to_go, with_advantage
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Transform, transform


@checked()
def gae(lam: Fraction = 0.95) -> Transform:
    """Generalised advantage estimation, GAE (Schulman et al. 2016).

    Args:
        lam: λ, from 0 for the TD error to 1 for the Monte Carlo return.

    Returns:
        A transform that writes the critic's `value`, `advantage`, and their sum as `returns`.
    """

    @transform
    def gae(batch: Batch, nets: Networks, key: Array) -> Batch:
        value = nets["critic"](batch)["value"]
        # One pass after the other: XLA would merge them, and hold both sets of activations.
        value, next_obs = jax.lax.optimization_barrier((value, batch["next_obs"]))
        next_value, trace = nets["critic"].next(batch | {"next_obs": next_obs})["value"], lam
        if "acted" in batch:
            # With no value and λ = 1 there, a gap hands on what follows it unchanged.
            before_gap = ~jnp.roll(batch["acted"], -1, 0).at[-1].set(True) & ~batch.done
            value = jnp.where(batch["acted"], value, 0)
            next_value, trace = jnp.where(before_gap, 0, next_value), jnp.where(before_gap, 1, lam)
        endings = batch["terminated"], batch["truncated"]
        advantage = maths.gae(
            batch["reward"], value, next_value, *endings, discount=batch.discount, lam=trace
        )
        return batch | {"value": value, "advantage": advantage, "returns": value + advantage}

    return gae


def returns() -> Transform:
    """Monte Carlo returns: the discounted rewards to go.

    No critic is used, so rewards past a truncation or the batch's last step count as 0.

    Returns:
        A transform that writes them as `returns` and as `advantage`.
    """

    @transform
    def returns(batch: Batch, nets: Networks, key: Array) -> Batch:
        to_go = rewards_to_go(batch)
        return batch | {"returns": to_go, "advantage": to_go}

    return returns


def greedy_baseline() -> Transform:
    """A - R_greedy: subtract the greedy policy's return (Li et al. 2024, ReMax).

    That episode has the same start, and is played once per group besides the run's `steps`. Of the
    transforms of rewards, only `scale_rewards` reaches it.

    Returns:
        A transform that rewrites `advantage`, and needs whole episodes.
    """

    @transform
    def greedy_baseline(batch: Batch, nets: Networks, key: Array) -> Batch:
        return with_advantage(batch, batch["advantage"] - batch["greedy_return"])

    return greedy_baseline.needing(greedy_return=True)


def normalize_advantages() -> Transform:
    """Standardise the advantages over the samples of the whole batch that count.

    Returns:
        A transform that rewrites `advantage`.
    """

    @transform
    def normalize_advantages(batch: Batch, nets: Networks, key: Array) -> Batch:
        return batch | {"advantage": maths.standardize(batch["advantage"], batch.counted)}

    return normalize_advantages
