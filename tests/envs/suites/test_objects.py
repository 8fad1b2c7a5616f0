"""Env objects of a user's own, in the style of gymnax and of Brax."""

import collections

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces as their_spaces

import jaxrl
from jaxrl import UsageError, envs
from jaxrl.envs.suites.adapter import loading
from tests.probes import always, close


@struct.dataclass
class Params:
    speed: float = 1.0
    cliff: float = 100.0
    name: str = struct.field(pytree_node=False, default="walk")
    max_steps_in_episode: int = 3


class OnlyStep:
    """Five values, the time limit within `done`, a bonus at the end, and resets of its own."""

    default_params = Params()

    def action_space(self, params):
        return their_spaces.Discrete(2)

    def reset(self, key, params):
        return jnp.zeros(1), (0.0, 0)

    def move(self, key, state, action, params):
        place, time = state[0] + params.speed * action, state[1] + 1
        done = (place >= params.cliff) | (time >= params.max_steps_in_episode)
        return jnp.array([place]), (place, time), 1.0 + 10 * done, done, {"place": place}

    def step(self, key, state, action, params):
        *moved, reward, done, info = self.move(key, state, action, params)
        moved = jax.tree.map(lambda a, b: jnp.where(done, a, b), self.reset(key, params), (*moved,))
        return *moved, reward, done, info


class WithStepEnv(OnlyStep):
    reset_env, step_env = OnlyStep.reset, OnlyStep.move


class SixValues(OnlyStep):
    def step(self, key, state, action, params):
        obs, state, reward, done, info = super().step(key, state, action, params)
        fell = info["place"] >= params.cliff
        return obs, state, reward, fell, done & ~fell, info


class Doubling:
    """A wrapper as PureJaxRL's are: it lends all that it does not define."""

    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, *arguments):
        obs, *rest = self._env.step(*arguments)
        return 2 * obs, *rest


OBJECTS = [(OnlyStep(), 1), (WithStepEnv(), 1), (SixValues(), 1), (Doubling(WithStepEnv()), 2)]


@pytest.mark.parametrize(("own", "factor"), OBJECTS)
def test_a_time_limit_truncates_and_keeps_the_last_observation_and_reward(own, factor, key):
    env = jaxrl.from_gymnax(own)
    play = jax.jit(lambda env: jaxrl.record(env, always(1), key, 1))
    cut = play(env)
    assert (cut.terminated.any(), cut.truncated[:, 0].tolist()) == (False, [False, False, True])
    close(cut.next_obs[:, 0, 0], factor * np.array([1, 2, 3]))
    close(cut.reward[:, 0], [1, 1, 11])
    close(cut.info["place"][-1], 3)
    # Falling on the very last step is still a termination.
    assert play(env.replace(cliff=3.0)).terminated[:, 0].tolist() == [False, False, True]


def test_params_are_settings_that_can_be_swept(key):
    def walked(speed):
        env = jaxrl.from_gymnax(WithStepEnv(), Params(speed=speed), max_steps=2)
        return jaxrl.evaluate(env, always(1), key, 1).figures["place"][0]

    close(jax.jit(jax.vmap(walked))(jnp.array([1.0, 4.0])), [2, 8])


def test_gymnaxs_own_object_plays_as_the_env_of_its_name(key):
    import gymnax

    own, named = jaxrl.from_gymnax(*gymnax.make("CartPole-v1")), jaxrl.make("CartPole-v1")
    ours, theirs = (jaxrl.evaluate(env, always(1), key, 4) for env in (own, named))
    close(ours.returns, theirs.returns)
    assert (own.max_steps, own.gravity) == (500, 9.8)


def test_an_object_that_is_not_adapted_is_refused_with_the_way_to_adapt_it():
    with pytest.raises(UsageError, match=r"jaxrl\.from_gymnax"):
        jaxrl.ppo(WithStepEnv())
    with pytest.raises(UsageError, match="given the class WithStepEnv"):
        jaxrl.from_gymnax(WithStepEnv)


