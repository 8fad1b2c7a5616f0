"""Goals: ready-made rewards and endings on one sensor, and ways to combine them."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Named, PyTree, Struct, trees
from jaxrl.core.settings import Count, NonNegative, Scalar, checked, is_traced
from jaxrl.errors import UsageError


class Verdict(NamedTuple):
    """What a step earned, and whether it ends the episode.

    Attributes:
        reward: `[]` the reward.
        success: `[]` the episode ends as a success.
        failure: `[]` it ends as a failure, which wins over success.
    """

    reward: Any
    success: Any = False
    failure: Any = False

    def typed(self) -> "Verdict":
        """With scalar arrays of fixed dtypes."""
        for name, value in self._asdict().items():
            if jnp.size(value) != 1:
                raise UsageError(f"A {name} must be one number, but has shape {jnp.shape(value)}.")
        reward, success, failure = (jnp.reshape(jnp.asarray(x), ()) for x in self)
        return Verdict(reward.astype(jnp.float32), success.astype(bool), failure.astype(bool))


class Goal(Struct):
    """A reward function with conditions for success and failure.

    Combine goals with `&` (AND), `|` (OR) and `>>` (THEN). For a reward that depends on the episode
    so far, subclass this and write `judge` and `initial_memory`.
    """

    @property
    def initial_memory(self) -> PyTree:
        """The goal's state at the start of each episode."""
        return ()

    @property
    def can_succeed(self) -> bool:
        """Whether AND should wait for this goal's success."""
        return True

    def judge(
        self, memory: PyTree, sensors: Named, action: PyTree, reward: Array
    ) -> tuple[PyTree, Verdict]:
        """Judge one step.

        Args:
            memory: the goal's state.
            sensors: the readings after the step.
            action: the skill's own action.
            reward: the env's reward.

        Returns:
            The next state and a `Verdict`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define judge.")

    def __and__(self, other: "Goal") -> "Goal":
        return all_of(self, other)

    def __or__(self, other: "Goal") -> "Goal":
        return any_of(self, other)

    def __rshift__(self, other: "Goal") -> "Goal":
        return then(self, other)


class OnSensor(Goal):
    kind: Literal["maintain", "approach", "avoid", "maximize", "minimize"]
    sensor: str
    target_sensor: str | None = None
    target: Scalar = 0.0
    band: Array | None = None
    relative: bool = False
    tolerance: Scalar | None = None
    scale: Scalar = 1.0
    bonus: Scalar = 0.0
    fails_inside: bool = False
    stop_value: Scalar | None = None
    stop_steps: int | None = None

    @property
    def initial_memory(self) -> PyTree:
        return () if self.stop_steps is None else jnp.zeros((), jnp.int32)

    @property
    def can_succeed(self) -> bool:
        return self.kind == "approach"

    def judge(
        self, memory: PyTree, sensors: Named, action: PyTree, reward: Array
    ) -> tuple[PyTree, Verdict]:
        x = jnp.asarray(sensors[self.sensor], jnp.float32)
        target = self.target if self.target_sensor is None else sensors[self.target_sensor]
        distance = jnp.abs(x - target) if x.ndim == 0 else jnp.linalg.norm(jnp.ravel(x - target))
        inside = jnp.bool_(False) if self.tolerance is None else distance <= self.tolerance
        if self.band is not None:
            placed = x - target if self.relative else x
            inside |= jnp.all((placed >= self.band[0]) & (placed <= self.band[1]))
        shaped = {"avoid": -1.0 * inside, "maximize": x.sum(), "minimize": -x.sum()}
        earned = self.scale * shaped.get(self.kind, -distance) + self.bonus * inside
        success, failure = inside & self.can_succeed, inside & self.fails_inside
        if self.stop_value is not None:
            above = {"maximize": False, "minimize": True}.get(self.kind, self.stop_value > target)
            failure |= jnp.any(jnp.where(above, x >= self.stop_value, x <= self.stop_value))
        if self.stop_steps is not None:
            memory += 1
            failure |= (memory >= self.stop_steps) & ~success
        return memory, Verdict(earned, success, failure)


Target = Scalar | str | None
Band = tuple[float, float] | None


def _aimed(sensor: str, target: Target, band: Band, **fields: Any) -> Goal:
    if band is not None and (
        len(band) != 2 or not (any(map(is_traced, band)) or band[0] <= band[1])
    ):
        raise UsageError(f"band={band} must be (low, high).")
    if target is None and (band is None or fields["relative"]):
        raise UsageError(f"The goal on {sensor!r} needs a target, or a band that is not relative.")
    if isinstance(target, str):
        fields["target_sensor"] = target
    else:
        fields["target"] = sum(band or ()) / 2 if target is None else target
    return OnSensor(
        "maintain", sensor, band=None if band is None else jnp.array(band, jnp.float32), **fields
    )


@checked()
def maintain(
    sensor: str,
    target: Target = None,
    *,
    band: Band = None,
    relative: bool = False,
    tolerance: NonNegative | None = None,
    scale: NonNegative = 1.0,
    bonus: Scalar = 1.0,
    stop_value: Scalar | None = None,
    stop_steps: Count | None = None,
) -> Goal:
    """Hold a sensor at a target: `-scale × |x - target|`, plus `bonus` while it is there.

    Args:
        sensor: the name of the reading `x`.
        target: the set-point, which is a number or another sensor; by default the middle of the
            band.
        band: it is there while `x` is within `(low, high)`.
        relative: the band is of `x - target` instead.
        tolerance: it is there while it is at most this far from the target.
        scale: the cost of a unit of error.
        bonus: the reward for a step that is there.
        stop_value: fail once `x` reaches this, moving away from the target.
        stop_steps: fail after this many steps without success.

    Returns:
        The goal.
    """
    stops = {"stop_value": stop_value, "stop_steps": stop_steps}
    shape = {"relative": relative, "tolerance": tolerance, "scale": scale, "bonus": bonus}
    return _aimed(sensor, target, band, **shape, **stops)


def approach(sensor: str, target: Target = None, **settings: Any) -> Goal:
    """Reach a target. This is `maintain`, but getting there is a success and ends the episode.

    Args:
        sensor: the name of the reading.
        target: a number or another sensor; by default the middle of the band.
        **settings: those of `maintain`, with a `band` or a `tolerance`.

    Returns:
        The goal.
    """
    goal: Any = maintain(sensor, target, **settings)
    if goal.band is None and goal.tolerance is None:
        raise UsageError(f"approach({sensor!r}) needs a tolerance or a band.")
    return goal.replace(kind="approach")


def avoid(sensor: str, target: Target = None, *, fail: bool = True, **settings: Any) -> Goal:
    """Keep a sensor out of a region. Each step in it costs `scale`.

    Args:
        sensor: the name of the reading.
        target: the region's centre, which is a number or another sensor.
        fail: entering the region is a failure, and ends the episode.
        **settings: those of `maintain`, with a `band` or a `tolerance`.

    Returns:
        The goal.
    """
    goal: Any = maintain(sensor, target, bonus=0.0, **settings)
    if goal.band is None and goal.tolerance is None:
        raise UsageError(f"avoid({sensor!r}) needs a tolerance or a band.")
    return goal.replace(kind="avoid", fails_inside=fail)


@checked()
def maximize(
    sensor: str,
    *,
    scale: NonNegative = 1.0,
    stop_value: Scalar | None = None,
    stop_steps: Count | None = None,
) -> Goal:
    """Raise a sensor: the reward is `scale × x`.

    Args:
        sensor: the name of the reading `x`.
        scale: the reward for a unit of it.
        stop_value: fail if `x` falls to this.
        stop_steps: fail after this many steps.

    Returns:
        The goal.
    """
    return OnSensor("maximize", sensor, scale=scale, stop_value=stop_value, stop_steps=stop_steps)


def minimize(sensor: str, **settings: Any) -> Goal:
    """Lower a sensor: the reward is `-scale × x`.

    Args:
        sensor: the name of the reading `x`.
        **settings: those of `maximize`. It fails if `x` rises to `stop_value`.

    Returns:
        The goal.
    """
    return maximize(sensor, **settings).replace(kind="minimize")


class _Several(Goal):
    goals: tuple[Goal, ...]

    def __post_init__(self) -> None:
        if not self.goals:
            raise UsageError("There is no goal to combine.")

    @property
    def initial_memory(self) -> PyTree:
        return tuple(goal.initial_memory for goal in self.goals)

    @property
    def can_succeed(self) -> bool:
        return any(goal.can_succeed for goal in self.goals)

    def judge_each(self, memories: PyTree, *step: Any) -> tuple[PyTree, Verdict]:
        """Each goal's memory, and their verdicts stacked."""
        judged = [goal.judge(own, *step) for goal, own in zip(self.goals, memories, strict=True)]
        verdicts = jax.tree.map(lambda *x: jnp.stack(x), *(each.typed() for _, each in judged))
        return tuple(memory for memory, _ in judged), verdicts


