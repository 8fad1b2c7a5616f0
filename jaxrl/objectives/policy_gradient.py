"""The terms of on-policy learning."""

from jax import Array

from jaxrl.core.agent import Variables
from jaxrl.core.settings import Fraction, NonNegative, Positive, checked
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import BoundNetwork, Networks
from jaxrl.objectives.parts import Figures, Term, Transform


def _log_prob(actor: BoundNetwork, batch: Batch) -> Array:
    return actor(batch)["dist"].log_prob(batch["draw"])


@checked()
def clipped_surrogate(low: Fraction = 0.2, high: NonNegative | None = None) -> Term:
    """PPO's policy loss, with the ratio clipped to `[1 - low, 1 + high]`; `high` defaults to `low`.

    Logs `approx_kl`, the k3 estimate of KL(acting policy ‖ new policy), and `clip_fraction`.
    """
    upper = low if high is None else high

    def loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        log_ratio = _log_prob(nets["actor"], batch) - batch["log_prob"]
        losses = maths.clipped_surrogate(log_ratio, batch["advantage"], low=low, high=upper)
        ratio = maths.ratio(log_ratio)
        clipped = (ratio < 1 - low) | (ratio > 1 + upper)
        return losses, {"approx_kl": maths.kl_estimate(-log_ratio), "clip_fraction": clipped}

    return Term("clipped_surrogate", loss, ("actor",))


@checked()
def value_loss(weight: NonNegative = 0.5, clip: Positive | None = None) -> Term:
    """`½ (V - returns)²` for the critic; `clip` is that of `maths.value_loss`."""

    def loss(batch: Batch, nets: Networks, key: Array) -> Array:
        old_value = None if clip is None else batch["value"]
        return maths.value_loss(nets["critic"](batch)["value"], batch["returns"], old_value, clip)

    return Term("value_loss", loss, ("critic",), weight)


@checked()
def entropy_bonus(weight: NonNegative = 0.01) -> Term:
    """Reward the policy's entropy, and log it as `entropy`."""

    def loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        entropy = nets["actor"](batch)["dist"].entropy(key)
        return -entropy, {"entropy": entropy}

    return Term("entropy_bonus", loss, ("actor",), weight)


def reference_policy() -> Transform:
    """Keep the actor as it was at the start, and write its `reference_log_prob` of each action.

    A recurrent reference starts each batch from the acting policy's memory.
    """

    def init(nets: Networks) -> Variables:
        return nets["actor"].variables._replace(frozen=())

    def apply(kept: Variables, batch: Batch, nets: Networks, key: Array) -> tuple[Variables, Batch]:
        actor = nets["actor"]
        variables = kept._replace(frozen=actor.variables.frozen)
        reference = BoundNetwork(actor.agent, variables, actor.key, actor.carry)
        return kept, batch | {"reference_log_prob": _log_prob(reference, batch)}

    return Transform("reference_policy", apply, init)


@checked()
def kl_penalty(weight: NonNegative = 0.001, estimator: maths.KLEstimator = "k3") -> Term:
    """Penalise an estimate of the KL divergence from `reference_policy()`."""

    def loss(batch: Batch, nets: Networks, key: Array) -> Array:
        log_ratio = _log_prob(nets["actor"], batch) - batch["reference_log_prob"]
        return maths.kl_estimate(log_ratio, estimator)

    return Term("kl_penalty", loss, ("actor",), weight)
