import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.runs.analysis.curves_plot import moving_average
from jaxrl.runs.storage.folder import require_run
from tests.probes import close

ENVS = "tests.probes:Bandit", "tests.probes:Combination"
SIZES = {"steps": 512, "num_envs": 8, "rollout_length": 8, "hidden": [4], "eval_episodes": 64}
REQUEST = SIZES | {"seeds": 2, "clip": 0.3, "learning_rate": 0.03, "a2c.learning_rate": 0}
REQUEST |= {"expert_returns": [2, None], "progress": False}


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    return jaxrl.sweep("ppo,a2c", ENVS, out=tmp_path_factory.mktemp("runs") / "b", **REQUEST)


@pytest.mark.slow
class TestAFinishedBenchmark:
    def test_scores_run_from_the_random_return_to_the_experts_or_the_best(self, benchmark):
        scale, returns, scores = (benchmark.summary[x] for x in ("scale", "returns", "scores"))
        low, high = scale[ENVS[0]]
        assert (low, high) == (pytest.approx(0.5, abs=0.15), 2)
        assert returns["ppo"][ENVS[0]] == [1, 1]
        close(scores["ppo"][ENVS[0]], (1 - low) / (2 - low))
        assert max(scores["ppo"][ENVS[1]] + scores["a2c"][ENVS[1]]) == 1
        assert {"curves.png", "benchmark.png"} <= {x.name for x in benchmark.folder.iterdir()}

    def test_a_setting_reaches_the_learners_that_have_it(self, benchmark):
        ppo, a2c = (
            require_run(benchmark.folder / x / "tests-probes-Bandit") for x in ("ppo", "a2c")
        )
        assert (ppo["clip"], ppo["learning_rate"], a2c["learning_rate"]) == (0.3, 0.03, 0)
        assert "clip" not in a2c

    def test_it_continues_by_its_folder_and_refuses_other_settings(self, benchmark, tmp_path):
        copy = shutil.copytree(benchmark.folder, tmp_path / "b")
        (copy / "summary.json").unlink()
        assert jaxrl.sweep(copy, progress=False).summary == benchmark.summary
        before = (copy / "config.yaml").read_text()
        with pytest.raises(UsageError, match=r"holds a run with clip=0\.3"):
            jaxrl.sweep("ppo,a2c", ENVS, out=copy, **REQUEST | {"clip": 0.1})
        for misuse in (jaxrl.load, lambda path: jaxrl.sweep("ppo", ENVS[0], out=path)):
            with pytest.raises(UsageError, match="is a benchmark"):
                misuse(copy)
        assert (copy / "config.yaml").read_text() == before

    def test_curves_have_a_panel_for_each_env_labels_and_a_caption(self, benchmark):
        figure = jaxrl.runs.plot(benchmark.folder, labels=["_mine", "$x$"], smooth=3)
        assert [axes.get_title() for axes in figure.axes] == list(ENVS)
        (legend,) = figure.legends
        assert [text.get_text() for text in legend.texts] == ["_mine (2 seeds)", "$x$ (2 seeds)"]
        assert "95% bootstrap" in legend.get_title().get_text()
        assert "3 logged points" in legend.get_title().get_text()


@pytest.mark.parametrize(
    ("learners", "envs", "settings", "message"),
    [
        ("ppo,dqn", "Pendulum-v1", {}, "dqn on Pendulum-v1: dqn needs a Discrete"),
        ("ppo", "CartPole-v1,CartPol", {}, "Did you mean 'CartPole-v1'"),
        ("ppo,ppo", "CartPole-v1", {}, "two entries of one name"),
        ("ppo,", "CartPole-v1", {}, "needs each learner by name"),
        ("ppo,a2c", "CartPole-v1", {"clp": 1}, "Did you mean 'clip'"),
        ("ppo,a2c", "CartPole-v1", {"expert_returns": [1, 2]}, "for each of CartPole-v1"),
    ],
)
def test_a_mistake_is_refused_before_anything_trains(learners, envs, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        jaxrl.sweep(learners, envs, out=tmp_path / "b", **settings)
    assert not (tmp_path / "b").exists()


def test_smoothing_is_centred():
    close(moving_average([0, 3, 6, 0], 3), [1.5, 3, 3, 3])
    close(moving_average(np.arange(4), 1), np.arange(4))
