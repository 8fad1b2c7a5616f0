"""Each script's short form, against what its task allows and what is known of its baselines."""

import json
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import pytest

FILES = sorted((Path(__file__).parents[1] / "experiments").glob("*.py"))
SCRIPTS = [path for path in FILES if "__main__" in path.read_text()]


def is_cartpole_return(x):
    return 8 <= x <= 500  # the pole takes at least 8 steps to fall


def compare_objectives(summary, out):
    first, second = summary["ranking"]
    assert first["score"] > second["score"] > 15  # random play earns 22
    assert all(is_cartpole_return(x["final_worst"]) for x in (first, second))


def continual(summary, out):
    assert (summary["scratch"]["size"], summary["finetune"]["size"]) == (2, 1)
    assert summary["scratch"]["forgetting"] == summary["scratch"]["forward_transfer"] == 0
    assert 1 <= summary["finetune"]["average_performance"] <= 100


def deeprm_load(summary, out):
    sjf = [by_name["sjf"]["slowdown"] for by_name in summary.values()]
    assert sjf == sorted(sjf)
    assert summary["0.7"]["sjf"]["slowdown"] == pytest.approx(2.97, rel=0.2)
    assert summary["1.5"]["packer"]["slowdown"] > 2 * summary["1.5"]["sjf"]["slowdown"]


def deeprm_stream(summary, out):
    assert 1 < summary["sjf"]["slowdown"] < summary["packer"]["slowdown"]
    assert summary["es, seed 0"]["slowdown"] >= 1


def digits(summary, out):
    assert len(summary) == 2
    assert all(0.7 < accuracy <= 1 for accuracy in summary.values())  # a guess gets 0.1


def grpo_cluster(summary, out):
    slowdown = {name: x["slowdown"] for name, x in summary["schedulers"].items()}
    assert 1 < slowdown["hold_long_jobs"] < slowdown["sjf"] < slowdown["packer"]
    assert summary["steps"] >= 16_384


def held_out_accuracy(summary, out):
    assert 0 <= summary["accuracy_before"] < 0.6  # or there would be little to learn
    assert 0 <= summary["accuracy_after"] <= 1


def learned_priority(summary, out):
    slowdown = summary["slowdown"]
    assert len(slowdown) == 8
    assert 1 <= min(slowdown.values()) <= slowdown["learned"] < slowdown["fcfs"]


def meta_gradient(summary, out):
    assert summary["fixed"]["last_rate"] == pytest.approx(2e-5)
    assert summary["tuned"]["last_rate"] > 1.05 * summary["fixed"]["last_rate"]


def mixer(summary, out):
    designs = summary["designs"]
    assert designs["Controller"]["rms"] == pytest.approx(0.763, rel=0.1)
    assert designs["Controller"]["rms"] < designs["PID"]["rms"]


def swept(trials):
    def check(summary, out):
        returns = sorted((x["eval_return"] for x in summary["members"]), reverse=True)
        assert [x["iqm"] for x in summary["ranking"]] == pytest.approx(returns)
        assert len(returns) == trials
        assert all(map(is_cartpole_return, returns))
        assert returns[0] > returns[-1]

    return check


def ppo_cartpole(summary, out):
    assert len(set(summary["by_seed"])) == 5
    assert summary["eval_return"] == sorted(summary["by_seed"])[2] > 50  # random play earns 22


def sac_pendulum(summary, out):
    free, *_, charged = summary["by_weight"]
    assert charged["effort"] < free["effort"]
    assert -2000 < summary["eval_return"] < -100


def trace_holdout(summary, out):
    replayed = json.loads((out / "schedule.json").read_text())["policies"]
    assert summary.keys() < replayed.keys()
    assert all(any(weights.values()) for weights in summary.values())
    assert 1 <= replayed["sjf"]["avg_bsld"] < replayed["fcfs"]["avg_bsld"]


language_addition = picture_shapes = tool_agent = held_out_accuracy
own_learner, sweep = swept(4), swept(12)


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_each_script_gives_sound_results_and_draws_them(script, tmp_path):
    subprocess.run([sys.executable, script, "--quick", "--out", "out"], cwd=tmp_path, check=True)
    out = tmp_path / "out"
    globals()[script.stem](json.loads((out / "summary.json").read_text()), out)
    pictures = [matplotlib.image.imread(path) for path in out.glob("*.png")]
    assert pictures
    assert all((x[..., :3] < 1).any(-1).mean() > 0.01 for x in pictures)  # not blank
