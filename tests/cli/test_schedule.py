import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxrl import run, runs
from jaxrl.runs import statistics
from jaxrl.runs.cluster.plots import mean_load
from tests.probes import close

JOBS = "id,submit,run,size\na,100,100,4\n=b,101,50,4\nc,102,10,4\nd,103,20,4\n"
ON_FOUR = "schedule", "jobs.csv", "--processors", 4


@pytest.fixture(autouse=True)
def jobs(jaxrl):
    Path("jobs.csv").write_text(JOBS)


def longest_first(jobs):
    return -jobs.estimate


def test_figures_times_and_plots_of_a_trace(jaxrl):
    policies = f"--policy=SJF,{__name__}:longest_first"
    result = json.loads(jaxrl(*ON_FOUR, policies, "--json", "--out", "o")[1])
    waits = np.array([0, 129, 98, 107])
    close(result["avg_bsld"], np.mean(1 + waits / [100, 50, 10, 20]))
    close([result[k] for k in ("avg_wait", "max_wait", "makespan")], [waits.mean(), 129, 180])
    assert [own["max_wait"] for own in result["policies"].values()] == [129, 168]
    assert (result["dropped"], result["without_estimate"]) == ({}, 4)
    rows = list(csv.DictReader(Path("o/schedule.csv").read_text().splitlines()))
    starts = [(row["job"], row["start"]) for row in rows[:4]]
    assert starts == [("a", "100"), ("'=b", "230"), ("c", "200"), ("d", "210")]
    assert json.loads(Path("o/schedule.json").read_text()) == result
    assert all(np.std(Image.open(f"o/{name}.png")) > 5 for name in ("gantt", "utilisation"))
    assert "replace the trace" in jaxrl("schedule", "o/schedule.csv", *ON_FOUR[2:], "--out=o")[2]


@pytest.mark.slow
def test_the_command_with_its_own_compiler_flags_agrees_with_the_function():
    request = ["schedule", "cluster/trace", "--count", "500", "--policy", "f1", "--json"]
    unset = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    printed = subprocess.check_output([sys.executable, "-m", "jaxrl", *request], env=unset)
    close(
        json.loads(printed)["avg_bsld"], runs.schedule("cluster/trace", "f1", count=500)["avg_bsld"]
    )


def test_sliding_windows_in_a_table(jaxrl):
    _, table, _ = jaxrl(*ON_FOUR, "--policy=fcfs", "--count=2", "--stride=1")
    assert "3 windows of 2 jobs" in table
    assert table.splitlines()[2].split()[:2] == ["fcfs", f"{(2.98 + 5.9 + 1.45 + 3) / 6:.4g}"]


@pytest.mark.slow
def test_a_run_brings_its_rules_to_another_trace_and_overflows_are_shown(jaxrl):
    env = {"name": "cluster/trace", "trace": "jobs.csv", "processors": 4, "count": 3, "slots": 2}
    run(
        "es", env | {"backfill": "none"}, steps=1, num_envs=2, population=2, out="r", progress=False
    )
    Path("jobs.csv").rename("other.csv")
    _, table, _ = jaxrl("schedule", "other.csv", "--processors=5", "--policy=r", "--policy=fcfs")
    assert "5 processors, standard protocol, backfill none" in table
    assert "queue was full" in table
    assert "trained on cluster/trace" in jaxrl("schedule", "cluster/metric", "--policy=r")[2]


@pytest.mark.slow
def test_a_run_does_not_resume_on_changed_jobs(jaxrl):
    settings = "env.trace=jobs.csv env.processors=4 env.count=3 steps=1 num_envs=2 population=2"
    assert jaxrl("train", "es", "cluster/trace", *settings.split(), "--out=r")[0] == 0
    Path("jobs.csv").write_text(JOBS.replace("101,50", "101,500"))
    assert "not those that r trained on" in jaxrl("train", "r/config.yaml", "--out=r")[2]


def test_an_envs_own_jobs_are_those_that_compare_plays():
    env = {"name": "cluster/deeprm", "load": 1.8, "backlog": 2}
    compared = runs.compare("sjf", "packer", episodes=4, env=env)["entries"]["sjf"]
    result = runs.schedule(env.pop("name"), "sjf", episodes=4, **env)
    close(result["avg_bsld"], compared["slowdown"]["mean"], 1e-4)
    assert result["unstarted"] == 4 * compared["dropped"]["mean"] > 0


def test_load_over_time_is_exact():
    spans = np.array([0, 1]), np.array([3, 2]), np.array([0.5, 0.25])
    close(mean_load(*spans, edges=np.array([0, 2, 4])), [0.625, 0.25])


def test_blocks_widen_the_interval_of_overlapping_windows():
    values = np.convolve(np.random.default_rng(0).normal(size=409), np.ones(10), "valid")
    alone, blocked = (statistics.bootstrap_interval(values, statistics.mean, n) for n in (1, 20))
    assert 2 < np.ptp(blocked) / np.ptp(alone) < 4  # √10 in theory


MISTAKES = {
    "jobs.csv": "--processors N",
    "jobs.csv --processors 2": "Job a needs 4 processors",
    "jobs.csv --processors 4 --start 4": "window is empty",
    "jobs.csv --processors 4 --start 0,3 --count 2": "count=2 is more than the 1 jobs",
    "jobs.csv --processors 4 --stride 1": "count=",
    "jobs.csv --processors 4 --policy sfj": "Did you mean 'sjf'",
    "jobs.csv --processors 4 --out jobs.csv": "is a file",
    "jobs.csv sjf": "--policy sjf",
    "jobs.csv --processors 4 --policy numpy:log": "with jax.numpy",
    "deeprm": "cluster/deeprm",
    "cluster/deeprm --backfill easy": "rule for traces",
    "cluster/metrc": "Did you mean 'cluster/metric'",
    "cluster/deeprm ticks=null": "endless",
    "cluster/deeprm --start 3": "windows of a trace",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_mistakes(command, jaxrl):
    code, output, message = jaxrl("schedule", *command.split())
    assert (code, output) == (2, "")
    assert MISTAKES[command] in message


@pytest.mark.slow
def test_a_trace_is_replayed_without_opening_an_accelerator():
    command = [sys.executable, "-m", "jaxrl", *map(str, ON_FOUR), "--policy=sjf", "--json"]
    printed = subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cuda"})
    assert json.loads(printed)["max_wait"] == 129
