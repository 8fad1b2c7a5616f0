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


def slowdown(env, policy):
    return jaxrl.evaluate(env, policy, jax.random.key(7)).figures["slowdown"].mean().item()


@pytest.mark.parametrize(
    ("learner", "env", "target"),
    [
        ("ppo", "CartPole-v1", 475),
        ("grpo", "CartPole-v1", 475),
        ("sac", "CartPole-v1", 475),
        *[(learner, "CartPole-v1", 450) for learner in ("reinforce", "a2c", "dqn", "pqn")],
        *[(learner, "CartPole-v1", 450) for learner in ("c51", "qrdqn", "iqn")],
        *[(learner, "Pendulum-v1", -180) for learner in ("crossq", "droq", "tqc")],
        ("ddpg", "Pendulum-v1", -180),
        ("td3", "Pendulum-v1", -180),
        ("pqn", "Breakout-MinAtar", 40),
        ("ppo", "Acrobot-v1", -90),
        ("ppo", "Pendulum-v1", -170),
        ("sac", "Pendulum-v1", -170),
        ("ppo", "brax/inverted_pendulum", 950),
    ],
)
def test_return(learner, env, target, tmp_path):
    returns = [run.summary["eval_return"] for run in five_runs(learner, env, tmp_path)]
    print(learner, env, returns)
    assert statistics.median(returns) >= target


def test_the_scheduler_beats_shortest_job_first(tmp_path):
    env = jaxrl.make("cluster/deeprm", load=0.7)
    runs = five_runs("grpo", env, tmp_path)
    learned = statistics.median(slowdown(env, run.policy) for run in runs)
    assert learned <= 0.75 * slowdown(env, heuristics(env)["sjf"])


def test_ppo_learns_to_place_jobs_on_machines():
    env = jaxrl.make("cluster/metric", n_machines=2, n_jobs=10)
    learner = jaxrl.ppo(env, steps=60_000, learning_rate=1e-3)
    train = jax.jit(learner.train)
    policies = [learner.policy(train(jax.random.key(seed))[0]) for seed in range(3)]
    learned = statistics.median(slowdown(env, policy) for policy in policies)
    assert learned <= 1.05 * slowdown(env, heuristics(env)["sjf"])
