import os
import shutil
import signal
import threading

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxrl
from jaxrl import UsageError
from jaxrl.runs import Interrupted
from jaxrl.runs.config.syntax import read_config
from jaxrl.runs.engine.scoring import episodes_key
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.runs.storage.metrics_file import read_metrics
from tests.runs.small import AtStep, assert_same_run, crash, small_run, stored_arrays


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "copy")


def test_a_crash_then_a_signal_change_no_bit_and_no_row(finished, tmp_path):
    with pytest.raises(MemoryError):
        small_run(tmp_path, callbacks=[AtStep(1024, crash)])
    with (tmp_path / "metrics.csv").open("a") as log:
        log.write("0,0,11")  # a row that the crash cut short
    assert Checkpoints(tmp_path / "checkpoints").steps() == [640]

    # Python delivers signals only to the main thread, which a test worker may not be running in.
    if threading.current_thread() is threading.main_thread():
        with pytest.raises(Interrupted):
            small_run(
                tmp_path, callbacks=[AtStep(1408, lambda: signal.raise_signal(signal.SIGTERM))]
            )
        assert Checkpoints(tmp_path / "checkpoints").steps()[0] == 1408

    small_run(tmp_path)
    assert_same_run(tmp_path, finished.folder)
    events = EventAccumulator(str(tmp_path / "tensorboard" / "0_seed=0")).Reload()
    assert [event.step for event in events.Scalars("first_arm")] == list(range(128, 2561, 128))


@pytest.mark.parametrize("damage", ["cut short", "bytes changed", "index gone"])
def test_a_damaged_checkpoint_is_passed_over_aloud(damage, copy, caplog):
    newest = copy / "checkpoints" / "2560"
    files = [path for path in newest.rglob("*") if path.is_file() and path.parent.name == "d"]
    for path in files:
        data = path.read_bytes()
        flipped = bytes(byte ^ (index % 16 == 15) for index, byte in enumerate(data))
        path.write_bytes({"cut short": data[:20], "bytes changed": flipped}.get(damage, data))
    if damage == "index gone":
        (newest / "_CHECKPOINT_METADATA").unlink()
    tree, _ = Checkpoints(copy / "checkpoints").restore(np.int32(0), "progress.state.clock")
    assert tree == 1920 // 32
    assert "2560 is damaged" in caplog.text


@pytest.mark.slow
def test_resuming_repairs_a_damaged_end(finished, copy):
    shutil.rmtree(copy / "checkpoints" / "2560" / "d")
    small_run(copy)
    assert_same_run(copy, finished.folder)
    assert (copy / "checkpoints" / "damaged-2560").is_dir()


def test_a_full_disk_leaves_earlier_checkpoints_whole(tmp_path, monkeypatch):
    checkpoints = Checkpoints(tmp_path)
    for steps in (1, 2, 3):
        checkpoints.save(steps, {"x": np.full(2, steps), "empty": np.zeros(0)}, {}, keep=2)

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(ocp.Checkpointer, "save", full)
    with pytest.raises(OSError, match=r"No space left.*Earlier checkpoints are intact"):
        checkpoints.save(4, {"x": np.full(2, 4)}, {}, keep=2)
    assert sorted(os.listdir(tmp_path)) == ["2", "3"]
    assert checkpoints.restore({"x": np.zeros(2, int), "empty": np.zeros(0)})[0]["x"][0] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.5}, "learning_rate=0.02, not learning_rate=0.5"),
        ({"steps": 640}, "steps=2560, not steps=640"),
        ({"env.prize": 2}, "env.prize"),
    ],
)
def test_a_changed_config_is_refused_by_name(change, message, finished):
    with pytest.raises(UsageError, match=message):
        small_run(finished.folder, **change)


def test_steps_may_grow_and_schedules_keep_their_horizon(copy):
    assert small_run(copy, steps=3200).summary["steps"] == 3200
    assert read_config(copy / "config.yaml")["anneal_steps"] == 2560
    steps = [int(row["steps"]) for row in read_metrics(copy / "metrics.csv")]
    assert steps == list(range(128, 3201, 128))
    assert Checkpoints(copy / "checkpoints").steps() == [3200, 2560, 1920]


