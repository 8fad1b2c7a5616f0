"""Each preset's median over five seeds. Tuning used seeds from 100 up."""

import statistics

import jax
import pytest

import jaxrl
from jaxrl.envs.cluster import heuristics

pytestmark = pytest.mark.slow


def five_runs(learner, env, folder):
    return [
        jaxrl.run(learner, env, seed=seed, out=folder / str(seed), progress=False)
        for seed in range(5)
    ]


@pytest.mark.parametrize(
    ("learner", "env", "target"),
    [
        ("ppo", "CartPole-v1", 475),
        ("grpo", "CartPole-v1", 475),
        ("sac", "CartPole-v1", 475),
        ("ppo", "Acrobot-v1", -90),
        ("ppo", "Pendulum-v1", -170),
        ("sac", "Pendulum-v1", -170),
        ("ppo", "brax/inverted_pendulum", 950),
    ],
)
def test_return(learner, env, target, tmp_path):
    runs = five_runs(learner, env, tmp_path)
    assert statistics.median(run.summary["eval_return"] for run in runs) >= target


def test_the_scheduler_beats_shortest_job_first(tmp_path):
    env = jaxrl.make("cluster/deeprm", load=0.7)

    def slowdown(policy):
        return jaxrl.evaluate(env, policy, jax.random.key(7)).figures["slowdown"].mean().item()

    learned = statistics.median(slowdown(run.policy) for run in five_runs("grpo", env, tmp_path))
    assert learned <= 0.75 * slowdown(heuristics(env)["sjf"])
