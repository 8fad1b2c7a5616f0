"""How the host drives an accelerator, tried on the CPU."""

import itertools
import signal

import numpy as np
import pytest

import jaxrl
from jaxrl.core.devices import tuning
from jaxrl.runs.engine import loop
from jaxrl.runs.storage.metrics_file import read_metrics
from tests.runs.small import AtStep, assert_same_run, small_run

# 640 iterations of 4 steps, so a call is a block of 4. A row is 10 iterations.
QUEUED = {"steps": 20_480, "log_every": 320, "eval_every": 10_240, "checkpoint_every": 10_240}


@pytest.fixture(autouse=True)
def as_on_an_accelerator():
    with tuning.using(tuning.ACCELERATOR):
        yield


@pytest.mark.slow
def test_the_host_waits_once_in_64_iterations_and_logs_every_row(tmp_path, monkeypatch):
    waits, advance = [0], loop.Loop._advance

    def noted(self, *arguments):
        result = advance(self, *arguments)
        waits.append(self.iteration)
        return result

    monkeypatch.setattr(loop.Loop, "_advance", noted)
    monkeypatch.setattr(loop, "_CHUNK_SECONDS", 0)
    monkeypatch.setattr(loop, "_LONGEST_CHUNK_SECONDS", 10**6)
    run = small_run(tmp_path / "run", **QUEUED)
    # The first chunk measures the speed, and an evaluation ends one.
    short = [end for start, end in itertools.pairwise(waits) if end - start < 64]
    assert set(short) <= {4, 320, 640}
    rows = read_metrics(run.folder / "metrics.csv")
    assert [int(row["iterations"]) for row in rows] == list(range(10, 641, 10))
    assert {row["episodes"] for row in rows} == {"320"}
    assert [row["iterations"] for row in rows if row["eval_return"]] == ["320", "640"]
    assert np.isclose(run.summary["eval_return"], 1)


@pytest.mark.slow
def test_a_stopped_run_goes_on_to_the_same_end(tmp_path):
    stop = AtStep(320, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(jaxrl.runs.Interrupted):
        small_run(tmp_path / "stopped", callbacks=[stop], **QUEUED)
    assert len(read_metrics(tmp_path / "stopped" / "metrics.csv")) < 64
    for name in ("stopped", "whole"):
        small_run(tmp_path / name, **QUEUED)
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")
