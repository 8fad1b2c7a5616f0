import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError, agents
from jaxrl.core.policy import as_policy
from jaxrl.envs import cluster
from jaxrl.envs.cluster import Trace, by_priority, heuristics, replay, trace_replay
from jaxrl.envs.cluster.traces import replaying
from jaxrl.envs.cluster.traces.priorities import queue_of
from tests.probes import close, quick_only

KEY = jax.random.key(0)
RULES = list(itertools.product(["standard", "committed"], ["none", "easy"]))


def busy_trace(seed, jobs=60):
    """Small numbers, so that events often share a second and estimates are often outrun."""
    rng = np.random.default_rng(seed)
    submit = np.append(0, rng.integers(0, 4, jobs - 1).cumsum())
    run, size, estimate = rng.integers(1, [[15], [9], [15]], (3, jobs))
    return Trace.of(submit, run, size, estimate, processors=8)


def starts(env, name="sjf"):
    return replay(env, heuristics(env)[name])[0].start.tolist()


def shortest_first_second_by_second(trace, easy):
    """The standard protocol, written as plainly as it can be."""
    submit, run, size, estimate = trace.submit, trace.run, trace.size, trace.estimate
    start = {}
    for now in itertools.count():
        if len(start) == len(trace):
            return [start[job] for job in range(len(trace))]
        if now not in submit and all(start[job] + run[job] != now for job in start):
            continue
        queue = [job for job in range(len(trace)) if submit[job] <= now and job not in start]
        shadow = extra = None
        for job in sorted(queue, key=lambda job: estimate[job]):
            running = [other for other in start if start[other] + run[other] > now]
            free = trace.processors - size[running].sum()
            if shadow is None and size[job] > free:
                if not easy:
                    break
                due = np.maximum(now, [start[other] + estimate[other] for other in running])
                spare = {end: free + size[running][due <= end].sum() - size[job] for end in due}
                shadow, extra = min(item for item in spare.items() if item[1] >= 0)
            elif size[job] <= free and (shadow is None or now + estimate[job] <= shadow):
                start[job] = now
            elif size[job] <= min(free, extra or 0):
                start[job], extra = now, extra - size[job]


@pytest.mark.parametrize("backfill", quick_only(["none", "easy"], "easy"))
def test_the_standard_protocol_agrees_with_a_plain_simulation(backfill):
    for seed in range(12):
        trace = busy_trace(seed)
        env = trace_replay(trace, count=None, backfill=backfill)
        assert starts(env) == shortest_first_second_by_second(trace, backfill == "easy")


@pytest.mark.slow
def test_a_committed_pick_outwaits_a_better_arrival():
    trace = Trace.of([0, 1, 2], [10, 5, 1], [4, 4, 4], processors=4)
    env = trace_replay(trace, count=None, backfill="none")
    assert starts(env) == [0, 11, 10]
    assert starts(env.replace(protocol="committed")) == [0, 10, 15]
    halves = Trace.of([0, 0, 0], [10, 10, 10], [1, 1, 1], processors=4)
    whole_nodes = trace_replay(halves, count=None, protocol="committed").replace(node_size=2)
    assert starts(whole_nodes) == [0, 0, 10]


@pytest.mark.parametrize(("protocol", "backfill"), RULES)
def test_any_picks_give_a_sound_schedule_and_its_figures(protocol, backfill):
    trace = busy_trace(0, 200)
    env = trace_replay(trace, count=40, protocol=protocol, backfill=backfill, slots=8)
    env = env.replace(running_slots=3, worst_wait_weight=360.0)

    def one_step(now, key):
        state, step = env.step(key, now[0], jax.random.randint(key, (), -1, 9))
        return (state, step.obs), (step.reward, step.terminated, step.info)

    def play(first, key):
        begun = env.reset_at(first, record=True)
        return jax.lax.scan(one_step, begun, jax.random.split(key, env.max_steps))

    firsts = np.arange(0, 160, 10)
    (states, _), (rewards, ended, info) = jax.jit(jax.vmap(play))(firsts, jax.random.split(KEY, 16))
    assert ended[:, -1].all()
    assert info["overflows"][:, -1].all()
    window = firsts[:, None] + np.arange(40)
    start, submit, run = np.asarray(states.starts), trace.submit[window], trace.run[window]
    assert (start >= submit).all()
    time = np.arange(start.max() + 1)[:, None, None]
    assert (((start <= time) & (time < start + run)) * trace.size[window]).sum(2).max() == 8
    wait = start - submit
    slowdown = np.maximum(1, (wait + run) / np.maximum(run, 10)).mean(1)
    close(info["slowdown"][:, -1], slowdown, 1e-4)
    close(info["wait"][:, -1], wait.mean(1), 1e-4)
    close(info["makespan"][:, -1], (start + run).max(1) - submit[:, 0])
    close(rewards.sum(1), -slowdown - wait.max(1) / 10, 1e-3)


def test_the_mask_holds_exactly_the_jobs_that_may_backfill():
    # The head needs 7 of 8 at second 100. Then: too long, short, small enough, too large.
    columns = [0, 1, 1, 1, 1, 1], [100, 5, 200, 99, 200, 1], [5, 7, 2, 3, 1, 4]
    env = trace_replay(Trace.of(*columns, processors=8), count=None, slots=6)
    state, step = env.step(KEY, env.reset(KEY)[0], 0)
    assert step.obs["action_mask"].tolist() == [True] * 5 + [False]
    assert env.step(KEY, state, 0)[1].obs["action_mask"].tolist() == [0, 0, 1, 1, 0, 0]


