"""`jaxrl schedule` on nodes, `jaxrl tune` and `jaxrl place`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxrl import runs
from jaxrl.envs import cluster
from jaxrl.runs.cluster.plots import busiest
from tests.probes import close

# Two jobs cannot share the GPUs, though there are processors for all.
JOBS = """JobID|User|Partition|Submit|Start|ElapsedRaw|Timelimit|NCPUS|AllocTRES
1|ann|gpu|2024-01-01T00:00:00|2024-01-01T00:00:00|1000|01:00:00|1|gres/gpu=2
2|=bo|gpu|2024-01-01T00:01:40|2024-01-01T00:16:40|100|01:00:00|1|gres/gpu=1
3|ann|cpu|2024-01-02T00:00:00|2024-01-02T00:00:00|100|01:00:00|1|
"""
CONF = """NodeName=g CPUs=4 Gres=gpu:2
NodeName=c CPUs=4
PartitionName=gpu Nodes=g
PartitionName=cpu Nodes=c
"""
ON_NODES = "schedule", "jobs.txt", "--cluster=slurm.conf", "--policy=fcfs", "--backfill=greedy"


@pytest.fixture(autouse=True)
def files(jaxrl):
    Path("jobs.txt").write_text(JOBS)
    Path("slurm.conf").write_text(CONF)


def test_a_replay_on_nodes_stands_beside_the_log(jaxrl):
    result = json.loads(jaxrl(*ON_NODES, "--json", "--out=o")[1])
    assert result["avg_wait"] == result["recorded"]["avg_wait"] == 300
    assert result["warnings"] == []
    assert {name: own["avg_wait"] for name, own in result["by_user"].items()} == {
        "ann": 0,
        "=bo": 900,
    }
    assert result["by_partition"]["gpu"]["max_wait"] == 900
    close(result["fairness"], 11**2 / (2 * 101))
    close(result["gpu_utilisation"], 2100 / 2 / 86_500)
    rows = list(csv.DictReader(Path("o/schedule.csv").read_text().splitlines()))
    assert [(row["user"], row["node"]) for row in rows] == [
        ("ann", "g"),
        ("'=bo", "g"),
        ("ann", "c"),
    ]
    assert np.std(Image.open("o/waits.png")) > 5
    Path("jobs.txt").write_text(JOBS.replace("ann", "\x1b[2Jann"))
    table = jaxrl(*ON_NODES)[1]
    assert "\\x1b[2Jann" in table
    assert [line.split()[0] for line in table.splitlines()[2:4]] == ["recorded", "fcfs"]
    assert "Mean wait by partition" in table


def test_a_pool_says_what_it_ignores_and_that_it_is_far_from_the_log():
    ignored, far = runs.schedule("jobs.txt", "fcfs", processors=8)["warnings"]
    assert "gpus, partition" in ignored
    assert "far from the log, whose mean wait is 300 s" in far


@pytest.mark.slow
def test_what_if(jaxrl):
    def replayed(*flags):
        return json.loads(jaxrl(*ON_NODES, "--json", *flags)[1])

    more = replayed("--add-nodes=gpu:1")
    assert (more["avg_wait"], more["recorded"]["avg_wait"], more["warnings"]) == (0, 300, [])
    assert replayed("--load=2")["max_wait"] == 950
    replayed("--load=2", "--from=2024-01-02", "--out=o")
    assert (
        f",3,{np.datetime64('2024-01-02', 's').astype(int)}," in Path("o/schedule.csv").read_text()
    )
    assert replayed("ignore=gpus")["warnings"][0].endswith("says of: gpus.")
    assert replayed("--until=2024-01-02")["avg_wait"] == 450
    assert replayed("--from=2024-01-01T01:01+01:00")["starts"] == [1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--from=2025-01-01", "runs from 2024-01-01T00:00:00 to 2024-01-02"),
        ("--from=1/2/2024", "no date such as"),
        ("--from=2024-01-01 --start=1", "not by both"),
        ("--load=120", "give 1.2"),
        ("--add-nodes=2", "as in gpu:2"),
        ("--policy=slurm.conf", "no weights"),
        ("--policy=absent.json", "no such file"),
    ],
)
def test_mistakes(flags, cause, jaxrl):
    status, _, error = jaxrl(*ON_NODES, *flags.split())
    assert (status, cause in error) == (2, True), error


def test_the_chart_shows_the_jobs_that_waited_longest():
    job = np.arange(1000)
    waits = 5 * ((job >= 300) & (job < 556))
    assert busiest(cluster.Schedule(job, job, job + waits, job, job, job >= 0)) == slice(300, 556)


@pytest.mark.slow
def test_a_whole_slurm_log_is_reproduced(data):
    log, conf = data("sacct") / "jobs.txt.gz", data("sacct") / "slurm.conf"
    result = runs.schedule(log, "fcfs", cluster=conf, backfill="greedy")
    assert round(result["recorded"]["avg_wait"]) == round(result["avg_wait"]) == 6215


@pytest.mark.slow
@pytest.mark.parametrize("priority", ["features", "multifactor"])
def test_a_tuned_priority_beats_the_current_one_and_its_file_replays(priority, jaxrl):
    trace = cluster.synthetic_trace(1500, processors=16, users=6)
    columns = np.c_[trace.submit, trace.run, trace.size, trace.estimate, trace.details["user"]]
    np.savetxt("log.csv", columns, "%d", ",", header="submit,run,size,estimate,user", comments="")
    common = "log.csv", "--processors=16", "--count=150"
    status, printed, _ = jaxrl(
        "tune", *common, "--priority", priority, "--iterations=20", "--out=t"
    )
    result = json.loads(Path("t/schedule.json").read_text())
    tuning, tuned = result["tuning"], result["policies"]["tuned"]
    assert (status, result["policy"], result["starts"][0]) == (0, "fcfs", 900)
    assert tuned["avg_bsld"] < 0.8 * result["avg_bsld"]
    assert tuning["training_max_wait"] <= tuning["worst_wait_limit"]
    assert ("PriorityWeightAge=" if tuning["lines"] else "recent_run") in printed
    (file,) = Path("t").glob("priority.*")
    again = json.loads(jaxrl("schedule", *common, "--start=900", "--policy", file, "--json")[1])
    close(again["avg_bsld"], tuned["bsld_by_window"][0])


@pytest.mark.slow
def test_tuning_says_when_it_scores_its_training_jobs_or_misses_its_limit():
    trace = cluster.synthetic_trace(200, processors=8)
    warnings = runs.tune(trace, train_percent=100, worst_wait=0.001, iterations=1)["warnings"]
    assert "its own training jobs" in warnings[0]
    assert "No weights were found" in warnings[1]


def test_tuning_needs_jobs_on_both_sides_and_replaces_no_input(jaxrl):
    assert "at least 24" in jaxrl("tune", "jobs.txt", "--cluster=slurm.conf")[2]
    Path("priority.conf").write_text("PriorityWeightAge=1")
    Path("slurm.conf").write_text(CONF + "Include priority.conf")
    assert "would replace" in jaxrl("tune", "jobs.txt", "--cluster=slurm.conf", "--out=.")[2]


@pytest.mark.slow
def test_a_larger_pool_is_a_what_if():
    jobs = [f"{n} 0 {1000 * n} 1000 8 -1 -1 8 1000" + " -1" * 9 for n in range(2)]
    Path("log.swf").write_text("\n".join(["; MaxProcs: 8", *jobs]))
    result = runs.schedule("log.swf", "fcfs", processors=16)
    assert (result["avg_wait"], result["warnings"], result["recorded"]["utilisation"]) == (
        0,
        [],
        None,
    )


def test_place_keeps_the_order_of_its_policies_and_counts_drops_by_size(jaxrl):
    Path("nodes.csv").write_text("cpu_milli,memory_mib,gpu\n8000,10,1\n16000,10,2\n")
    Path("pods.csv").write_text(
        "cpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,1,600\n1,1,2,1000\n1,1,1,600\n1,1,0,0\n"
    )
    command = "place", "nodes.csv", "pods.csv", "--policy=Random,BestFit", "--in-order"
    found = json.loads(jaxrl(*command, "--json", "--out=p")[1])["policies"]
    assert list(found) == ["Random", "BestFit"]
    assert (found["BestFit"]["placed"], found["BestFit"]["allocated_units"]) == (3, 2600)
    assert found["BestFit"]["dropped_percent"] == {"no GPU": 0, "part of a GPU": 50, "2 GPUs": 0}
    assert np.std(Image.open("p/allocation.png")) > 5
    assert "86.67" in jaxrl(*command)[1]
    assert "jaxrl place" in jaxrl("schedule", "cluster/placement")[2]


@pytest.mark.slow
def test_a_scorer_is_swept_placed_on_other_nodes_and_exported(jaxrl):
    settings = "steps=40000 sigma=0.1,0.2 eval_episodes=2"
    assert jaxrl("sweep", "es", "cluster/placement", *settings.split(), "--out=s")[0] == 0
    assert jaxrl("train", "es", "cluster/placement", "steps=200000", "--out=r")[0] == 0
    found = json.loads(jaxrl("place", "--policy=best_fit,r", "--json")[1])["policies"]
    assert found["r"]["allocation_difference_interval"][0] > 0
    Path("nodes.csv").write_text("cpu_milli,memory_mib,gpu\n8000,10,1\n16000,10,2\n")
    Path("pods.csv").write_text("cpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,1,500\n")
    other = json.loads(jaxrl("place", "nodes.csv", "pods.csv", "--policy=r", "--json")[1])
    assert other["policies"]["r"]["allocation"] == 100
    assert jaxrl("export", "r")[0] == 0
