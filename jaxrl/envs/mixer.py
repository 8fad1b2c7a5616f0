"""The industrial mixer: a stirred reactor whose coolant must move it between two steady states.

The reaction gives off heat and speeds up with it, so the states in between are unstable. The
constants and scenarios are those of AMESA's example; the manual has the equations.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, Step
from jaxrl.core.settings import Count, NonNegative, Positive
from jaxrl.core.spaces import Box

_RATE_FACTOR, _ACTIVATION = 34_930_800.0, 11_843 / 1.98588
_HEATING, _COOLING = 5_960 / 500, 150 / 500
_STEP_TIME, _LARGEST_MOVE = 0.5, 10.0
_RUNAWAY, _ON_TARGET = 400.0, 0.5
_COLD, _HOT = (8.5698, 311.2612), (2.0, 373.1311)
_NOISE_RANGE = (6.5698, 61.8699)
_RAMP_START, _RAMP_STEPS = 22, 52
# RK4 is unstable once rate × time step passes 2.78. That is above 465 K, with no reagent left.
_STIFFEST = 2.5


class MixerState(NamedTuple):
    concentration: Array
    temperature: Array
    coolant: Array
    time: Array
    totals: Array  # [4] over the steps so far: C's and T's squared errors, steps on target, product
    ran_away: Array


class Mixer(Env):
    """The env `mixer`: a continuous stirred-tank reactor (CSTR) that is cooled through a jacket.

    It observes `(T, Tc, C, C_ref, T_ref)`, and the action is a change in `Tc` within ±10 K.

    Attributes:
        scenario: the references: cold, a ramp, then hot (`complete`); the ramp and hot
            (`transition`); hot from the cold start (`ss1`); or cold (`ss2`).
        noise: each step adds to C and T a uniform share, up to this, of their references' ranges.
        feed_concentration: the feed's C, in kmol/m³.
        feed_temperature: the feed's T, in K.
        start_concentration: C at the start.
        start_temperature: T at the start.
        start_coolant: Tc at the start.
        substeps: the steps of Runge-Kutta's fourth-order method in one step of the env.
    """

    scenario: Literal["complete", "transition", "ss1", "ss2"] = "complete"
    noise: NonNegative = 0.0
    feed_concentration: Positive = 10.0
    feed_temperature: Positive = 298.2
    start_concentration: NonNegative = 8.5698
    start_temperature: Positive = 311.2639
    start_coolant: Positive = 292.0
    substeps: Count = 20

    sensor_names = ("T", "Tc", "C", "C_ref", "T_ref")
    units = dict.fromkeys(("T", "Tc", "T_ref", "action"), "K")
    units |= dict.fromkeys(("C", "C_ref"), "kmol/m³")
    observation_space = Box(np.array([200, 200, 0, 0, 200]), np.array([500, 500, 12, 12, 500]))
    action_space = Box(-_LARGEST_MOVE, _LARGEST_MOVE, (1,))

    @property
    def max_steps(self) -> int:
        return 68 if self.scenario == "transition" else 90

    def references(self, time: Array | float) -> tuple[Array, Array]:
        """Look up the set-points.

        Args:
            time: the step's number, from 0.

        Returns:
            `(C_ref, T_ref)`.
        """
        if self.scenario in ("ss1", "ss2"):
            steady = _HOT if self.scenario == "ss1" else _COLD
            return jnp.float32(steady[0]), jnp.float32(steady[1])
        delay = _RAMP_START if self.scenario == "complete" else 0
        share = jnp.clip((jnp.float32(time) - delay) / _RAMP_STEPS, 0, 1)
        return 8.57 - 6.57 * share, _COLD[1] + _NOISE_RANGE[1] * share

    def equilibrium(self, concentration: Array) -> tuple[Array, Array]:
        """Find a steady state.

        Args:
            concentration: its C.

        Returns:
            The `(T, Tc)` at which the reactor rests with this concentration.
        """
        used = self.feed_concentration - concentration
        temperature = _ACTIVATION / jnp.log(_RATE_FACTOR * concentration / used)
        surplus = self.feed_temperature - temperature + _HEATING * used
        return temperature, temperature - surplus / _COOLING

    def react(
        self, concentration: Array, temperature: Array, coolant: Array
    ) -> tuple[Array, Array]:
        """Integrate the equations for one step, without noise.

        Args:
            concentration: C.
            temperature: T.
            coolant: Tc.

        Returns:
            `(C, T)` one step later.
        """
        h = _STEP_TIME / self.substeps

        def slope(c: Array, t: Array) -> tuple[Array, Array]:
            rate = c * jnp.minimum(_RATE_FACTOR * jnp.exp(-_ACTIVATION / t), _STIFFEST / h)
            warming = self.feed_temperature - t + _HEATING * rate - _COOLING * (t - coolant)
            return self.feed_concentration - c - rate, warming

        def substep(_: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            (c, t), slopes = now, [slope(*now)]
            for share in (0.5, 0.5, 1.0):
                slopes.append(slope(c + share * h * slopes[-1][0], t + share * h * slopes[-1][1]))
            dc, dt = (k1 + 2 * (k2 + k3) + k4 for k1, k2, k3, k4 in zip(*slopes, strict=True))
            return c + h / 6 * dc, t + h / 6 * dt

        start = jnp.float32(concentration), jnp.float32(temperature)
        return jax.lax.fori_loop(0, self.substeps, substep, start)

    def state_from(self, sensors: Mapping[str, Array]) -> MixerState:
        """Rebuild the state from readings, for a controller's model.

        Args:
            sensors: `C`, `T`, `Tc` and `step_count`.

        Returns:
            A state that `step` takes.
        """
        return _fresh(sensors["C"], sensors["T"], sensors["Tc"], sensors["step_count"])

    def reset(self, key: Array) -> tuple[MixerState, Array]:
        state = _fresh(self.start_concentration, self.start_temperature, self.start_coolant, 0)
        return state, _observe(state, *(_HOT if self.scenario == "ss1" else _COLD))

    def step(self, key: Array, state: MixerState, action: Array) -> tuple[MixerState, Step]:
        c_ref, t_ref = self.references(state.time)
        # The coolant moves after the reaction, so an action reaches C and T one step late.
        c, t = self.react(state.concentration, state.temperature, state.coolant)
        move = jnp.clip(jnp.reshape(action, ()), -_LARGEST_MOVE, _LARGEST_MOVE)
        jolt = self.noise * jax.random.uniform(key, (2,), jnp.float32, -1, 1)
        c, t = c + jolt[0] * _NOISE_RANGE[0], t + jolt[1] * _NOISE_RANGE[1]
        on_target, running_away = jnp.abs(c - c_ref) <= _ON_TARGET, t >= _RUNAWAY
        product = jnp.where(on_target, self.feed_concentration - c, 0)
        totals = state.totals + jnp.stack([(c - c_ref) ** 2, (t - t_ref) ** 2, on_target, product])
        coolant, time = jnp.clip(state.coolant + move, 200, 500), state.time + 1
        state = MixerState(c, t, coolant, time, totals, state.ran_away | running_away)
        rms_c, rms_t = jnp.sqrt(totals[:2] / time + 1e-12)
        figures = {"rms_c": rms_c, "rms_t": rms_t, "yield": totals[2] / time, "product": totals[3]}
        return state, Step(
            obs=_observe(state, c_ref, t_ref),
            reward=jnp.where(running_away, -10.0, 1 / rms_c),
            terminated=False,
            truncated=time >= self.max_steps,
            info=figures | {"runaway": state.ran_away},
        )


def _fresh(
    c: Array | float, t: Array | float, coolant: Array | float, time: Array | int
) -> MixerState:
    c, t, coolant = (jnp.asarray(x, jnp.float32) for x in (c, t, coolant))
    return MixerState(c, t, coolant, jnp.int32(time), jnp.zeros(4, jnp.float32), jnp.bool_(False))


def _observe(state: MixerState, c_ref: Array | float, t_ref: Array | float) -> Array:
    seen = state.temperature, state.coolant, state.concentration, c_ref, t_ref
    return jnp.array(seen, jnp.float32)