@pytest.mark.slow
def test_counts_stay_exact_past_two_to_the_31(tmp_path):
    start = 2**31 - 10
    sizes = {"num_envs": 2, "rollout_length": 1, "num_minibatches": 1, "log_every": 4096}
    sizes |= {"eval_every": 2**32, "checkpoint_every": 2**32, "anneal_steps": start + 4096}
    small_run(tmp_path, steps=2, anneal_to=0, **sizes)
    arrays = stored_arrays(tmp_path)
    counters = [name for name in arrays if name.endswith((".clock", ".count"))]
    arrays |= dict.fromkeys(counters, np.int32(start // 2))
    notes = {"train_seconds": 0, "compile_seconds": 0}
    Checkpoints(tmp_path / "checkpoints").save(start, arrays, notes, keep=2)

    assert (
        small_run(tmp_path, steps=start + 4096, anneal_to=0, **sizes).summary["steps"]
        == 2_147_487_734
    )
    assert read_metrics(tmp_path / "metrics.csv")[-1]["steps"] == "2147487734"
    after = stored_arrays(tmp_path)
    assert {2 * int(after[name]) for name in counters} == {2_147_487_734}
    weights = [name for name in arrays if ".params." in name]
    assert max(abs(after[name] - arrays[name]).max() for name in weights) < 1e-3  # fully annealed


def test_a_checkpoint_opens_though_the_metrics_have_other_names(tmp_path):
    def tree(value, *names):
        tallies = dict.fromkeys(names, np.float32(value))
        return {"progress": {"state": np.float32(value), "tallies": tallies}}

    Checkpoints(tmp_path).save(1, tree(2, "kept", "old"), {}, keep=1)
    restored, _ = Checkpoints(tmp_path).restore(tree(5, "kept", "new"))
    assert restored["progress"] == {"state": 2, "tallies": {"kept": 2, "new": 0}}


def test_a_second_process_is_refused(tmp_path):
    with folder.claimed(tmp_path, {}), pytest.raises(UsageError, match="Another process"):
        small_run(tmp_path)


@pytest.mark.slow
def test_init_from_starts_with_another_runs_weights(finished, tmp_path):
    run = small_run(tmp_path / "a", init_from=finished.folder, learning_rate=0, seed=1)
    weights = run.policy.variables.params, finished.policy.variables.params
    jax.tree.map(np.testing.assert_array_equal, *weights)
    with pytest.raises(UsageError, match="another agent"):
        small_run(tmp_path / "b", init_from=finished.folder, hidden=[4])


def test_the_best_weights_are_kept_and_chosen_on_other_episodes(finished):
    rows = [row for row in read_metrics(finished.folder / "metrics.csv") if row["eval_return"]]
    top = max(reversed(rows), key=lambda row: float(row["eval_return"]))
    assert finished.summary["best"]["steps"] == int(top["steps"])
    seen = jaxrl.load(finished.folder, best=True).variables.stats["1_normalizer"]["x"].size
    assert seen == int(top["steps"])
    keys = [episodes_key(0, for_selection=flag) for flag in (False, True)]
    assert keys[0] != keys[1]


@pytest.mark.slow
def test_a_new_rate_a_new_seed_and_a_restore_compile_nothing_new(finished, copy, tmp_path):
    cache = os.environ["JAX_COMPILATION_CACHE_DIR"]
    misses = []

    def listen(event, **_):
        misses.append(event) if event.endswith("cache_misses") else None

    shutil.rmtree(copy / "checkpoints" / "2560")
    jax.monitoring.register_event_listener(listen)
    try:
        small_run(copy)
        small_run(tmp_path / "other", learning_rate=0.001, seed=3)
    finally:
        jax.monitoring.unregister_event_listener(listen)
    assert any("advance" in name for name in os.listdir(cache))
    assert misses == []
