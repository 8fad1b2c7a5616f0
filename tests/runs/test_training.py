import json

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError, agents
from jaxrl.runs.config.syntax import read_config
from jaxrl.runs.engine import sizing
from jaxrl.runs.storage.metrics_file import read_metrics
from tests.probes import Bandit
from tests.runs.small import small_run


def test_the_folder_holds_config_metrics_checkpoints_and_summary(finished):
    summary = json.loads((finished.folder / "summary.json").read_text())
    assert summary == finished.summary
    assert (summary["steps"], summary["eval_return"]) == (2560, 1)
    assert summary["device"] == jax.devices()[0].device_kind
    assert min(summary["train_seconds"], summary["compile_seconds"]) > 0
    assert read_config(finished.folder / "config.yaml")["gamma"] == 0.99
    rows = read_metrics(finished.folder / "metrics.csv")
    assert [int(row["steps"]) for row in rows] == list(range(128, 2561, 128))
    assert [int(row["steps"]) for row in rows if row["eval_return"]] == [640, 1280, 1920, 2560]
    assert float(rows[0]["first_arm"]) < 0.8 < float(rows[-1]["first_arm"])


def test_a_loaded_policy_keeps_its_normaliser(finished):
    loaded = jaxrl.load(finished.folder)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, finished.policy.variables)
    assert abs(loaded.variables.stats["1_normalizer"]["x"].mean - 1000).max() < 0.1


def test_a_users_own_agent_and_env_must_be_given_again(tmp_path):
    env, agent = Bandit(offset=1000), agents.chain()
    settings = {"steps": 64, "num_envs": 8, "rollout_length": 4, "num_minibatches": 1}
    run = jaxrl.run("ppo", env, agent=agent, out=tmp_path, progress=False, **settings)
    with pytest.raises(UsageError, match="Pass env= again"):
        jaxrl.load(tmp_path)
    with pytest.raises(UsageError, match="Pass agent= again"):
        jaxrl.load(tmp_path, env=env)
    with pytest.raises(UsageError, match="another agent"):
        jaxrl.load(tmp_path, env=env, agent=agents.mlp())
    loaded = jaxrl.load(tmp_path, env=env, agent=agent)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, run.policy.variables)


def test_another_runs_folder_is_never_overwritten(finished):
    def contents():
        return {path: path.read_bytes() for path in finished.folder.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(UsageError, match="seed=0, not seed=1"):
        small_run(finished.folder, seed=1)
    assert contents() == before


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    with pytest.raises(UsageError, match="not a jaxrl run"):
        small_run(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_a_refused_run_leaves_no_folder(tmp_path):
    with pytest.raises(UsageError, match="gamma=99"):
        small_run(tmp_path / "run", gamma=99)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_run_too_big_for_memory_is_refused_and_leaves_its_folder_free(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sizing, "total_memory", lambda: 10)
        with pytest.raises(UsageError, match="Lower num_envs"):
            small_run(tmp_path)
    assert small_run(tmp_path, seed=1).summary["steps"] == 2560


@pytest.mark.slow
def test_a_run_that_diverges_finishes_its_row(tmp_path):
    run = small_run(tmp_path / "run", learning_rate=1e38)
    assert run.summary["diverged_at"] < 4
    assert [row["steps"] for row in read_metrics(run.folder / "metrics.csv")] == ["128"]
