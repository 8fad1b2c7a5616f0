"""The offline presets' medians over seeds; `-s` prints them. Tuning used seeds from 100 up."""

import jax
import numpy as np
import pytest
from scipy.stats import spearmanr

import jaxrl
from jaxrl.envs.cluster import heuristics

pytestmark = pytest.mark.slow
SETS = {"CartPole-v1": "minari/cartpole/expert-v0", "Pendulum-v1": "pendulum_expert_d4rl.hdf5"}


def seeds(learner, env, out, count=5, **settings):
    return jaxrl.sweep(learner, env, seeds=count, out=out, progress=False, **settings)


def median(label, values):
    print(f"\n{label}: median {np.median(values):.2f} of {np.round(values, 2)}")
    return np.median(values)


def median_return(label, sweep):
    return median(label, [member["eval_return"] for member in sweep.summary["members"]])


@pytest.mark.parametrize(
    ("learner", "env", "target"),
    [("bc", "CartPole-v1", 450), ("bc", "Pendulum-v1", -220), ("iql", "Pendulum-v1", -220)],
)
def test_experts_are_matched(learner, env, target, data, tmp_path):
    sweep = seeds(learner, env, tmp_path, data=data("offline") / SETS[env])
    assert median_return(f"{learner} {env}", sweep) >= target


@pytest.fixture(scope="module")
def mix(tmp_path_factory):
    """100 episodes of a trained policy, and 100 random ones."""
    folder = tmp_path_factory.mktemp("mix")
    expert = jaxrl.run("td3", "Pendulum-v1", seed=100, out=folder / "td3", progress=False)
    recorded = jaxrl.runs.collect(expert.folder, "random", episodes=100, out=folder / "mix-v0")
    print(f"\nthe mix's returns: {recorded.returns.reshape(2, -1).mean(1)}")
    return recorded.source


def test_iql_beats_bc_on_a_mix(mix, tmp_path):
    bc, iql = (
        median_return(f"{name} on the mix", seeds(name, "Pendulum-v1", tmp_path / name, data=mix))
        for name in ("bc", "iql")
    )
    assert iql >= max(bc + 200, -220)


def test_dts_return_rises_with_the_request(mix, tmp_path):
    env, requests = jaxrl.make("Pendulum-v1"), np.arange(-1500.0, 0, 200)

    @jax.jit
    def earned(policy, request):
        policy = jaxrl.agents.requesting(policy, request)
        return jaxrl.evaluate(env, policy, jax.random.key(7)).returns.mean()

    sweep = seeds("dt", "Pendulum-v1", tmp_path, 3, data=mix)
    returns = [[earned(policy, x) for x in requests] for policy in map(sweep.policy, range(3))]
    print(f"\nrequested {requests}, earned {np.median(returns, 0).round()}")
    assert median("rank correlation", [spearmanr(requests, x).statistic for x in returns]) >= 0.8


def test_ppo_improves_a_cloned_heuristic(tmp_path):
    name, env = "cluster/deeprm", jaxrl.make("cluster/deeprm")

    def slowdown(policy):
        return jaxrl.evaluate(env, policy, jax.random.key(7)).figures["slowdown"].mean().item()

    recorded = jaxrl.runs.collect("sjf", env=name, out=tmp_path / "sjf-v0")
    clone = jaxrl.run("bc", name, data=recorded.source, out=tmp_path / "bc", progress=False)
    sweep = seeds("ppo", name, tmp_path / "ppo", 3, init_from=clone.folder)
    sjf, cloned = slowdown(heuristics(env)["sjf"]), slowdown(clone.policy)
    print(f"\nslowdown: sjf {sjf:.2f}, its clone {cloned:.2f}")
    assert cloned == pytest.approx(sjf, rel=0.1)
    assert median("after PPO", [slowdown(sweep.policy(n)) for n in range(3)]) <= 0.85 * cloned