class AllOf(_Several):
    weights: Array

    def judge(self, memory: PyTree, *step: Any) -> tuple[PyTree, Verdict]:
        memory, each = self.judge_each(memory, *step)
        excused = jnp.array([not goal.can_succeed for goal in self.goals])
        success = jnp.all(each.success | excused) & self.can_succeed
        return memory, Verdict(jnp.sum(self.weights * each.reward), success, each.failure.any())


class AnyOf(_Several):
    def judge(self, memory: PyTree, *step: Any) -> tuple[PyTree, Verdict]:
        memory, each = self.judge_each(memory, *step)
        return memory, Verdict(each.reward.max(), each.success.any(), each.failure.any())


class Then(_Several):
    @property
    def initial_memory(self) -> PyTree:
        return jnp.zeros((), jnp.int32), super().initial_memory

    @property
    def can_succeed(self) -> bool:
        return self.goals[-1].can_succeed

    def judge(self, memory: PyTree, *step: Any) -> tuple[PyTree, Verdict]:
        stage, before = memory
        after, each = self.judge_each(before, *step)
        kept = tuple(trees.where(stage == i, after[i], before[i]) for i in range(len(after)))
        now, is_last = jax.tree.map(lambda x: x[stage], each), stage == len(self.goals) - 1
        return (stage + (now.success & ~is_last), kept), now._replace(success=now.success & is_last)


