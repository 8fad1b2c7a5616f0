"""Slurm itself, in a network namespace that holds nothing but loopback."""

import os
import shutil
import socket
import subprocess
import time

import jax
import numpy as np
import pytest

from jaxrl.envs.cluster import Trace, replay, trace_replay
from jaxrl.envs.cluster.traces import multifactor, tunable
from jaxrl.envs.cluster.traces.details import details_of
from jaxrl.envs.cluster.traces.multifactor import Multifactor
from jaxrl.envs.cluster.traces.priorities import queue_of

PROGRAMS = "slurmctld", "slurmd", "sbatch", "sprio", "unshare", "nsenter", "ip"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)) or os.geteuid(), reason="No Slurm"),
]
NODES = 4
CONF = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerType=sched/backfill
SchedulerParameters=bf_interval=1,bf_resolution=1,batch_sched_delay=0,sched_min_interval=0
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
NodeName=DEFAULT CPUs=4 RealMemory=4000
{nodes}
PartitionName=all Nodes=n[1-4] Default=YES PriorityJobFactor=2
PartitionName=urgent Nodes=n[1-4] PriorityJobFactor=5
"""


class Slurm:
    def __init__(self, folder, lines):
        self.conf, self.processes = folder / "slurm.conf", []
        host = socket.gethostname().split(".")[0]
        address = f"NodeHostname={host} NodeAddr=127.0.0.1"
        nodes = "\n".join(f"NodeName=n{n + 1} {address} Port={17001 + n}" for n in range(NODES))
        self.conf.write_text(CONF.format(host=host, folder=folder, nodes=nodes) + lines)
        self.options = {"env": os.environ | {"SLURM_CONF": str(self.conf)}, "cwd": folder}

    def __enter__(self):
        # Without a second address, Slurm cannot resolve 127.0.0.1.
        setup = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo ready && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.processes.append(subprocess.Popen(["unshare", "-n", "sh", "-c", setup], **pipes))
        if not self.processes[0].stdout.readline():
            pytest.skip("No network namespace can be made.")
        self.inside = ["nsenter", "-n", "-t", str(self.processes[0].pid)]
        for command in ["slurmctld -D", *(f"slurmd -D -N n{n + 1}" for n in range(NODES))]:
            self.processes.append(subprocess.Popen(self.inside + command.split(), **self.options))
        return self

    def __exit__(self, *_):
        try:
            self.run("scancel -u root")
            self.wait_for(lambda: not self.run("squeue -h"))
        finally:
            for process in reversed(self.processes):
                process.terminate()
                process.communicate()

    def run(self, command, *more):
        words = [*self.inside, *command.split(), *more]
        return subprocess.check_output(words, text=True, **self.options)

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.2)

    def submit(self, trace, job):
        nodes, memory, partition = (trace.details[x][job] for x in ("nodes", "memory", "partition"))
        asked = f"-N {nodes:.0f} -n {trace.size[job]} --mem={memory / nodes:.0f} -p {partition}"
        self.run(f"sbatch -o /dev/null -t {trace.estimate[job] // 60} {asked}", "--wrap=sleep 900")

    def running(self):
        return {int(job) - 1 for job in self.run("squeue -h -t running -o %i").split()}


def jobs(count, whole_nodes):
    """The first fills the cluster, and the others queue behind it."""
    rng = np.random.default_rng(0)
    nodes = np.append(NODES, rng.choice([1, 1, 2, 2, 3, 4], count))
    cpus = nodes * np.append(4, rng.integers(4 if whole_nodes else 1, 5, count))
    minutes = np.append(60, 10 + 5 * rng.permutation(40)[:count])
    partitions = rng.choice(["all", "all" if whole_nodes else "urgent"], count + 1)
    details = {"nodes": nodes, "memory": nodes * rng.integers(100, 4000, count + 1)}
    columns = np.arange(count + 1) > 0, rng.integers(5, 30, count + 1), cpus, 60 * minutes
    return Trace.of(*columns, processors=4 * NODES, partition=partitions, **details)


@pytest.mark.parametrize(
    "settings",
    [
        Multifactor(job_size=5000, partition=700, cpu=300, memory=2000),
        Multifactor(job_size=10**6, favor_small=True),
        Multifactor(job_size=10**7, relative_to_time=True, max_age=3 * 86_400, half_life=5400),
    ],
)
def test_slurm_accepts_written_settings_and_gives_the_same_priorities(settings, tmp_path):
    trace = jobs(10, whole_nodes=False)
    with Slurm(tmp_path, settings.text()) as slurm:
        slurm.submit(trace, 0)
        slurm.wait_for(slurm.running)
        for job in range(1, len(trace)):
            slurm.submit(trace, job)
        shown = dict(map(int, x.split()) for x in slurm.run("sprio -h -o", "%i %Y").splitlines())
    env = trace_replay(trace, cluster=slurm.conf, count=None, slots=16)
    read = multifactor.configured(env)
    assert read._replace(partition_factors={}) == settings
    # The first job's end is the next moment at which one of the others could start.
    _, step = jax.jit(env.step)(jax.random.key(0), jax.jit(env.reset_at)(0)[0], 0)
    own = read.priorities(env, queue_of(step.obs), details_of(step.obs))[: len(shown)]
    np.testing.assert_allclose(own, [shown[job + 1] for job in range(1, len(trace))], atol=1)


def test_twenty_jobs_start_in_the_simulated_order_under_tuned_settings(tmp_path):
    trace = jobs(20, whole_nodes=True)
    family = tunable.family_of(trace_replay(trace, count=None), "multifactor")
    tuned = family.priority({"age": -1.0, "fair_share": 0.0, "job_size": 0.5, "by_time": -1.0})
    with Slurm(tmp_path, tuned.text()) as slurm:
        env = trace_replay(trace, cluster=slurm.conf, count=None, backfill="conservative")
        (own,) = replay(env, multifactor.configured(env).agent(env))
        slurm.submit(trace, 0)
        slurm.wait_for(slurm.running)
        for job in range(1, len(trace)):
            slurm.submit(trace, job)
        # Each job is ended by hand, so that no race between two endings changes the order.
        ends = own.start + own.run
        for now in np.unique(ends):
            slurm.run("scancel", *(str(job + 1) for job in np.flatnonzero(ends == now)))
            slurm.wait_for(lambda: not slurm.run("squeue -h -t completing"))
            time.sleep(4)
            assert slurm.running() == set(np.flatnonzero((own.start <= now) & (now < ends)))
    assert (np.diff(own.start[np.argsort(trace.size, kind="stable")]) < 0).any()
