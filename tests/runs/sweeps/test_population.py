"""Population-based training."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.runs.config.options import SweepOptions
from jaxrl.runs.storage.lineage import Generation, ancestry
from jaxrl.runs.storage.metrics_file import read_metrics
from jaxrl.runs.sweeps.population import choose_parents, explore
from jaxrl.runs.sweeps.search import Interval
from tests.probes import close
from tests.runs.small import AtStep, assert_same_run, crash


def test_the_worst_and_the_diverged_continue_from_the_best(key):
    scores = jnp.array([3, 7, jnp.nan, 0, 6, 5, 4, 2])
    parents = jax.jit(jax.vmap(lambda key: choose_parents(key, scores, 0.25)))(
        jax.random.split(key, 50)
    )
    assert [set(column.tolist()) for column in parents.T] == [
        {0},
        {1},
        {1, 4},
        {1, 4},
        {4},
        {5},
        {6},
        {7},
    ]
    for level in (1.0, jnp.nan):
        assert choose_parents(key, jnp.full(8, level), 0.25).tolist() == list(range(8))


@pytest.mark.parametrize(
    ("domain", "value", "expected"),
    [
        (Interval("log", 1e-10, 1), 1e-5, [1e-6, 1e-4]),
        (Interval("uniform", 0, 2), 1.9, [1.7, 2]),
        ([4, 1, 2, 8], 2, [1, 4]),
    ],
)
def test_exploring_takes_a_step_either_way_within_the_domain(domain, value, expected, key):
    def explored(resample):
        options = SweepOptions(pbt_resample=resample)
        return jax.jit(lambda: explore(key, jnp.full(500, value, jnp.float32), domain, options))()

    np.testing.assert_allclose(np.unique(explored(0)), expected, rtol=1e-4)
    low, high = domain[1:] if isinstance(domain, Interval) else (1, 8)
    assert low <= explored(1).min() < expected[0] + 1e-6
    assert 0.9 * expected[1] < explored(1).max() <= high


def test_an_ancestry_follows_the_copies():
    generations = [
        Generation(0, [], parents, []) for parents in ([0, 1, 2], [0, 0, 2], [0, 1, 1], [0, 1, 2])
    ]
    assert ancestry(generations, 2) == [0, 1, 2, 2]


def sweep(out, *callbacks, **changes):
    sizes = {"steps": 1280, "num_envs": 8, "rollout_length": 4, "hidden": [], "eval_episodes": 2}
    sizes |= {"log_every": 128, "eval_every": 256, "checkpoint_every": 256, "devices": 2}
    over = {"learning_rate": "log(1e-5, 1e-1)"}
    where = {"out": out, "callbacks": callbacks, "progress": False}
    return jaxrl.sweep(
        "a2c", "tests.probes:Aim", over, search="pbt", **where, **{"trials": 5} | sizes | changes
    )


@pytest.mark.slow
def test_a_population_copies_resumes_exactly_and_is_drawn(tmp_path):
    whole = sweep(tmp_path / "whole")
    with pytest.raises(MemoryError):
        sweep(tmp_path / "cut", AtStep(896, crash))
    resumed = sweep(tmp_path / "cut")
    assert_same_run(whole.folder, resumed.folder, "checkpoints/batch-0")
    assert resumed.summary["populations"] == whole.summary["populations"]

    start, first, second, *_ = whole.summary["populations"][0]["generations"]
    worst, best = np.argsort(first["scores"])[[0, -1]]
    assert first["parents"] == [best if n == worst else n for n in range(5)]
    assert [a != b for a, b in zip(start["settings"], first["settings"], strict=True)] == [
        n == worst for n in range(5)
    ]
    assert second["scores"][worst] > np.median(first["scores"])

    logged = [
        row for row in read_metrics(whole.folder / "metrics.csv") if row["member"] == str(worst)
    ]
    rates = [float(row["setting/learning_rate"]) for row in logged[1:3]]
    assert rates == [each["settings"][worst]["learning_rate"] for each in (start, first)]

    top = whole.summary["members"][whole.summary["ranking"][0]["best_member"]]
    assert [x["steps"] for x in top["schedule"]] == [0, 256, 512, 768, 1024]
    assert top["schedule"][-1]["learning_rate"] == top["settings"]["learning_rate"]
    env = jaxrl.make("tests.probes:Aim")
    close(jaxrl.evaluate(env, whole.policy(), jax.random.key(0), 2).returns[0], top["eval_return"])
    assert (whole.folder / "lineage.png").stat().st_size
    figure = jaxrl.runs.plot(whole.folder, kind="lineage")
    assert [axes.get_ylabel() for axes in figure.axes] == ["evaluation return", "learning_rate"]
    assert not any("$" in label.get_text() for label in figure.axes[1].get_yticklabels())


@pytest.mark.slow
def test_each_seed_is_a_population_of_its_own(tmp_path):
    summary = sweep(tmp_path, seeds=2, trials=4).summary
    assert [x["members"] for x in summary["populations"]] == [[0, 2, 4, 6], [1, 3, 5, 7]]
    returns = np.array([x["eval_return"] for x in summary["members"]]).reshape(4, 2)
    close(summary["ranking"][0]["iqm"], returns.max(0).mean())


@pytest.mark.parametrize("over", [{"hidden": [[2], [4]]}, {"env.prize": [1.0, 2.0]}])
def test_only_the_learners_floats_may_vary(over, tmp_path):
    with pytest.raises(jaxrl.UsageError, match=f"which {next(iter(over))} does not allow"):
        jaxrl.sweep("ppo", "tests.probes:Bandit", over, search="pbt", trials=4, out=tmp_path)


@pytest.mark.slow
def test_a_setting_that_only_starts_the_state_is_refused(tmp_path):
    def held(rate=0.1):
        return optax.inject_hyperparams(optax.sgd)(rate)

    over, more = {"optimizer.rate": [0.1, 0.2]}, {"optimizer": held, "hidden": [], "out": tmp_path}
    with pytest.raises(jaxrl.UsageError, match=r"cannot change optimizer\.rate"):
        jaxrl.sweep("a2c", "tests.probes:Aim", over, search="pbt", trials=4, **more)