def all_of(*goals: Goal, weights: tuple[float, ...] | None = None) -> Goal:
    """AND: pay the weighted sum of the goals' rewards.

    Args:
        *goals: the goals.
        weights: one for each; by default 1.

    Returns:
        A goal that succeeds when all that can succeed do so at once, and fails if any does.
    """
    if weights is not None and len(weights) != len(goals):
        raise UsageError(f"There are {len(goals)} goals but {len(weights)} weights.")
    return AllOf(goals, jnp.array(weights or [1] * len(goals), jnp.float32))


def any_of(*goals: Goal) -> Goal:
    """OR: pay the largest of the goals' rewards.

    Args:
        *goals: the goals.

    Returns:
        A goal that succeeds or fails if any of them does.
    """
    return AnyOf(goals)


def then(*goals: Goal) -> Goal:
    """THEN: count only the first goal that has not succeeded.

    Args:
        *goals: the goals, in order. All but the last must be able to succeed.

    Returns:
        A goal that succeeds with the last.
    """
    for place, goal in enumerate(goals[:-1], 1):
        if isinstance(goal, Goal) and not goal.can_succeed:
            raise UsageError(
                f"Goal {place} of then() never succeeds, so the next would never begin. "
                "Use approach(), or join it to one with &."
            )
    return Then(goals)
