"""Descriptions of nodes, and what a log's jobs ask of them."""

from pathlib import Path

import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.envs import cluster
from jaxrl.envs.cluster import read_trace, trace_replay
from jaxrl.envs.cluster.traces import multifactor, tunable
from jaxrl.envs.cluster.traces.multifactor import Multifactor
from jaxrl.envs.cluster.traces.sites.reading import conf_lines, read_site, warn_once
from jaxrl.envs.cluster.traces.sites.site import host_list

CONF = """NodeName=g[1-2] CPUs=8 RealMemory=65536 Gres=gpu:a100:2
NodeName=c1 CPUs=4 RealMemory=16384
PartitionName=gpu Nodes=g[1-2]
PartitionName=cpu Nodes=c1 Default=YES
"""
SAME_NODES = {
    "defaults, comments and case": """# ours
nodename=DEFAULT Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=65536
NODENAME=g1,g2 \\
    Gres="gpu:a100:2"  # new
NodeName=c1 CPUs=4 RealMemory=16384
NodeName=old CPUs=4 State=DOWN
NodeSet=big Nodes=g[1-2]
PartitionName=GPU Nodes=big
PartitionName=cpu Nodes=c1,old Default=yes
""",
    "a table": "name,cpus,memory,gpus,partition\ng[1-2],8,64G,gpu:a100:2,gpu\nc1,4,16G,0,cpu*\n",
    "a spreadsheet": "\ufeffOur nodes\r\n\r\nNode;CPUs;Memory (GB);GPUs;GPU type;Partition\r\n"
    "g1;8;64;2;A100;gpu\r\ng2;8;64;2;A100;gpu\r\n;;;;;\r\nc1;4;16;;;cpu*\r\n",
    "sinfo": "NODELIST|CPUS|MEMORY|GRES|PARTITION\ng1|8|65536|gpu:a100:2(S:0-1)|gpu\n"
    "g2|8|65536|gpu:a100:2|gpu\nc1|4|16384|(null)|cpu*\n",
}
SACCT = """JobID|User|Partition|Submit|Start|ElapsedRaw|Timelimit|NCPUS|NNodes|ReqMem|AllocTRES
1|ann|gpu|2024-01-01T00:00:00|2024-01-01T00:00:05|60|02:00|4|2|1G|cpu=4,gres/gpu=4,mem=8G,node=2
2|bo|cpu|2024-01-01T00:00:10|2024-01-01T00:01:00|60|02:00|2|1|1000Mc|
3|bo||2024-01-01T00:00:20|2024-01-01T00:02:00|60|02:00|2|1|2Gn|
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("slurm.conf").write_text(CONF)
    Path("jobs.txt").write_text(SACCT)
    warn_once.cache_clear()


@pytest.mark.parametrize("form", SAME_NODES)
def test_each_way_to_write_the_nodes_gives_the_same_site(form):
    Path("nodes").write_text(SAME_NODES[form], newline="")
    assert read_site("nodes") == read_site("slurm.conf")


def test_host_lists_and_added_nodes():
    assert host_list("a[08-10,3]-x[1-2],b")[2:5] == ["a09-x1", "a09-x2", "a10-x1"]
    site = read_site("slurm.conf").with_more("GPU:2, c1:1")
    assert [node.gpus for node in site.nodes] == [2, 2, 0, 2, 2, 0]
    with pytest.raises(UsageError, match="gpu"):
        site.with_more("gpus:2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("NodeName=n[1-999999999] CPUs=1", "over 100,000 nodes"),
        ("NodeName=n[1-3 CPUs=1", "line 1.*bracket"),
        ("NodeName=n CPUs=many", "CPUs=many.*whole number"),
        ("NodeName=n CPUs=1\nPartitionName=p Nodes=m", "line 2.*No NodeName line describes"),
        ("NodeName=n CPUs=1 Gres=gpu:a:b", "line 1.*whole number of GPUs"),
        ("Include bad", "included"),
        ("name,cpus,memory\nn,4,64.000", "line 2.*without separators"),
        ("Dear all", "neither a slurm.conf"),
    ],
)
def test_a_bad_description_is_named(text, cause):
    Path("bad").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_site("bad")


def test_settings_that_a_replay_leaves_out_are_named(caplog):
    Path("slurm.conf").write_text(CONF + "PreemptType=preempt/qos\nSlurmUser=slurm\n")
    read_site("slurm.conf")
    assert "line 5: PreemptType=preempt/qos" in caplog.text
    assert "SlurmUser" not in caplog.text


def test_sacct_gives_each_jobs_request():
    details = read_trace("jobs.txt", 20).details
    assert details["memory"].tolist() == [8192, 2000, 2048]
    assert (details["start"] - details["start"][0]).tolist() == [0, 55, 115]
    env = trace_replay("jobs.txt", cluster="slurm.conf", count=None)
    asked = env.layout.request(np.arange(3))
    assert [x.tolist() for x in asked[:4]] == [[2] * 3, [4096, 2000, 2048], [2, 0, 0], [2, 1, 1]]
    assert (asked.partition.tolist(), asked.user.tolist()) == ([0, 1, 1], [0, 1, 1])


def test_a_job_that_could_never_start_is_refused_or_dropped():
    Path("jobs.txt").write_text(SACCT.replace("2Gn", "20Gn"))
    settings = {"cluster": "slurm.conf", "count": None}
    with pytest.raises(UsageError, match=r"Job 3 fits no node.*20,480 MiB"):
        trace_replay("jobs.txt", **settings)
    assert trace_replay("jobs.txt", drop_misfits=True, **settings).window == 2
    assert trace_replay("jobs.txt", ignore="memory", **settings).window == 3


def test_written_priorities_read_back():
    settings = Multifactor(3, 4, 5, gpu=7, max_age=5400, relative_to_time=True, fair_tree=False)
    Path("tuned.conf").write_text(settings.text())
    assert multifactor.of_lines(conf_lines("tuned.conf")) == settings
    Path("priority.json").write_text(tunable.Features(tunable.FEATURES).text())
    assert tunable.read("priority.json").weights() == tunable.FEATURES
    for text, cause in [("[", "no priority"), ('{"format": 2, "weights": {}}', "format 2")]:
        Path("priority.json").write_text(text)
        with pytest.raises(UsageError, match=cause):
            tunable.read("priority.json")


@pytest.mark.parametrize(("hours", "order"), [(0.5, [0, 1, 2]), (2, [0, 2, 1])])
def test_a_job_past_the_deadline_goes_before_a_shorter_one(hours, order):
    trace = cluster.Trace.of([0, 1, 3000], [3600, 9000, 10], [1, 1, 1], processors=1)
    env = trace_replay(trace, count=None, usage_half_life=0)
    agent = tunable.Features(tunable.FEATURES | {"deadline": hours}).agent(env)
    assert cluster.replay(env, agent, [0])[0].start.argsort().tolist() == order


def test_a_type_of_gpu_may_be_a_number_and_one_star_makes_the_default():
    Path("nodes").write_text("name,cpus,gres,partition\na,8,gpu:3090:4,p*\nb,8,gpu:2,p\n")
    site = read_site("nodes")
    assert [node[3:5] for node in site.nodes] == [(4, ("3090",)), (2, ())]
    assert site.partitions["p"].is_default


def test_tuned_lines_keep_the_settings_that_a_replay_leaves_out(caplog):
    own = "PriorityWeightAge=1000\nPriorityWeightQOS=50\nPriorityFlags=MAX_TRES\n"
    Path("slurm.conf").write_text(CONF + own + "PriorityWeightTRES=cpu=1,License/x=3\n")
    family = tunable.family_of(trace_replay("jobs.txt", cluster="slurm.conf", count=None), None)
    assert "License/x=3" in caplog.text
    lines = family.priority(family.agent().weights).lines()
    assert {"PriorityWeightAge=10000", "PriorityWeightQOS=500"} < set(lines)
    assert {"PriorityWeightTRES=CPU=10,License/x=30", "PriorityFlags=MAX_TRES"} < set(lines)