def test_a_queue_grows_for_priorities_and_is_counted_for_other_policies():
    trace = busy_trace(1)
    short = trace_replay(trace, count=None, slots=16)
    assert starts(short) == shortest_first_second_by_second(trace, easy=True)
    (schedule,) = replay(short, agents.random_agent(short.action_space))
    assert schedule.overflows > 0
    assert (schedule.wait >= 0).all()


@pytest.mark.slow
def test_tables_that_grow_and_shrink_midway_change_no_start():
    """Bursts of 300 small jobs, with quiet spells between them."""
    rng, job = np.random.default_rng(0), np.arange(4000)
    gaps = np.where(job % 2500 < 300, 1, 200)
    run, size = rng.integers(200, 400, job.size), np.where(job % 150 == 149, 200, 1)
    trace = Trace.of(gaps.cumsum(), run, size, 2 * run, processors=200)
    roomy = trace_replay(trace, count=None, slots=512)
    sjf = jaxrl.evaluate(roomy, heuristics(roomy)["sjf"], KEY, episodes=1).figures
    (schedule,) = replay(roomy.replace(slots=32), heuristics(roomy)["sjf"])
    assert not sjf["overflows"].any()
    close([schedule.wait.mean(), schedule.wait.max()], [sjf["wait"][0], sjf["worst_wait"][0]])


def test_epoch_seconds_and_a_priority_of_ones_own():
    trace, epoch = busy_trace(2), 4_000_000_001
    moved = Trace.of(trace.submit + epoch, trace.run, trace.size, trace.estimate, processors=8)
    env = trace_replay(moved, count=None)
    (schedule,) = replay(env, by_priority(lambda jobs, power: jobs.estimate**power, power=2))
    assert (schedule.start - epoch).tolist() == shortest_first_second_by_second(trace, easy=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": 60}, "window is empty"),
        ({"start": 30, "count": 31}, "count=31 is more than the 30 jobs"),
        ({"stop": 61, "count": 1}, "60 usable jobs"),
        ({"processors": 4}, r"Job \d+ needs \d processors"),
        ({"backfill": "esay"}, "Did you mean 'easy'"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        trace_replay(busy_trace(0), **settings)


@pytest.mark.slow
def test_networks_never_see_the_exact_quantities():
    env = jaxrl.make("cluster/trace", count=20, slots=4)
    jaxrl.check_env(env)
    inputs = {"obs": jax.tree.map(jnp.ones_like, env.observation_space.zeros())}
    features = agents.encode(env.observation_space).step((), (), inputs, KEY)[1]["features"]
    assert set(features) == {"action_mask", "jobs", "status"}


def recorded(traces):
    for name, facts in json.loads((traces / "expected.json").read_text()).items():
        yield cluster.read_trace(traces / name), facts


def replayed(trace, protocol, policy, firsts, count):
    name, _, backfill = policy.partition("+")
    env = trace_replay(trace, count=count, protocol=protocol, slots=1024)
    env = env.replace(backfill="easy" if backfill else "none")
    return [schedule.figures() for schedule in replay(env, heuristics(env)[name], firsts)]


@pytest.mark.parametrize("protocol", ["standard", "committed"])
@pytest.mark.slow
def test_real_traces_give_the_recorded_figures(traces, protocol):
    for trace, facts in recorded(traces):
        assert (len(trace), trace.processors) == (facts["usable_jobs"], facts["processors"])
        for window in facts["windows"]:
            for policy, expected in window[protocol].items():
                (found,) = replayed(trace, protocol, policy, [window["start"]], window["count"])
                assert {name: found[name] for name in expected} == pytest.approx(expected, 1e-5)


@pytest.mark.slow
def test_the_published_means_of_rlscheduler(traces):
    published = [(t, facts["published"]) for t, facts in recorded(traces) if "published" in facts]
    assert published
    for trace, table in published:
        for policy, expected in table["committed"].items():
            found = replayed(trace, "committed", policy, table["starts"], table["count"])
            tolerance = 0.01 if policy == "fcfs+backfill" else 1e-5
            means = [figures["avg_bsld"] for figures in found]
            assert means == pytest.approx(expected["per_window"], tolerance), policy


def test_a_priority_sees_when_each_job_is_expected_to_fit():
    trace = Trace.of([0, 0, 5, 5, 5], [50] * 5, [2, 1, 1, 2, 4], [80, 30, 9, 9, 9], processors=4)
    env = trace_replay(trace, count=None, slots=4)
    step, (state, _) = jax.jit(env.step), env.reset_at(0)
    for _ in range(2):
        state, result = step(jax.random.key(0), state, 0)
    assert queue_of(result.obs).delay.tolist() == [0, 25, 75, 0]


def test_a_replay_runs_on_the_first_cpu_wherever_its_policy_is(monkeypatch):
    env, used, usual = trace_replay(busy_trace(0), count=None), set(), replaying._play_stretch

    def noting(*arguments):
        state, carry = usual(*arguments)
        used.update(state.starts.devices())
        return state, carry

    monkeypatch.setattr(replaying, "_play_stretch", noting)
    with jax.default_device(accelerator := jax.devices()[-1]):  # another CPU device stands in
        policy = as_policy(by_priority(lambda jobs, a: a * jobs.estimate, a=1.0), env)
        (schedule,) = replay(env, jax.device_put(policy, accelerator))
    assert used == {jax.devices("cpu")[0]}
    assert schedule.start.tolist() == starts(env)


def test_without_a_cpu_platform_a_replay_warns_and_goes_on(monkeypatch, caplog):
    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return jax.devices()

    monkeypatch.setattr(jax, "local_devices", local_devices)
    assert len(starts(trace_replay(busy_trace(0), count=None))) == 60
    assert "JAX_PLATFORMS leaves out" in caplog.text
