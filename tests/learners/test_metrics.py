import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import agents, objectives as obj
from jaxrl.core.stepping.evaluation import Evaluation
from jaxrl.runs.engine.scoring import report
from tests.envs.simulators import Counter
from tests.probes import Bandit, TwoStates

FIGURES = {"entropy": 7, "info/entropy": 8, "steps": 9, "info/steps": 10, "loss/value_loss": 11}


class Clashing(Bandit):
    def step(self, key, obs, action):
        obs, step = super().step(key, obs, action)
        return obs, step._replace(info=FIGURES)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda env: jaxrl.ppo(env, num_envs=4, rollout_length=2, hidden=()),
        lambda env: jaxrl.grpo(env, num_envs=32, hidden=(), objective=obj.recipes.dapo()),
    ],
)
def test_an_envs_figure_and_a_metric_of_one_name_are_both_logged(build, key):
    learner = build(Clashing())
    metrics = jax.jit(lambda: learner.step(learner.init(key))[1])()
    assert metrics["entropy"] == pytest.approx(np.log(2), abs=0.02)
    assert (metrics["info/entropy"], metrics["info/info/entropy"]) == (8, 7)
    assert set(FIGURES.values()) <= {float(x) for x in metrics.values()}


def test_a_report_hides_no_figure():
    found = report(Evaluation(np.ones(2), np.ones(2), {"episodes": np.full(2, 7.0)}))
    assert (found["episodes"], found["info/episodes"]) == (2, 7)


@pytest.mark.slow
def test_debug_nans_passes_over_metrics_that_have_no_value(key):
    env, simulator = TwoStates(), jaxrl.from_gymnasium(Counter, max_steps=3)
    with jax.debug_nans(True):
        for each in (env, simulator):
            learner = jaxrl.a2c(each, steps=4, num_envs=2, rollout_length=1, hidden=())
            train = jax.jit(learner.train) if each is env else learner.train
            assert train(key)[1]["episodes"][0] == 0
        assert jaxrl.evaluate(env, agents.random_agent(env.action_space), key, 1).returns == 5
