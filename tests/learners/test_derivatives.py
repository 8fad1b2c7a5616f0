"""Meta-gradients: derivatives through training, beside finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxrl
from jaxrl import agents, objectives as obj
from jaxrl.core.devices import tuning
from tests.probes import Aim, Bandit, quick_only

CARTPOLE, PENDULUM = jaxrl.make("CartPole-v1"), jaxrl.make("Pendulum-v1")
SMOOTH = {"hidden": (8,), "activation": "tanh"}  # finite differences would jump at a ReLU's kink
FRESH = SMOOTH | {"num_envs": 4, "rollout_length": 16, "steps": 128}
REPLAY = SMOOTH | {"num_envs": 4, "rollout_length": 4, "steps": 48, "buffer_size": 64}
REPLAY |= {"updates_per_step": 0.25, "warmup_steps": 0, "batch_size": 16}
USUAL = {"learning_rate": 0.02, "gamma": 0.9}
CASES = {
    "ppo": (CARTPOLE, FRESH | {"num_epochs": 2, "num_minibatches": 2}, {"gae_lambda": 0.8}),
    "a2c": (PENDULUM, FRESH | {"shared_torso": True}, {"gae_lambda": 0.8}),
    "pqn": (CARTPOLE, FRESH | {"num_minibatches": 2}, {"q_lambda": 0.6}),
    "grpo": (
        CARTPOLE,
        FRESH | {"group_size": 4, "rollout_length": 32, "num_envs": 8, "num_minibatches": 2},
        {},
    ),
    "sac": (PENDULUM, REPLAY, {"tau": 0.3}),
    "td3": (PENDULUM, REPLAY, {"tau": 0.3}),
    "dqn": (CARTPOLE, REPLAY | {"priority_exponent": 0.0, "n_steps": 2}, {"tau": 0.3}),
    "crossq": (PENDULUM, REPLAY, {}),
    "qrdqn": (CARTPOLE, REPLAY, {"tau": 0.3}),
}


def projection(state):
    """A number that depends on every weight."""
    weights = ravel_pytree(
        [(x.variables.params, x.target_params) for x in state.networks.values()]
    )[0]
    return weights @ jax.random.normal(jax.random.key(1), weights.shape)


def differences(score, settings):
    """Central ones, in float32, with a step of a hundredth of each setting."""
    score, slopes = jax.jit(score), {}
    for name, x in settings.items():
        above, below = (score(settings | {name: x * factor}) for factor in (1.01, 0.99))
        slopes[name] = (above - below) / (0.02 * x)
    return slopes


def assert_both_modes_match(score, settings):
    expected = differences(score, settings)
    for mode in (jax.grad, jax.jacfwd):
        found = jax.jit(mode(score))(settings)
        for name in settings:
            assert expected[name] != 0
            np.testing.assert_allclose(found[name], expected[name], rtol=0.05, err_msg=name)


@pytest.mark.parametrize("name", quick_only(CASES, "ppo"))
def test_the_derivative_of_an_update_is_that_of_finite_differences(name, key):
    env, sizes, own = CASES[name]
    recipe = getattr(jaxrl, name)
    learner = recipe(env, **sizes)
    # Adam's first step has the same size whatever the gradient, so one is taken beforehand.
    state, trajectory = jax.jit(lambda key: learner.collect(learner.step(learner.init(key))[0]))(
        key
    )

    def score(settings):
        with tuning.on_default_device():
            return projection(recipe(env, **sizes, **settings).update(state, trajectory)[0])

    assert_both_modes_match(score, USUAL | own)


@pytest.mark.slow
@pytest.mark.parametrize("form", [None, tuning.ACCELERATOR])
@pytest.mark.parametrize("name", ["a2c", "sac"])
def test_the_derivative_of_a_whole_training_reaches_its_metrics(name, form, key):
    env, sizes, own = CASES[name]
    sizes = sizes | ({"warmup_steps": 32, "steps": 64} if name == "sac" else {})

    def score(settings):
        with tuning.using(form):
            state, metrics = getattr(jaxrl, name)(env, **sizes, **settings).train(key)
        return (
            projection(state)
            + metrics["loss/q_loss" if name == "sac" else "loss/value_loss"][-1] / 100
        )

    assert_both_modes_match(score, USUAL | own)


@pytest.mark.slow
def test_a_step_of_replay_is_differentiable_through_a_users_own_stop_gradient(key):
    def learner(scale):
        @obj.term("critic")
        def fit(batch, nets, key):
            q = nets["critic"](batch, action=batch["action"])["q"][..., 0]
            return jnp.square(q - jax.lax.stop_gradient(scale * batch["reward"]))

        return jaxrl.td3(Aim(), objective=obj.chain(fit), num_critics=1, **REPLAY)

    def score(settings):
        with tuning.on_default_device():
            return projection(learner(**settings).step(state)[0])

    state = jax.jit(learner(1.0).init)(key)
    slope = jax.jit(jax.grad(score))({"scale": 0.1})["scale"]
    np.testing.assert_allclose(slope, differences(score, {"scale": 0.1})["scale"], rtol=0.05)
    assert slope != 0


@pytest.mark.slow
def test_a_gradient_of_zeros_has_a_finite_derivative(key):
    def score(gamma):  # every group's returns are equal
        learner = jaxrl.grpo(Bandit(prize=0), gamma=gamma, hidden=(), steps=64)
        return projection(learner.train(key)[0])

    assert jax.jit(jax.grad(score))(0.9) == 0


@pytest.mark.parametrize(
    ("name", "setting", "mode"), [("ppo", "clip", jax.grad), ("dqn", "epsilon", jax.jacfwd)]
)
def test_a_threshold_has_no_derivative(name, setting, mode, key):
    def score(x):
        return projection(getattr(jaxrl, name)(Bandit(), **{setting: x}).train(key)[0])

    with pytest.raises(jaxrl.UsageError, match=f"no useful derivative with respect to {setting}"):
        jax.eval_shape(mode(score), 0.2)


@pytest.mark.slow
def test_the_return_of_discrete_actions_never_has_a_derivative_of_zero(key):
    def trained(rate):
        learner = jaxrl.a2c(Bandit(), learning_rate=rate, agent=agents.chain(), steps=512)
        with tuning.on_default_device():
            state, metrics = learner.train(key)
            score = jaxrl.evaluate(Bandit(), learner.policy(state), key).returns.mean()
        return metrics["first_arm"][-1], score, projection(state)

    for index in (0, 1):
        with pytest.raises(jaxrl.UsageError, match="only by jumps"):
            jax.eval_shape(jax.grad(lambda rate, n=index: trained(rate)[n]), 0.01)
    assert np.isnan(jax.jit(jax.jacfwd(trained))(0.01)).tolist() == [True, True, False]
