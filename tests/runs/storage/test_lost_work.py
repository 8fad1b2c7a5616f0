"""What has been trained is on disk, and what is on disk is read whole or refused by name."""

import errno
import json
import shutil
from pathlib import Path

import jax
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.runs.config.naming import make_env
from jaxrl.runs.config.syntax import read_config, to_yaml
from jaxrl.runs.engine.compiled import CompiledProgram
from jaxrl.runs.kinds.standard.build import make_learner
from jaxrl.runs.kinds.standard.settings import resolve, with_env_defaults
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.runs.storage.metrics_file import read_metrics
from tests.runs.small import AtStep, assert_same_run, crash, small_run


@pytest.mark.slow
@pytest.mark.parametrize("survived", [0, 3, 4])
def test_an_evaluation_that_dies_loses_nothing(survived, finished, tmp_path, monkeypatch):
    evaluate, calls = CompiledProgram.evaluate, []

    def fragile(*arguments, **options):
        calls.append(None)
        return crash() if len(calls) > survived else evaluate(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(CompiledProgram, "evaluate", fragile)
        with pytest.raises(MemoryError):
            small_run(tmp_path)
    assert Checkpoints(tmp_path / "checkpoints").steps()[0] == min(640 * (survived + 1), 2560)
    assert small_run(tmp_path).summary["best"] == finished.summary["best"]
    assert_same_run(tmp_path, finished.folder)


def test_a_row_that_was_logged_after_its_checkpoint_is_not_repeated(finished, tmp_path):
    with pytest.raises(MemoryError):
        small_run(tmp_path, callbacks=[AtStep(1280, crash)])
    assert read_metrics(tmp_path / "metrics.csv")[-1]["steps"] == "1280"
    small_run(tmp_path)
    assert_same_run(tmp_path, finished.folder)
    assert not list(tmp_path.glob("checkpoints/damaged*"))


def test_a_config_that_is_cut_short_anywhere_is_refused_by_name(finished, tmp_path):
    copy = shutil.copytree(finished.folder, tmp_path / "copy")
    text = (copy / "config.yaml").read_text()
    for end in range(0, text.index("  jaxrl:"), 23):
        (copy / "config.yaml").write_text(text[:end])
        for use in (jaxrl.load, jaxrl.run, lambda folder: jaxrl.run(folder / "config.yaml")):
            with pytest.raises(UsageError, match=r"copy/config\.yaml"):
                use(copy)
        assert (copy / "config.yaml").read_text() == text[:end]
    (mine := tmp_path / "mine").mkdir()
    (mine / "config.yaml").write_text(text[: text.index("versions:")])  # a copy to edit
    assert read_config(mine / "config.yaml")["learner"] == "ppo"


QUICK = ("Acrobot-v1", "cluster/cells", "mixer")
ENVS = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name in jaxrl.envs.env_names()
    if "MNIST" not in name
]


@pytest.mark.parametrize("name", ENVS)
def test_every_envs_stored_config_gives_the_same_run_again(name, tmp_path):
    def stored(layers):
        config = resolve(layers)
        config = with_env_defaults(config, env := make_env(config))
        learner = make_learner(config, env)
        state = jax.eval_shape(learner.init, jax.random.key(0))
        return to_yaml(config), jax.tree.leaves(jax.eval_shape(learner.collect, state))

    text, shapes = stored([{"learner": "ppo", "env": name}])
    (tmp_path / "stored.yaml").write_text(text)
    assert stored([read_config(tmp_path / "stored.yaml")]) == (text, shapes)


class Paytable(jaxrl.Env):
    prizes: jax.Array
    observation_space = jaxrl.spaces.Box(0, 1, (1,))
    action_space = jaxrl.spaces.Discrete(2)
    max_steps = 1

    def reset(self, key):
        return (), self.observation_space.zeros()

    def step(self, key, state, action):
        return (), jaxrl.Step(self.observation_space.zeros(), self.prizes[action], True, False)


def test_an_own_envs_array_setting_may_be_indexed_by_the_action(key):
    learner = jaxrl.ppo(Paytable([3, 3]), num_envs=2, rollout_length=2, hidden=())
    assert (jax.jit(lambda: learner.collect(learner.init(key))[1].reward)() == 3).all()


@pytest.mark.parametrize("file", ["summary.json", "sweep.json"])
@pytest.mark.parametrize("content", [{}, [], None])
def test_a_sweeps_emptied_file_is_named(file, content, finished, tmp_path):
    config = (finished.folder / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text("seeds: 2\n" + config)
    whole = {
        "summary.json": {"ranking": [{"best_member": 0, "iqm": 1}]},
        "sweep.json": {"seeds": [0, 1], "trials": [{}], "batches": []},
    }
    for name, stored in (whole | {file: content}).items():
        (tmp_path / name).write_text(json.dumps(stored))
    for use in (jaxrl.load, lambda folder: jaxrl.runs.plot(folder, kind="heatmap")):
        with pytest.raises(UsageError, match=f"{file} is damaged"):
            use(tmp_path)


def test_collecting_onto_a_full_disk_names_the_path_and_leaves_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match=r"Could not write to .*pulls \(No space left"):
        jaxrl.runs.collect("random", env="tests.probes:Bandit", episodes=2, out=tmp_path / "pulls")
    assert not list((tmp_path / "pulls").iterdir())
