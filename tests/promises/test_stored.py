"""What users stored with a release opens whole in every later one.

`tools/store.py` wrote these. Release 0.1.0 wrote `format-1`, and `release-0.1.0`, whose runs are on
inputs that later releases read more closely.
"""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl.language.sql.groups import Groups
from jaxrl.language.sql.schema import Database
from jaxrl.runs.config.syntax import read_config
from jaxrl.runs.storage.metrics_file import read_metrics
from tests.cli.conftest import jaxrl as command  # noqa: F401
from tests.language import tiny
from tools.store import HERE, RUNS, STORED

LOOPS = ["on_policy", "off_policy", "offline", "population"]
COMPOSITE = ["stages", "sequence", "design"]
RELEASES = sorted(path.name for path in STORED.iterdir())
NAMES = [*RUNS, "swf", "shared_ids", "eligible_flags"]


def in_each_release(*names, quick=()):
    """Run a test on those of these that each release has stored. The quick ones are the oldest."""
    cases = [(x, name) for name in names for x in RELEASES if (STORED / x / name).exists()]
    firsts = [next(case for case in cases if case[1] == name) for name in quick]
    marks = {case: [] if case in firsts else [pytest.mark.slow] for case in cases}
    return pytest.mark.parametrize(
        ("release", "name"), [pytest.param(*case, marks=marks[case]) for case in cases]
    )


@pytest.fixture
def release():
    return "format-1"


@pytest.fixture
def stored(release, tmp_path):
    folder = shutil.copytree(STORED / release, tmp_path / "stored")
    shutil.copytree(tiny.folder(), folder / "model")
    for path in [*folder.rglob("config.yaml"), *folder.rglob("*.json")]:
        path.write_text(path.read_text().replace(HERE, str(folder)))
    return folder


def test_this_release_has_stored_a_run_of_each_kind():
    assert {path.name for path in (STORED / f"release-{jaxrl.__version__}").iterdir()} > set(RUNS)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@in_each_release(*(x for x in NAMES if x != "imitation"), quick=[*LOOPS, "multi_agent"])
def test_a_run_earns_what_it_earned(name, stored, command):  # noqa: F811
    episodes = read_config(stored / name / "config.yaml").get("eval_episodes", 128)
    options = ["--episodes", episodes, "--json", *(["--sample"] if name == "language" else [])]
    code, output, message = command("eval", stored / name, *options)
    assert code == 0, message
    earned = summary(stored / name / ("task_2" if name == "sequence" else ""))["eval_return"]
    tolerance = 2e-3 if name == "placement" else 1e-4  # rounding decides between nodes that tie
    assert json.loads(output)["mean_return"] == pytest.approx(earned, rel=tolerance)


@in_each_release(*(x for x in NAMES if x not in COMPOSITE), "sweep", "pbt", quick=[*LOOPS, "sweep"])
def test_training_goes_on_from_the_checkpoint(name, stored):
    folder, train = stored / name, jaxrl.sweep if name in ("sweep", "pbt") else jaxrl.run
    rows, begun = read_metrics(folder / "metrics.csv"), []
    steps = int(rows[-1]["steps"])

    class Start(jaxrl.runs.Callback):
        def start(self, member, steps):
            begun.append(steps)

    train(folder, steps=2 * steps, out=folder, callbacks=[Start()], progress=False)
    after = read_metrics(folder / "metrics.csv")
    assert set(begun) == {steps}
    assert all(any(row.items() <= x.items() for x in after) for row in rows)  # columns may be added
    assert int(after[-1]["steps"]) == 2 * steps


@in_each_release(*COMPOSITE, quick=["stages"])
def test_finished_stages_are_kept(name, stored):
    before = summary(stored / name)
    after = jaxrl.run(stored / name, out=stored / name, progress=False).summary
    assert after["train_seconds"] == pytest.approx(before["train_seconds"])
    assert after["eval_return"] == pytest.approx(before["eval_return"], rel=1e-4)


@in_each_release("benchmark", "language_sweep")
def test_a_finished_sweep_of_runs_is_kept_and_drawn(name, stored):
    before, part = summary(stored / name), "scores" if name == "benchmark" else "ranking"
    (stored / name / "summary.json").unlink()
    jaxrl.sweep(stored / name, progress=False)
    assert summary(stored / name)[part] == before[part]
    assert len(jaxrl.runs.plot(stored / name).legends[0].texts) == 2


@in_each_release("tuned")
def test_a_tuned_priority_schedules_as_it_did(name, stored):
    before = json.loads((stored / name / "schedule.json").read_text())
    windows = {"start": tuple(before["starts"]), "count": before["jobs"] // len(before["starts"])}
    after = jaxrl.runs.schedule(
        stored / "jobs.csv",
        [stored / name / "priority.json"],
        cluster=stored / "nodes.csv",
        **windows,
    )
    assert after["bsld_by_window"] == pytest.approx(before["policies"]["tuned"]["bsld_by_window"])


@in_each_release("buffer.db", quick=["buffer.db"])
def test_a_sql_buffer_gives_its_groups(name, stored):
    database = Database(str(stored / name), tiny.model().agent)
    (group,) = Groups(database).take(1, 0, 1, 2)
    assert [(x.task, x.tokens, x.reward) for x in group] == [("task", [6], 0), ("task", [6], 1)]


@in_each_release("gymnasium/simulator.json")
def test_a_simulators_run_loads_without_the_simulator(name, stored, monkeypatch):
    monkeypatch.setattr("gymnasium.make", None)
    policy = jaxrl.load((stored / name).parent)
    assert policy.act(policy.initial_carry, np.zeros(3, np.float32))[1].shape == (1,)


@in_each_release("sweep", quick=["sweep"])
def test_a_sweep_gives_each_member(name, stored):
    first, second = (jaxrl.load(stored / name, member=n).variables.params for n in range(2))
    alone = jaxrl.load(stored / "on_policy").variables.params
    assert first.keys() == second.keys() == alone.keys()
    assert str(first) != str(second)


@in_each_release("experience.jsonl", quick=["experience.jsonl"])
def test_collected_experience_is_read_whole(name, stored):
    groups = jaxrl.language.read_experience(stored / name).groups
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
