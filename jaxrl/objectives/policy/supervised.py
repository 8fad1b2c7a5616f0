"""Learning from examples: imitation, preferences, and expert episodes mixed into a batch."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Trajectory, trees
from jaxrl.core.metrics import Mean
from jaxrl.core.settings import (
    Fraction,
    FractionThreshold,
    NonNegative,
    Positive,
    Range,
    Scalar,
    checked,
)
from jaxrl.errors import UsageError
from jaxrl.objectives.aggregation import sequence_mean
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.episodes import require_episodes
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Figures, Term, Transform, Transformed, term
from jaxrl.objectives.policy.losses import log_prob

Share = Annotated[float, Range(0, 1, open_low=True)]
Emphasis = Literal["likely", "uncertain"]


@checked()
def imitation_loss(
    weight: NonNegative = 1.0,
    emphasis: Emphasis | None = None,
    cutoff: FractionThreshold | None = None,
) -> Term:
    """The negative log-likelihood `-log p` of each recorded action (behaviour cloning).

    Args:
        weight: its coefficient.
        emphasis: weigh each sample by p if `likely`, or by `p (1 - p)` if `uncertain` (Zhang et al.
            2025, CHORD). The weights take no gradient, and need discrete actions.
        cutoff: stop raising an action's probability here.

    Returns:
        A term that trains `actor`.
    """

    @term("actor", weight=weight)
    def imitation_loss(batch: Batch, nets: Networks, key: Array) -> Array:
        score = log_prob(nets["actor"], batch)
        p = jnp.exp(jax.lax.stop_gradient(score))
        if cutoff is not None:
            score = jnp.minimum(score, jnp.log(cutoff))
        if emphasis is None:
            return -score
        if jnp.issubdtype(batch["draw"].dtype, jnp.floating):
            raise UsageError(f"emphasis={emphasis} needs discrete actions: set it to None.")
        return -score * (p if emphasis == "likely" else p * (1 - p))

    return imitation_loss


@checked()
def preference_loss(beta: Positive = 0.1, label_smoothing: Fraction = 0.0) -> Term:
    """Direct preference optimisation, DPO (Rafailov et al. 2023).

    Sequences alternate between chosen and rejected. A sequence's reward is β Σ (log π - log π_ref),
    and a pair's loss is `-log sigmoid(chosen - rejected)`.

    Args:
        beta: β.
        label_smoothing: the probability that a pair's order is wrong.

    Returns:
        A term that trains `actor`, and needs `reference_policy()`. It logs `chosen_reward`,
        `rejected_reward` and `pair_accuracy`.
    """

    @term("actor", aggregation=sequence_mean, reads_columns=2)
    def preference_loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        gap = log_prob(nets["actor"], batch) - batch["reference_log_prob"]
        chosen, rejected = beta * jnp.where(batch["mask"], gap, 0).sum(0).reshape(-1, 2).T
        margin = chosen - rejected
        losses = jax.nn.softplus(-margin) + label_smoothing * margin
        figures = {
            "chosen_reward": chosen,
            "rejected_reward": rejected,
            "pair_accuracy": margin > 0,
        }
        means = {name: Mean.of(x, batch.keep[::2]) for name, x in figures.items()}
        return jnp.broadcast_to(jnp.repeat(losses, 2), gap.shape), means

    return preference_loss


@checked()
def expert_episodes(episodes: Trajectory, share: Share = 0.5) -> Transform:
    """Replace the batch's last sequences with an expert's demonstrations.

    The episodes join the learner's state, and are cut or padded to the batch's length.

    Args:
        episodes: as `jaxrl.record` gives them.
        share: the share of the sequences to replace.

    Returns:
        A transform that marks them `expert` and not `keep`, so that only terms with
        `among=("expert",)` see them.
    """

    def apply(data: Batch, batch: Batch, nets: Networks, key: Array) -> tuple[Batch, Batch]:
        require_episodes(batch)
        if scored := batch.keys() & {"reference_log_prob", "teacher_log_prob", "entropy"}:
            raise UsageError(
                f"Move expert_episodes ahead of the transform that writes {min(scored)!r}."
            )
        rows, width = batch["mask"].shape
        drawn = data.columns(jax.random.randint(key, (width,), 0, data.width))
        drawn = drawn.map(lambda x: _with_rows(x, rows))
        problems = trees.differences(drawn["obs"], batch["obs"], "the episodes", "the batch")
        if problems:
            raise UsageError(f"The expert's episodes are from another env: obs{problems[0]}.")
        is_expert = jnp.arange(width) >= width - math.ceil(round(share * width, 6))
        expert = jnp.broadcast_to(is_expert, (rows, width))
        mixed = {name: trees.where(expert, drawn[name], batch[name]) for name in drawn}
        return data, (batch | mixed | {"expert": expert}).keeping(~is_expert)

    def init(nets: Networks) -> Batch:
        whole = Batch.of(episodes, 1.0)
        seen = {
            name: whole[name] for name in ("obs", "next_obs", "action", "first", "live", "mask")
        }
        return Batch(seen, draw=whole["action"])

    return Transform("expert_episodes", apply, init)


def _with_rows(x: Array, rows: int) -> Array:
    return jnp.pad(x[:rows], [(0, max(rows - len(x), 0))] + [(0, 0)] * (x.ndim - 1))


def schedule(name: str, value_at: Callable[[Array], Scalar]) -> Transform:
    """Make a scalar follow a schedule.

    A term uses it with `.replace(weight=lambda batch: batch[name])`.

    Args:
        name: the scalar's name in the batch and in the logs.
        value_at: a function of the number of batches so far, such as an optax schedule.

    Returns:
        A transform that writes that scalar.
    """

    def apply(count: Array, batch: Batch, nets: Networks, key: Array) -> tuple[Array, Transformed]:
        value = {name: jnp.asarray(value_at(count), jnp.float32)}
        return count + 1, (batch | value, value)

    return Transform("schedule", apply, lambda nets: jnp.zeros((), jnp.int32))
