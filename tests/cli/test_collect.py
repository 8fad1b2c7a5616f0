import json

import pytest

pytestmark = pytest.mark.slow


def test_collect_train_and_record_the_result(jaxrl):
    def result(words):
        code, printed, errors = jaxrl(*words.split(), "--json")
        assert code == 0, errors
        return json.loads(printed)

    env, linear = "tests.probes:Bandit", "hidden=[] learning_rate=0.01 beta=1 tau=0.1"
    recorded = result(f"collect random env={env} env.prize=2 --episodes 200 --out pulls")
    assert (recorded["steps"], recorded["mean_return"]) == (200, pytest.approx(1, abs=0.25))
    result(f"train iql {env} env.prize=2 data=pulls steps=1000 {linear} --out run")
    assert result("collect run --out greedy")["mean_return"] == 2
    assert 1 < result("collect run --sample --out sampled")["mean_return"] < 2
    assert result("collect run random --episodes 5 --out both")["episodes"] == 10
    assert result(f"train bc {env} data=[greedy,both] hidden=[] --out clone")["eval_return"] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train bc CartPole-v1", "needs data"),
        ("train bc CartPole-v1 data=absent", "no data set absent"),
        ("train ppo CartPole-v1 data=absent", "Unknown ppo setting 'data'"),
        ("collect random --out set", "Say which env"),
        ("collect sjf env=CartPole-v1 --out set", "Unknown run folder or heuristic 'sjf'"),
    ],
)
def test_mistakes(words, message, jaxrl):
    code, _, errors = jaxrl(*words.split())
    assert code == 2
    assert message in errors
