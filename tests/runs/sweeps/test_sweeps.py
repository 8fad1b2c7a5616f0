import json
import math
import shutil

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.runs import statistics
from jaxrl.runs.engine import sizing
from jaxrl.runs.engine.layout import Layout
from jaxrl.runs.kinds.standard.settings import resolve
from jaxrl.runs.requests import gather
from jaxrl.runs.storage.metrics_file import read_metrics
from jaxrl.runs.sweeps.search import Search, parse_sweep
from tests.probes import close
from tests.runs.small import BANDIT, SMALL, AtStep, assert_same_run, crash

OVER = {"learning_rate": [0.0, 0.02], "env.prize": [1.0, math.inf]}


def small_sweep(out, over=OVER, **changes):
    settings = {k: v for k, v in SMALL.items() if k not in over} | {"seeds": 2} | changes
    return jaxrl.sweep("ppo", BANDIT, over, out=out, progress=False, **settings)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return small_sweep(tmp_path_factory.mktemp("sweeps") / "s")


def test_each_member_has_its_own_labelled_stream(swept):
    rows = read_metrics(swept.folder / "metrics.csv")
    for member in swept.summary["members"]:
        own = [row for row in rows if int(row["member"]) == member["member"]]
        assert [int(row["steps"]) for row in own] == list(range(128, 2561, 128))
        labels = {(int(r["seed"]), float(r["learning_rate"]), float(r["env.prize"])) for r in own}
        assert labels == {(member["seed"], *member["settings"].values())}
    assert len(list(swept.folder.glob("tensorboard/*_learning_rate=*_seed=*/events*"))) == 8
    assert swept.summary["devices"] == 4


def test_a_member_equals_the_same_run_alone(swept, finished):
    alone, member = finished.policy.variables, swept.policy(4).variables
    jax.tree.map(lambda a, b: close(a, b, 1e-2), member, alone)
    untrained = jaxrl.load(swept.folder / "0").variables.params
    assert not any(layer["bias"].any() for layer in untrained.values())


def test_poisoned_members_are_named_and_ranked_last(swept):
    assert [m["diverged_at"] for m in swept.summary["members"]] == [None, None, 1, 1] * 2
    ranking = json.loads((swept.folder / "summary.json").read_text())["ranking"]
    assert ranking[0]["settings"] == {"learning_rate": 0.02, "env.prize": 1}
    assert (ranking[0]["iqm"], ranking[0]["interval"]) == (1, [1, 1])
    assert [(row["diverged"], row["iqm"]) for row in ranking[2:]] == [(2, None)] * 2


@pytest.mark.slow
def test_a_sweep_resumes_exactly_and_says_who_diverged(swept, tmp_path, caplog):
    with pytest.raises(MemoryError):
        small_sweep(tmp_path, callbacks=[AtStep(1536, crash)])
    assert "Member 2 (learning_rate=0 env.prize=inf seed=0) turned NaN" in caplog.text
    assert "at iteration 1." in caplog.text
    small_sweep(tmp_path)
    assert_same_run(tmp_path, swept.folder, "checkpoints/batch-0")
    with pytest.raises(UsageError, match="seeds=2, not seeds=3"):
        small_sweep(tmp_path, seeds=3)


def test_a_finished_sweep_reruns_from_its_config_without_training(swept, tmp_path):
    copy = shutil.copytree(swept.folder, tmp_path / "copy")
    jaxrl.sweep(copy / "config.yaml", out=copy, callbacks=[AtStep(2560, crash)], progress=False)
    assert (copy / "summary.json").read_text() == (swept.folder / "summary.json").read_text()


@pytest.mark.parametrize("kind", ["curves", "heatmap", "parallel"])
def test_plots_show_the_trials(kind, swept, tmp_path):
    figure = jaxrl.runs.plot(swept.folder, kind=kind, metric="first_arm", out=tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    if kind == "heatmap":
        assert figure.axes[0].images[0].get_array()[0, 1] == 1
        assert figure.axes[0].images[0].get_array().mask[1].all()
    else:
        assert len(figure.axes[0].lines) == {"curves": 4, "parallel": 4 + 3}[kind]


@pytest.mark.slow
def test_shapes_are_grouped_and_batches_fit_in_memory(tmp_path, monkeypatch):
    over = {"hidden": [[], [4]], "learning_rate": [0.0, 0.02]}
    whole = small_sweep(tmp_path / "whole", over, seeds=3, devices=1)
    monkeypatch.setattr(sizing, "memory_per_device", lambda: 1)
    split = small_sweep(tmp_path / "split", over, seeds=3, devices=4)

    def batches(sweep):
        return [
            b["members"] for b in json.loads((sweep.folder / "sweep.json").read_text())["batches"]
        ]

    assert batches(whole) == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]
    assert batches(split) == [[0, 1, 2, 3], [4, 5], [6, 7, 8, 9], [10, 11]]
    for member in (1, 5, 11):
        weights = whole.policy(member).variables, split.policy(member).variables
        jax.tree.map(lambda a, b: close(a, b, 1e-2), *weights)


