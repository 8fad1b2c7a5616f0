import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.core import trees
from jaxrl.core.env import reset_env, step_env
from tests.core.stepping.test_rollout import roll
from tests.probes import Walk, close

# MNISTBandit downloads its data.
GYMNAX = [n for n in jaxrl.envs.env_names() if "/" not in n and not n.startswith("MNIST")]
BRAX = [n for n in jaxrl.envs.env_names() if n.startswith("brax/")]
slow = pytest.mark.slow


def endings(env, action, steps):
    def one_step(state, key):
        state, step = env.step(key, state, action)
        return state, (step.terminated, step.truncated)

    key = jax.random.key(0)
    return jax.lax.scan(one_step, env.reset(key)[0], jax.random.split(key, steps))[1]


def test_pendulum_is_truncated_at_step_200():
    terminated, truncated = endings(jaxrl.make("Pendulum-v1"), jnp.zeros(1), 200)
    assert not terminated.any()
    assert np.flatnonzero(truncated).tolist() == [199]


def test_a_fallen_cartpole_is_terminated():
    terminated, truncated = endings(jaxrl.make("CartPole-v1"), 1, 30)
    assert terminated.any()
    assert not truncated.any()


def test_cartpoles_derived_masses_follow_its_settings():
    params = jaxrl.make("CartPole-v1", masspole=1, length=2).params
    assert (params.total_mass, params.polemass_length) == (2, 2)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "Breakout-MinAtar", "cluster/deeprm", "brax/inverted_pendulum"],
)
def test_reset_and_step_agree_in_dtype_without_weak_types(name, x64, key):
    env = jaxrl.make(name)
    with jax.enable_x64(x64):
        state, obs = jax.eval_shape(reset_env, env, key)
        after, step = jax.eval_shape(step_env, env, key, state, env.action_space.zeros())
    assert trees.differences((state, obs), (after, step.obs), "reset", "step") == []
    assert not any(leaf.weak_type for leaf in jax.tree.leaves((state, after, step)))


@slow
@pytest.mark.parametrize("name", GYMNAX + BRAX)
def test_every_env_keeps_to_the_protocol(name):
    assert jaxrl.check_env(jaxrl.make(name), steps=20 if name in BRAX else None) is None


@pytest.mark.slow
def test_brax_draws_a_fresh_start_for_each_episode():
    env = jaxrl.make("brax/inverted_pendulum", max_steps=2)
    trajectory = roll(env, 200, action=[0.0])
    assert len(np.unique(trajectory.obs[trajectory.first], axis=0)) == 100
    assert trajectory.truncated.sum() == 100
    assert not trajectory.terminated.any()


@slow
@pytest.mark.parametrize("backend", ["spring", "positional", "generalized", "mjx"])
def test_each_physics_setting_acts_on_each_back_end(backend, key):
    def outcome(gravity, friction_scale, motor_scale):
        physics = {"gravity": gravity, "friction_scale": friction_scale, "motor_scale": motor_scale}
        env = jaxrl.make("brax/hopper", backend=backend, **physics)

        def one_step(state, _):
            state, step = env.step(key, state, jnp.array([-0.3, -0.3, 0.5]))
            return state, step.obs

        return jax.lax.scan(one_step, env.reset(key)[0], length=40)[1][-1]

    cases = jnp.array([[9.81, 1, 1], [9.81, 1, 1], [3, 1, 1], [9.81, 0.05, 1], [9.81, 1, 0.3]])
    usual, again, *changed = jax.jit(jax.vmap(outcome))(*cases.T)
    close(usual, again)
    assert [np.abs(obs - usual).max() > 0.01 for obs in changed] == [True] * 3


def test_a_factory_gets_its_settings():
    assert jaxrl.make("tests.probes:Walk", length=7) == Walk(length=7)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("CartPole-v2", {}, "Did you mean 'CartPole-v1'"),
        ("brax/antt", {}, "Did you mean 'brax/ant'"),
        ("deeprm", {}, "Did you mean 'cluster/deeprm'"),
        ("CartPole-v1", {"gravty": 1}, "Did you mean 'gravity'"),
        ("CartPole-v1", {"gravity": "low"}, "must be a number"),
        ("brax/inverted_pendulum", {"backend": "sprung"}, "Did you mean 'spring'"),
        ("brax/inverted_pendulum", {"gravty": 1}, "Did you mean 'gravity'"),
        ("cluster/deeprm", {"load": 70}, "load=70 is out of range"),
        ("no.such:env", {}, "PYTHONPATH"),
        ("tests.probes:Wlk", {}, "Did you mean 'Walk'"),
        ("tests.probes:always", {"action": 1}, "not a jaxrl.Env"),
        ("os:getcwd", {}, "standard library"),
    ],
)
def test_bad_names_and_settings(name, settings, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.make(name, **settings)
