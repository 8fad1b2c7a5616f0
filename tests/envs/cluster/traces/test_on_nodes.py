import itertools

import numpy as np
import pytest

from jaxrl.envs.cluster import Trace, by_priority, heuristics, replay, trace_replay
from jaxrl.envs.cluster.traces.multifactor import Multifactor
from tests.probes import quick_only

NODES = """name,cpus,memory,gpus,partition
a,8,64,2,gpu
b,8,32,2,gpu
c,4,32,0,cpu
d,4,16,0,cpu
"""
CAPACITY = np.array([[8, 64, 2], [8, 32, 2], [4, 32, 0], [4, 16, 0]])
MEMBERS = {"gpu": np.array([1, 1, 0, 0]), "cpu": np.array([0, 0, 1, 1])}
WINDOW = 30
FIRSTS = range(0, 300, WINDOW)


@pytest.fixture
def nodes(tmp_path):
    (tmp_path / "nodes.csv").write_text(NODES)
    return tmp_path / "nodes.csv"


def busy_trace(exact=False):
    """Small numbers, so that events often share a second and estimates are often outrun."""
    rng, jobs = np.random.default_rng(0), FIRSTS.stop
    run, estimate = rng.integers(1, 15, (2, jobs))
    count, cpus, memory = rng.integers(1, [[3], [5], [17]], (3, jobs))
    on_gpus = rng.random(jobs) < 0.5
    asked = {"memory": count * memory, "gpus": count * on_gpus * rng.integers(0, 3, jobs)}
    columns = rng.integers(0, 4, jobs).cumsum(), run, count * cpus, run if exact else estimate
    named = {"partition": np.where(on_gpus, "gpu", "cpu"), "user": rng.integers(3, size=jobs)}
    return Trace.of(*columns, processors=24, nodes=count, **asked, **named)


def second_by_second(trace, first, backfill, rank):
    """Each job's start and nodes, with a table of what is free in every second to come."""
    details, jobs = trace.details, range(first, first + WINDOW)
    count, submit, estimate = details["nodes"].astype(int), trace.submit, trace.estimate
    need = (np.stack([trace.size, details["memory"], details["gpus"]]) // count).T.astype(int)
    start, held = {}, {}

    def fitting(job, free):
        room = (free >= need[job]).all((0, 2)) & MEMBERS[details["partition"][job]]
        return np.flatnonzero(room)[: count[job]] if room.sum() >= count[job] else None

    for now in itertools.count(submit[first]):
        if len(start) == WINDOW:
            return [start[job] for job in jobs], [held[job][0] for job in jobs]
        ends = {job: start[job] + trace.run[job] for job in start}
        if now not in submit[jobs] and now not in ends.values():
            continue
        free, blocked = np.tile(CAPACITY, (15 * WINDOW, 1, 1)), set()
        for job in (job for job in start if ends[job] > now):
            free[: max(start[job] + estimate[job] - now, 1), held[job]] -= need[job]
        for job in sorted((x for x in jobs if submit[x] <= now and x not in start), key=rank):
            partition = details["partition"][job]
            if backfill == "none" and partition in blocked:
                continue
            reserves = backfill == "conservative" or (
                backfill == "easy" and partition not in blocked
            )
            for delay in range(len(free) if reserves else 1):
                span = slice(delay, delay + estimate[job])
                if (chosen := fitting(job, free[span])) is not None:
                    free[span, chosen] -= need[job]
                    break
            assert free.min() >= 0
            if chosen is not None and delay == 0:
                start[job], held[job] = now, chosen
            else:
                blocked.add(partition)


@pytest.mark.parametrize("backfill", quick_only(["none", "easy", "conservative", "greedy"], "easy"))
def test_nodes_agree_with_a_plain_simulation_that_exceeds_no_resource(backfill, nodes):
    trace = busy_trace()
    env = trace_replay(trace, cluster=nodes, count=WINDOW, backfill=backfill, slots=32)
    schedules = replay(env, heuristics(env)["sjf"], FIRSTS)
    for first, own in zip(FIRSTS, schedules, strict=True):
        plain = second_by_second(trace, first, backfill, trace.estimate.__getitem__)
        assert (own.start.tolist(), own.machine.tolist()) == plain
    assert np.mean([own.wait.mean() for own in schedules]) > 3


@pytest.mark.parametrize("has_nodes", quick_only([False, True], False))
def test_under_conservative_backfilling_no_later_job_delays_an_earlier_one(has_nodes, nodes):
    trace = busy_trace(exact=True)
    if not has_nodes:
        trace = Trace.of(trace.submit, trace.run, trace.size, processors=12)
    settings = {"cluster": nodes if has_nodes else None, "backfill": "conservative", "slots": 32}
    env = trace_replay(trace, count=WINDOW, **settings)
    fcfs = heuristics(env)["fcfs"]
    whole = np.array([own.start for own in replay(env, fcfs, FIRSTS)])
    assert (np.diff(whole) < 0).mean() > 0.1  # jobs do overtake
    for kept in (5, 12, 20):
        # The later jobs arrive long after, which keeps the compiled shapes.
        number, table = np.arange(len(trace)), np.array(env.table)
        table[:, 0] += 10_000 * (number // WINDOW + (number % WINDOW >= kept))
        alone = replay(env.replace(table=table), fcfs, FIRSTS)
        for starts, own, first in zip(whole, alone, FIRSTS, strict=True):
            assert (own.wait[:kept] == starts[:kept] - trace.submit[first:][:kept]).all()


def test_greedy_backfilling_in_a_pool_starts_whatever_fits():
    trace = Trace.of([0, 1, 2], [10, 10, 100], [3, 4, 1], processors=4)
    env = trace_replay(trace, count=None, backfill="greedy")
    assert replay(env, heuristics(env)["fcfs"])[0].start.tolist() == [0, 102, 2]


def test_fair_share_lets_the_lighter_user_go_first():
    trace = Trace.of([0, 1, 2], [100] * 3, [4] * 3, processors=4, user=["ann", "ann", "bo"])
    env = trace_replay(trace, count=None)
    fair = Multifactor(fair_share=1000).agent(env)
    assert replay(env, fair)[0].start.tolist() == [0, 200, 100]


@pytest.mark.slow
def test_a_priority_sees_how_long_a_users_last_jobs_ran():
    users = ["long", "short", "other", "long", "short"]
    columns = [0, 0, 600, 601, 602], [500, 20, 50, 10, 10], [1, 1, 2, 2, 2], [1000] * 5
    env = trace_replay(Trace.of(*columns, processors=2, user=users), count=None)
    agent = by_priority(lambda jobs, details: details.recent_run)
    assert replay(env, agent)[0].start.tolist() == [0, 0, 600, 660, 650]


@pytest.mark.slow
def test_tables_grow_for_a_node_with_many_jobs(tmp_path):
    (tmp_path / "slurm.conf").write_text("NodeName=n[1-2] CPUs=100")
    trace = Trace.of(np.zeros(250), np.full(250, 10), np.ones(250), processors=200)
    env = trace_replay(trace, cluster=tmp_path / "slurm.conf", count=None)
    (own,) = replay(env, heuristics(env)["fcfs"])
    assert own.start.tolist() == [0] * 200 + [10] * 50
    assert own.machine.tolist() == [0] * 100 + [1] * 100 + [0] * 50