@pytest.mark.slow
def test_an_interrupted_optuna_sweep_asks_the_same_trials(tmp_path):
    over = {"learning_rate": "log(1e-5, 1e-1)", "env.prize": "uniform(-1, 1)"}
    settings = {"search": "optuna", "trials": 16, "trials_at_once": 4, "seeds": 1}

    class Stop(jaxrl.runs.Callback):
        def log(self, member, row):
            assert member.index < 13

    with pytest.raises(AssertionError):
        small_sweep(tmp_path / "a", over, callbacks=[Stop()], **settings)
    resumed, calm = (small_sweep(tmp_path / name, over, **settings) for name in "ab")
    assert resumed.summary["members"] == calm.summary["members"]


def search(*overrides):
    return Search.of(resolve(gather("ppo", BANDIT, parse_sweep(overrides))))


def test_commas_make_a_grid_and_brackets_one_value():
    grid = search("gamma=0.9,0.99", "hidden=[8,8],(4)", "activation=relu", "seed=3,7")
    points = [tuple(point.values()) for point in grid.ask([], [])]
    assert points == [(0.9, [8, 8]), (0.9, [4]), (0.99, [8, 8]), (0.99, [4])]
    assert grid.seeds == (3, 7)
    assert parse_sweep(["hidden=[8,8]"]) == {"hidden": [8, 8]}


def test_a_log_range_is_even_in_its_exponent():
    points = search("learning_rate=log(1e-5,1e-1)", "num_epochs=int(1,3)", "trials=2000").ask(
        [], []
    )
    exponents = np.log10([point["learning_rate"] for point in points])
    close(np.quantile(exponents, [0, 0.25, 0.5, 1]), [-5, -4, -3, -1], 0.03)
    assert {point["num_epochs"] for point in points} == {1, 2, 3}


def test_optuna_closes_in_on_the_optimum():
    optuna = search("gamma=uniform(0,1)", "hidden=[4],[8]", "trials=48", "search=optuna")
    done, scores = [], []
    while len(done) < optuna.trials:
        done += optuna.ask(done, scores)
        scores = [-abs(point["gamma"] - 0.8) - (point["hidden"] == [4]) for point in done]
    assert np.median(scores[-16:]) > -0.15


@pytest.mark.parametrize(
    ("over", "changes", "message"),
    [
        ({"gamma": [0.9, 99]}, {}, "gamma=99 is out of range"),
        ({"gamma": "uniform(0.5, 2)"}, {"trials": 1}, "gamma=2 is out of range"),
        ({"gama": [0.9, 1]}, {}, "Did you mean 'gamma'"),
        ({"num_envs": [8, 3], "rollout_length": [4, 1]}, {}, "does not divide"),
        ({"learning_rate": "log(0, 1)"}, {"trials": 4}, "low above 0"),
        ({"learning_rate": "log(1e-4, 1)"}, {}, "--trials"),
        ({"gamma": [0.9, 0.9]}, {}, "twice"),
        ({"eval_every": [1, 2]}, {}, "cannot be swept"),
        ({"gamma": 0.9}, {}, "Give a list"),
        ({}, {"seeds": 10**9}, "1 to 100,000 members"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(over, changes, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        small_sweep(tmp_path / "s", over, **changes)
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("members", "devices", "most", "expected"),
    [(16, 2, 16, (2, 16)), (17, 2, 16, (2, 10)), (3, 4, 8, (3, 3)), (9, 4, 1, (1, 1))],
)
def test_batches_are_even_and_fill_the_devices(members, devices, most, expected):
    assert sizing.even_layout(members, devices, most) == Layout(*expected)


def test_the_interquartile_mean_and_its_interval():
    assert statistics.interquartile_mean([100, 1, 2, 3, 4, -50, 2, 3]) == 2.5
    samples = np.random.default_rng(0).normal(size=(300, 40))
    low, high = statistics.bootstrap_interval(samples, statistics.interquartile_mean)
    assert 0.9 < np.mean((low < 0) & (high > 0)) < 0.99


@pytest.mark.slow
def test_a_damaged_batch_is_trained_again(swept, tmp_path, caplog):
    copy = shutil.copytree(swept.folder, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints" / "batch-0" / "2560" / "d")
    small_sweep(copy)
    assert "2560 is damaged" in caplog.text
    assert_same_run(copy, swept.folder, "checkpoints/batch-0")


def test_optuna_replaces_suggestions_that_are_refused():
    def check(settings):
        if settings["num_minibatches"] not in (1, 2, 4, 8):
            raise UsageError("does not divide")

    asked = search("num_minibatches=int(1,8)", "trials=8", "search=optuna").ask([], [], check)
    assert len(asked) == 8
    assert {point["num_minibatches"] for point in asked} <= {1, 2, 4, 8}


def test_one_member_can_be_plotted(swept):
    assert len(jaxrl.runs.plot(swept.folder / "4").axes[0].lines) == 1


@pytest.mark.slow
def test_steps_may_grow(swept, tmp_path):
    copy = shutil.copytree(swept.folder, tmp_path / "copy")
    assert {member["steps"] for member in small_sweep(copy, steps=3200).summary["members"]} == {
        3200
    }
    rows = [row for row in read_metrics(copy / "metrics.csv") if row["member"] == "5"]
    assert [int(row["steps"]) for row in rows] == list(range(128, 3201, 128))
