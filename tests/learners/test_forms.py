"""An accelerator's form of each program, run on the CPU."""

import re

import chex
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import agents
from jaxrl.core.devices import tuning
from jaxrl.objectives import maths
from tests.probes import Aim, Recall, close, quick_only

POLE, SWING = {"max_steps": 5}, {"max_steps": 3}
ON_POLICY = {"steps": 80, "num_envs": 8, "rollout_length": 5, "num_minibatches": 2}
OFF_POLICY = {"steps": 9, "num_envs": 1, "warmup_steps": 4, "batch_size": 32, "buffer_size": 6}
WIDE = {"hidden": (20, 20)}  # so that one layer is not thin
RECIPES = {
    "ppo": lambda: jaxrl.ppo(jaxrl.make("CartPole-v1", **POLE), **ON_POLICY, **WIDE),
    "sac": lambda: jaxrl.sac(jaxrl.make("Pendulum-v1", **SWING), **OFF_POLICY, **WIDE),
    "td3": lambda: jaxrl.td3(jaxrl.make("Pendulum-v1", **SWING), **OFF_POLICY, **WIDE),
    "dqn": lambda: jaxrl.dqn(
        Recall(), hidden=(), n_steps=2, priority_exponent=0.6, updates_per_step=2, **OFF_POLICY
    ),
    "grpo": lambda: jaxrl.grpo(Recall(), group_size=4, hidden=(), **ON_POLICY),
    "deeprm": lambda: jaxrl.grpo(jaxrl.make("cluster/deeprm"), group_size=4, **ON_POLICY),
    "pqn": lambda: jaxrl.pqn(Recall(), **ON_POLICY),
    "recurrent sac": lambda: jaxrl.sac(
        Recall(), agent=agents.gru(4), burn_in=1, sequence_length=2, **OFF_POLICY
    ),
    "es": lambda: jaxrl.es(Recall(), steps=96, num_envs=8, population=4, hidden=()),
}


def trained(learner, form, key):
    with tuning.using(form):
        return jax.jit(lambda key: learner.train(key))(key)


@pytest.mark.parametrize("name", quick_only(RECIPES, "ppo"))
def test_both_forms_make_the_same_updates(name, key):
    learner = RECIPES[name]()
    (state, metrics), (expected, expected_metrics) = (
        trained(learner, form, key) for form in (tuning.ACCELERATOR, tuning.CPU)
    )
    assert state.key == expected.key
    chex.assert_trees_all_close(
        (state._replace(key=None), metrics),
        (expected._replace(key=None), expected_metrics),
        atol=1e-4,
        rtol=1e-4,
    )
    assert any(np.nanmax(abs(x)) > 0 for name, x in metrics.items() if name.startswith("loss/"))


def lowered(function, platform, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("name", quick_only(["ppo", "sac", "td3", "dqn", "grpo"], "ppo", "dqn"))
def test_a_plain_train_has_only_loops_of_known_length_on_a_gpu(name, key):
    def unknown_loops(platform):
        text = lowered(RECIPES[name]().train, platform, key)
        tests = re.findall(r"(?s)\bcond \{(.*?)\} do \{", text)
        counted = (
            r"\s*%\S+ = stablehlo.constant .*\n.*stablehlo.compare +LT, %iterArg\w*, .*\n.*return"
        )
        return [test for test in tests if not re.match(counted, test)]

    assert unknown_loops("cuda") == []
    assert unknown_loops("cpu") != []


@pytest.mark.slow
def test_a_plain_step_takes_the_form_of_the_platform_that_it_is_compiled_for(key):
    learner = RECIPES["sac"]()
    state = jax.eval_shape(learner.init, key)

    def products(platform):
        return lowered(lambda state: learner.step(state), platform, state).count("dot_general")

    with tuning.using(tuning.ACCELERATOR):
        fused = products("cpu")
    assert products("cuda") == products("tpu") == fused < products("cpu") / 2


@pytest.mark.parametrize("length", [1, 2, 13, 64])
def test_returns_by_doubling_are_the_same_and_stop_at_an_ending(length):
    rng = np.random.default_rng(length)
    reward, discount = rng.normal(size=(2, length, 8)).astype(np.float32).clip(-1, 1)
    done = rng.random((length, 8)) < 0.1
    reward[-1, 0], done[-2:-1, 0] = np.nan, True
    with tuning.using(tuning.ACCELERATOR):
        doubled = jax.jit(lambda *x: maths.discounted_returns(*x))(reward, done, discount)
    close(doubled, maths.discounted_returns(reward, done, discount))
    assert np.isnan(doubled).sum() == 1


@pytest.mark.parametrize("limit", [6, 67, 130])
def test_evaluation_in_blocks_counts_the_same_steps(limit, key):
    env = jaxrl.make("CartPole-v1")
    agent = agents.random_agent(env.action_space)
    expected = jaxrl.evaluate(env, agent, key, 16, steps=limit)
    with tuning.using(tuning.ACCELERATOR):
        chex.assert_trees_all_equal(jaxrl.evaluate(env, agent, key, 16, steps=limit), expected)


@pytest.mark.slow
def test_sac_learns_in_an_accelerators_form(key):
    sizes = {"steps": 1500, "warmup_steps": 64, "batch_size": 32, "hidden": (16,)}
    learner = jaxrl.sac(Aim(), learning_rate=0.02, anneal_to=0, **sizes)
    state, _ = trained(learner, tuning.ACCELERATOR, key)
    assert jaxrl.evaluate(Aim(), learner.policy(state), key).returns.mean() > -0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "env", "steps", "least"),
    [
        ("ppo", "CartPole-v1", 200_000, 475),
        ("sac", "Pendulum-v1", 6_000, -200),
        ("grpo", "CartPole-v1", 1_000_000, 475),
    ],
)
def test_presets_learn_in_an_accelerators_form(learner, env, steps, least, tmp_path):
    with tuning.using(tuning.ACCELERATOR):
        runs = [
            jaxrl.run(
                learner, env, steps=steps, seed=seed, out=tmp_path / str(seed), progress=False
            )
            for seed in range(3)
        ]
    returns = [run.summary["eval_return"] for run in runs]
    print(learner, env, returns)
    assert np.median(returns) >= least