@pytest.mark.slow
def test_a_brax_object_loses_its_training_wrappers(key):
    with loading():
        from brax import envs as brax_envs

        made = brax_envs.create("inverted_pendulum", 6, 2, batch_size=8, backend="spring")
    own = jaxrl.from_brax(made)
    named = envs.action_repeat(jaxrl.make("brax/inverted_pendulum", max_steps=6), 2)
    ours, theirs = (jaxrl.record(env, always([0.01]), key, 2) for env in (own, named))
    close(ours.next_obs, theirs.next_obs)
    assert (ours.reward.tolist(), ours.truncated[-1].all()) == ([[2, 2]] * 3, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "mass"),
    [
        ("brax/walker2d", {"backend": "spring"}, "link.inertia.mass"),
        ("brax/inverted_pendulum", {"backend": "generalized"}, "link.inertia.mass"),
        ("brax/inverted_pendulum", {"backend": "mjx"}, "body_mass"),
        ("playground/CartpoleBalance", {}, "body_mass"),
    ],
)
def test_a_robots_model_is_drawn_for_each_episode(name, settings, mass, key):
    robot = jaxrl.make(name, **settings)
    usual = robot.current_settings()[f"model.{mass}"]

    def outcome(mass_scale, damping_scale, factor):
        changes = {"mass_scale": mass_scale, "damping_scale": damping_scale}
        env = robot.replace(**changes, **{f"model.{mass}": factor * usual})
        return jaxrl.record(
            env, always([0.3] * robot.action_space.shape[0]), key, 1, steps=4
        ).next_obs[-1, 0]

    cases = jnp.array(
        [[1, 1, 1], [3, 1, 1], [1, 0 if "walker" in name else 1000, 1], [1, 1, 3]], jnp.float32
    )
    plain, *changed = jax.jit(jax.vmap(outcome))(*cases.T)
    assert [np.abs(obs - plain).max() > 1e-3 for obs in changed] == [True] * 3

    env = envs.randomize(robot, {f"model.{mass}": envs.scaled(0.5, 2)})
    states = jax.jit(jax.vmap(lambda key: env.reset(key)[0].settings))(jax.random.split(key, 16))
    factors = states[f"model.{mass}"][:, -2:] / usual[-2:]
    assert 0.5 <= factors.min() < factors.max() <= 2
    assert len(np.unique(factors)) == 32


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "setting"), [("hopper", "mass_scale"), ("inverted_pendulum", "damping_scale")]
)
def test_a_setting_that_the_back_end_would_ignore_is_refused(name, setting, key):
    with pytest.raises(jaxrl.UsageError, match=f"{setting} does not change {name}"):
        jaxrl.make(f"brax/{name}", **{setting: 2.0}).reset(key)


def test_an_objects_derived_settings_follow_those_that_they_derive_from():
    own, params = gymnax.make("CartPole-v1")
    assert jaxrl.from_gymnax(own, params, masscart=5.0).params.total_mass == 5.1
    assert jaxrl.from_gymnax(own, params.replace(total_mass=9.0)).params.total_mass == 9


def test_a_limit_called_max_steps_truncates_too(key):
    class Counter:
        default_params = collections.namedtuple("Params", "max_steps")(2)

        def action_space(self, params):
            return their_spaces.Discrete(2)

        def reset(self, key, params):
            return jnp.zeros(1), jnp.int32(0)

        def step(self, key, state, action, params):
            return jnp.zeros(1), state + 1, 0.0, state + 1 >= params.max_steps, {}

    env = jaxrl.from_gymnax(Counter(), max_steps=1)
    step = env.step(key, env.reset(key)[0], 0)[1]
    assert (step.terminated, step.truncated) == (False, True)


def only_step():
    return jaxrl.from_gymnax(OnlyStep())


def test_a_factory_without_arguments_offers_the_settings_of_its_env():
    env = jaxrl.make(f"{__name__}:only_step", speed=2.5, max_steps=7)
    assert (env.speed, env.max_steps) == (2.5, 7)
    with pytest.raises(UsageError, match=r"'sped'.*speed"):
        jaxrl.make(f"{__name__}:only_step", sped=2.5)
