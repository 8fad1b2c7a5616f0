"""What users stored with a release opens whole in every later one. `tools/store.py` wrote these."""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl.runs.config.syntax import FORMAT, read_config
from jaxrl.runs.storage.metrics_file import read_metrics
from tests.cli.conftest import jaxrl as command  # noqa: F401
from tests.language import tiny
from tests.probes import quick_only
from tools.store import HERE, RUNS, STORED

LOOPS = ["on_policy", "off_policy", "offline", "population"]
SCORED = [name for name in RUNS if name != "imitation"]


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def stored(request, tmp_path):
    folder = shutil.copytree(STORED / f"format-{request.param}", tmp_path / "stored")
    shutil.copytree(tiny.folder(), folder / "model")
    for path in folder.rglob("config.yaml"):
        path.write_text(path.read_text().replace(HERE, str(folder)))
    return folder


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.parametrize("name", quick_only(SCORED, *LOOPS))
def test_a_run_earns_what_it_earned(name, stored, command):  # noqa: F811
    episodes = read_config(stored / name / "config.yaml").get("eval_episodes", 128)
    options = ["--episodes", episodes, "--json", *(["--sample"] if name == "language" else [])]
    code, output, message = command("eval", stored / name, *options)
    assert code == 0, message
    earned = summary(stored / name / ("task_2" if name == "sequence" else ""))["eval_return"]
    assert json.loads(output)["mean_return"] == pytest.approx(earned, rel=1e-4)


@pytest.mark.parametrize(
    "name", quick_only([*LOOPS, "sweep", "language", "imitation"], *LOOPS, "sweep")
)
def test_training_goes_on_from_the_checkpoint(name, stored):
    folder, train = stored / name, jaxrl.sweep if name == "sweep" else jaxrl.run
    rows, begun = read_metrics(folder / "metrics.csv"), []
    steps = int(read_config(folder / "config.yaml")["steps"])

    class Start(jaxrl.runs.Callback):
        def start(self, member, steps):
            begun.append(steps)

    train(folder, steps=2 * steps, out=folder, callbacks=[Start()], progress=False)
    after = read_metrics(folder / "metrics.csv")
    assert set(begun) == {steps}
    assert all(row in after for row in rows)
    assert int(after[-1]["steps"]) == 2 * steps


@pytest.mark.parametrize("name", quick_only(["stages", "sequence", "design"], "stages"))
def test_finished_stages_are_kept(name, stored):
    before = summary(stored / name)
    after = jaxrl.run(stored / name, out=stored / name, progress=False).summary
    assert after["train_seconds"] == pytest.approx(before["train_seconds"])
    assert after["eval_return"] == pytest.approx(before["eval_return"], rel=1e-4)


def test_a_sweep_gives_each_member(stored):
    first, second = (jaxrl.load(stored / "sweep", member=n).variables.params for n in range(2))
    alone = jaxrl.load(stored / "on_policy").variables.params
    assert first.keys() == second.keys() == alone.keys()
    assert str(first) != str(second)


def test_collected_experience_is_read_whole(stored):
    groups = jaxrl.language.read_experience(stored / "experience.jsonl").groups
    assert [len(group) for group in groups] == [4] * 4


def test_a_data_set_is_read_whole(stored):
    data = jaxrl.data.read(stored / "data-v0")
    assert (data.episodes, data.steps, int(data.truncated.sum())) == (3, 24, 3)
    np.testing.assert_allclose(data.returns, [-46.623184, -65.57229, -29.438341], rtol=1e-5)


def test_a_run_resumes_after_its_data_has_moved_unless_the_data_changed(stored):
    folder, moved = stored / "offline", (stored / "data-v0").rename(stored / "moved-v0")
    with pytest.raises(jaxrl.UsageError, match="data set has changed"):
        jaxrl.run(folder, data=[moved, moved], out=folder, progress=False)
    resumed = jaxrl.run(folder, data=moved, steps=96, out=folder, progress=False)
    assert resumed.summary["steps"] == 96


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ("compare stored/language random", "holds a language model"),
        ("schedule cluster/deeprm --policy stored/language", "holds a language model"),
        ("collect stored/sequence --out new-v0", "a policy for each task"),
        ("train stored/stages/light steps=128", "is a part of stored/stages."),
        ("sweep stored/sweep/1", "is a part of stored/sweep."),
        ("train stored/stages gamma=0.5", "as it is: jaxrl train stored/stages\n"),
        ("eval stored/design --member 7", "has no member 7"),
    ],
)
def test_a_command_that_does_not_fit_the_run_says_why(request_, cause, stored, command):  # noqa: F811
    code, _, message = command(*request_.split())
    assert code == 2
    assert cause in message


def test_each_stage_has_a_curve(stored):
    (axes,) = jaxrl.runs.plot(stored / "stages").axes
    assert len(axes.lines) == 2


@pytest.mark.slow
def test_a_design_is_compared_and_collected_in_its_own_env(stored):
    folder = stored / "design"
    episodes = jaxrl.runs.collect(folder, episodes=8, seed=1, out=stored / "new-v0")
    entries = jaxrl.runs.compare(folder, "random", episodes=8)["entries"]
    assert entries[str(folder)]["return"]["mean"] > entries["random"]["return"]["mean"]
    assert episodes.episodes == 8
