"""Each preset's median over five seeds. Tuning used seeds from 100 up."""

import math
import statistics

import jax
import pytest

import jaxrl
from jaxrl.envs.cluster import heuristics
from jaxrl.runs.storage.metrics_file import read_metrics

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


def steps_to_reach(target, learner, folder, **settings):
    """The median over five seeds of the first evaluation on Pendulum that reaches the target."""
    firsts = []
    for seed in range(5):
        where = {"out": folder / f"{learner}-{seed}", "progress": False}
        run = jaxrl.run(learner, "Pendulum-v1", seed=seed, eval_every=200, **where, **settings)
        rows = [row for row in read_metrics(run.folder / "metrics.csv") if row["eval_return"]]
        reached = (int(row["steps"]) for row in rows if float(row["eval_return"]) >= target)
        firsts.append(next(reached, math.inf))
    return statistics.median(firsts)


def test_droq_needs_at_most_half_of_sacs_steps(tmp_path):
    alike = {"steps": 6000, "anneal_steps": 20_000, "warmup_steps": 200, "temperature": 0.1}
    assert (
        steps_to_reach(-180, "droq", tmp_path) <= steps_to_reach(-180, "sac", tmp_path, **alike) / 2
    )


def test_random_network_distillation_solves_a_deep_sea_that_ppo_does_not():
    env = jaxrl.make("DeepSea-bsuite", size=16)

    def solved(learner):
        train = jax.jit(learner.train)
        policies = [learner.policy(train(jax.random.key(seed))[0]) for seed in range(5)]
        returns = [jaxrl.evaluate(env, x, jax.random.key(0), 1).returns.item() for x in policies]
        print([round(x, 2) for x in returns])
        return sum(x > 0.9 for x in returns)

    plain = jaxrl.ppo(env, steps=200_000)
    assert (
        solved(plain.with_parts(jaxrl.objectives.rnd(env, 0.1, learning_rate=0.01, updates=4))) >= 4
    )
    assert solved(plain) <= 1


def test_simba_learns_with_normalised_rewards(tmp_path):
    networks = {"agent": "simba", "critic": {"name": "simba", "reads_action": True}, "hidden": [32]}
    settings = networks | {"transform": "normalize_rewards", "steps": 8000, "progress": False}
    runs = [
        jaxrl.run("sac", "Pendulum-v1", seed=n, out=tmp_path / str(n), **settings) for n in range(3)
    ]
    assert statistics.median(run.summary["eval_return"] for run in runs) >= -180
