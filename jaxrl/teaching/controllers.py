"""Classical controllers, as agents. Their gains are float fields, so `es` can tune them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl.core import Agent, Env, Named, PyTree, Step, Variables, trees
from jaxrl.core.env import reset_env, step_env
from jaxrl.core.settings import Count, NonNegative, Positive, Scalar, checked
from jaxrl.core.spaces import Box
from jaxrl.core.stepping import simulator
from jaxrl.errors import UsageError, unknown_name

Reading = str | int | Callable[[Any], Any]


def _read(obs: PyTree, what: Reading) -> Array:
    if callable(what):
        return jnp.asarray(what(obs), jnp.float32)
    if isinstance(obs, Mapping) and what not in obs:
        raise unknown_name("sensor", what, obs)
    if not isinstance(obs, Mapping) and (isinstance(what, str) or what >= len(obs)):
        raise UsageError(f"The observation is an array of shape {obs.shape}, with no {what!r}.")
    return jnp.asarray(obs[what], jnp.float32)


class PIDMemory(NamedTuple):
    integral: Array
    reading: Array
    slope: Array
    next_step: Array  # the step for which `reading` is the one just before


class PID(Agent):
    sensor: Any
    target_sensor: Any
    target: Scalar
    kp: Scalar
    ki: Scalar
    kd: Scalar
    dt: Scalar
    smoothing: Scalar
    bias: Scalar
    low: Scalar
    high: Scalar

    def init(self, key: Array, inputs: Named) -> Variables:
        zero = jnp.zeros_like(_read(inputs["obs"], self.sensor))
        return Variables(initial_carry=PIDMemory(zero, zero, zero, jnp.int32(-1)))

    def step(
        self, variables: Variables, carry: PIDMemory, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        obs = inputs["obs"]
        reading = _read(obs, self.sensor)
        target = self.target if self.target_sensor is None else _read(obs, self.target_sensor)
        error = (
            jnp.reshape(target, reading.shape if jnp.size(target) == reading.size else ()) - reading
        )
        # After idle steps under a selector, the old reading would give a kick.
        now = (obs if isinstance(obs, Mapping) else {}).get("step_count", abs(carry.next_step))
        change = jnp.where(now == carry.next_step, reading - carry.reading, 0)
        slope = (self.smoothing * carry.slope + change) / (self.smoothing + self.dt)
        others = self.bias + self.kp * error - self.kd * slope
        wanted = others + self.ki * (carry.integral + error * self.dt)
        action = jnp.clip(wanted, self.low, self.high)
        winds_up = (wanted - action) * self.ki * error > 0
        integral = carry.integral + jnp.where(winds_up, 0, error * self.dt)
        memory = PIDMemory(integral, reading, slope, now + 1)
        return trees.cast_like(memory, carry), {"action": jnp.atleast_1d(action)}


@checked()
def pid(
    sensor: Reading,
    target: Scalar | str | Callable[[Any], Any] = 0.0,
    *,
    kp: Scalar = 1.0,
    ki: Scalar = 0.0,
    kd: Scalar = 0.0,
    dt: Positive = 1.0,
    smoothing: NonNegative = 0.0,
    bias: Scalar = 0.0,
    limits: tuple[Scalar, Scalar] = (-np.inf, np.inf),
) -> Agent:
    """A PID controller, `bias + kp e + ki ∫e dt - kd dx/dt` for the error `e = target - x`.

    It works entry by entry. The derivative is of the reading, so a jump in the target gives no
    kick. The integral stands still while it would push the action further beyond `limits`
    (anti-windup).

    Args:
        sensor: x: a name or an index in the observation, or a function of it.
        target: the set-point: a number, a sensor's name, or a function of the observation.
        kp: the proportional gain.
        ki: the integral gain.
        kd: the derivative gain.
        dt: the time between steps.
        smoothing: the time constant of a first-order filter on the derivative.
        bias: the action when there is no error.
        limits: the least and the greatest action.

    Returns:
        An agent that writes `action`.
    """
    is_read = isinstance(target, str) or callable(target)
    aim: tuple[Any, Any] = (target, 0.0) if is_read else (None, target)
    return PID(sensor, *aim, kp, ki, kd, dt, smoothing, bias, *limits)


class MPC(Agent):
    model: Env
    state: Callable[[Any], PyTree]
    cost: Callable[[Any, Step, Array], Any] | None
    horizon: int
    iterations: int
    step_size: Scalar
    weights: Scalar
    effort: Scalar

    def init(self, key: Array, inputs: Named) -> Variables:
        shape = self.horizon, *self.model.action_space.shape  # type: ignore[attr-defined]
        return Variables(initial_carry=jnp.zeros(shape, jnp.float32))

    def _action(self, planned: Array) -> Array:
        """A plan is in [-1, 1], so that one step size suits every actuator."""
        space: Any = self.model.action_space
        return (space.low + space.high) / 2 + planned * (space.high - space.low) / 2

    def _total_cost(self, plan: Array, start: PyTree, obs: PyTree) -> Array:
        def predict(now: tuple[PyTree, Array], planned: Array) -> tuple[Any, Array]:
            action = self._action(planned)
            state, step = step_env(self.model, jax.random.key(0), now[0], action)
            terms = -step.reward if self.cost is None else jnp.asarray(self.cost(obs, step, action))
            cost = jnp.sum(self.weights * terms) + self.effort * jnp.square(action).sum()
            return (state, now[1] & ~step.terminated), jnp.where(now[1], cost, 0)

        return jax.lax.scan(predict, (start, jnp.bool_(True)), plan)[1].sum()

    def step(
        self, variables: Variables, carry: Array, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        like = jax.eval_shape(reset_env, self.model, jax.random.key(0))[0]
        start = jax.tree.map(jnp.asarray, self.state(inputs["obs"]))
        if trees.structure(start) != trees.structure(like):
            problem = trees.differences(like, start, "the model", "what state gives")[0]
            raise UsageError(f"The MPC's state{problem}.")
        start, adam = trees.cast_like(start, like), optax.scale_by_adam(0.5, 0.9)

        def improve(index: Array, search: tuple[Any, ...]) -> tuple[Any, ...]:
            plan, moments, best, least = search
            cost, gradient = jax.value_and_grad(self._total_cost)(plan, start, inputs["obs"])
            best, least = trees.where(cost < least, (plan, cost), (best, least))
            direction, moments = adam.update(jnp.nan_to_num(gradient, posinf=0, neginf=0), moments)
            rate = self.step_size * (1 - index / self.iterations)
            return jnp.clip(plan - rate * direction, -1, 1).astype(plan.dtype), moments, best, least

        search = carry, adam.init(carry), carry, jnp.float32(jnp.inf)
        best = jax.lax.fori_loop(0, self.iterations, improve, search)[2]
        return jnp.concatenate([best[1:], best[-1:]]), {"action": self._action(best[0])}


@checked()
def mpc(
    model: Env,
    state: Callable[[Any], PyTree],
    cost: Callable[[Any, Step, Array], Any] | None = None,
    *,
    horizon: Count = 10,
    iterations: Count = 20,
    step_size: Positive = 0.3,
    weights: Scalar = 1.0,
    effort: NonNegative = 0.0,
) -> Agent:
    """Model-predictive control: plan `horizon` actions by gradient descent, and take the first.

    Each step starts from the rest of the last plan, takes `iterations` projected Adam steps on
    `Σ weights · cost + effort ‖action‖²`, and keeps the best plan that it met.

    Args:
        model: a differentiable env with bounded actions, and without noise.
        state: from the observation, which in a design is the dict of sensors, to the model's state.
        cost: `(obs, predicted Step, action) ->` a number, or one for each of `weights`. By default,
            minus the model's reward. Write a limit on the state as a steep cost.
        horizon: the steps in a plan.
        iterations: the gradient steps on each plan.
        step_size: their size at first, in half ranges of the action. It falls linearly to 0.
        weights: the weight of each cost.
        effort: the weight of the squared action.

    Returns:
        An agent that writes `action`.
    """
    space = model.action_space
    if simulator.is_external(model) or not (isinstance(space, Box) and space.is_bounded):
        raise UsageError(f"mpc needs a jaxrl env with bounded continuous actions, not {space}.")
    return MPC(model, state, cost, horizon, iterations, step_size, weights, effort)
