"""Outside simulators: Gymnasium's envs, which run on the host."""

import contextlib
import csv
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import agents, teaching
from jaxrl.core.trajectory import cut_at_restarts
from jaxrl.runs.storage.checkpoints import Checkpoints
from tests.envs.fmus import Tanks
from tests.envs.simulators import Counter, Doors, Fragile, Loose

SLOW = pytest.mark.slow
TINY = {"num_envs": 2, "num_epochs": 1, "num_minibatches": 1, "hidden": []}
# A copy of Fragile fails on its 21st step, which is in the third iteration.
FRAGILE = TINY | {"steps": 96, "rollout_length": 8, "eval_episodes": 2, "eval_every": 96}


def collected(env, key, length, times=1):
    """Consecutive rollouts of an untrained policy, as one."""
    learner = jaxrl.ppo(env, rollout_length=length, **TINY)
    state, parts = jax.jit(learner.init)(key), []
    with contextlib.closing(learner):
        for _ in range(times):
            state, trajectory = learner.collect(state)
            parts.append(trajectory._replace(carry=()))
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def command(*arguments):
    words = [sys.executable, "-m", "jaxrl", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True)


def logged_steps(folder):
    with (folder / "metrics.csv").open() as file:
        return [int(row["steps"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("subprocesses", [False, pytest.param(True, marks=SLOW)])
def test_rows_hold_true_last_observations_and_endings(key, subprocesses):
    env = jaxrl.make("tests.envs.simulators:Counter", gain=2, subprocesses=subprocesses)
    rows = collected(env, key, length=4, times=2)  # the second episode spans both rollouts
    time = np.tile([[1], [2], [1], [2], [3], [1], [2], [1]], 2)
    np.testing.assert_array_equal(rows.obs[..., 0], time - 1)
    np.testing.assert_array_equal(rows.next_obs, np.stack([time, rows.action + 5], -1))
    np.testing.assert_array_equal(rows.reward, 2 * time)
    np.testing.assert_array_equal(rows.first, time == 1)
    assert rows.terminated.T.tolist() == [[0, 1, 0, 0, 0, 0, 1, 0]] * 2
    assert rows.truncated.T.tolist() == [[0, 0, 0, 0, 1, 0, 0, 0]] * 2
    assert rows.episode_return[rows.done].tolist() == [6, 6, 12, 12, 6, 6]
    assert set(rows.info) == {"time", "fuel"}
    np.testing.assert_array_equal(rows.info["time"], time)
    assert not multiprocessing.active_children()


def test_evaluation_counts_each_episode_once_and_max_steps_truncates(key):
    env = jaxrl.from_gymnasium(Counter, max_steps=3, eval_copies=2)
    agent = agents.random_agent(env.action_space)
    result = jaxrl.evaluate(env, agent, key, episodes=3)
    assert result.returns.tolist() == [3, 3, 3]  # each wave waits for its longest episode
    assert result.lengths.tolist() == result.figures["time"].tolist() == [2, 2, 2]
    cut = jaxrl.record(jaxrl.from_gymnasium(Counter, max_steps=1), agent, key, episodes=2)
    assert cut.truncated.all()
    assert not cut.terminated.any()


def test_a_mask_in_info_joins_the_observation_and_is_obeyed(key):
    rows = collected(jaxrl.from_gymnasium(Doors), key, length=64)
    mask = rows.obs["action_mask"]
    assert (mask.sum(-1) == 2).all()
    assert rows.done.any()
    assert np.take_along_axis(mask, rows.action[..., None], -1).all()
    assert set(rows.action.flat) == {0, 1, 2}


@pytest.mark.parametrize("subprocesses", [False, pytest.param(True, marks=SLOW)])
def test_one_copys_info_does_not_shape_anothers(subprocesses):
    env = jaxrl.from_gymnasium(Loose, figures=("cost", "late"), subprocesses=subprocesses)
    with contextlib.closing(env.open(2)) as copies:
        copies.reset(np.ones(2, bool), np.zeros(2, int), {})
        step = copies.step(np.arange(2))
    assert step.duration.tolist() == [1, 2.5]
    assert (step.info["cost"].tolist(), step.info["late"].tolist()) == ([0, 0.5], [0, 1])
    assert step.obs["action_mask"].tolist() == [[True, False], [False, True]]


def test_a_teacher_rewrites_actions_rewards_and_endings(key):
    teacher = teaching.Teacher(
        act=lambda s, action: 1 - action,
        reward=lambda s, action, reward: reward + 10 * s["obs"][1],
        success=lambda s, action: s["obs"][1] == 6,
    )
    scenario = teaching.Scenario("any", gain=teaching.one_of(2.0, 3.0))
    env = teaching.teach(jaxrl.from_gymnasium(Counter), teacher, scenarios=scenario)
    rows = collected(env, key, length=48)
    sent, time = 6 - rows.action, rows.episode_length
    np.testing.assert_array_equal(rows.info["time"], time)  # the simulator restarts with it
    np.testing.assert_array_equal(rows.info["success"], sent == 6)
    assert rows.terminated[sent == 6].all()
    assert rows.done[time == 3].all()
    gain = (rows.reward - 10 * sent) / time
    assert set(gain.flat) == {2, 3}
    np.testing.assert_array_equal(gain[1:][~rows.first[1:]], gain[:-1][~rows.first[1:]])


def test_a_scenario_leaves_episodes_under_way_alone():
    with contextlib.closing(jaxrl.from_gymnasium(Counter).open(2)) as copies:
        seeds, action = np.zeros(2, int), np.zeros(2, int)
        copies.reset(np.array([True, True]), seeds, {"fuel": np.float32([10, 20])})
        copies.step(action)
        copies.reset(np.array([True, False]), seeds, {"fuel": np.float32([30, 40])})
        assert copies.step(action).info["fuel"].tolist() == [29, 18]


@SLOW
def test_lessons_advance(key):
    steps = [teaching.Scenario(f"gain {gain}", gain=float(gain)) for gain in (1, 10)]
    teacher = teaching.Teacher(success=lambda s, action: s["obs"][0] == 1)
    lessons = teaching.lessons(steps, episodes=16)
    env = teaching.teach(jaxrl.from_gymnasium(Counter), teacher, scenarios=lessons)
    _, metrics = jaxrl.ppo(env, steps=32, rollout_length=4, **TINY).train(key)
    assert metrics["lesson"].tolist() == [0, 0, 1, 1]
    assert metrics["episode_return"][np.array([0, 1, 3])].tolist() == [1, 1, 10]


def test_es_scores_each_member_on_the_same_episodes_as_in_jax(key):
    pid = agents.tunable(teaching.pid(1, 1.0, kp=0.5, limits=(0, 1)), ["kp"])
    outside = jaxrl.from_gymnasium(lambda: jaxrl.to_gymnasium(Tanks()))
    learners = [jaxrl.es(x, agent=pid, num_envs=8, population=4) for x in (Tanks(), outside)]
    ours, theirs = (x.collect(x.init(key))[1] for x in learners)
    assert len(set(ours.reward[0].tolist())) == 4
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4), ours, theirs)


def test_replay_does_not_look_ahead_into_an_episode_that_took_a_lost_ones_place():
    first, ended = np.array([[1, 0, 1, 0, 1], [0, 0, 0, 1, 0]], bool)[..., None]
    assert cut_at_restarts(first, ended, first & False).ravel().tolist() == [0, 1, 0, 0, 0]


def test_what_cannot_work_is_refused(key, tmp_path):
    env = jaxrl.from_gymnasium(Counter, max_steps=3)
    learner, agent = jaxrl.ppo(env, steps=8, **TINY), agents.random_agent(env.action_space)
    unknown = teaching.Scenario("typo", gian=1.0)
    for message, mistake in [
        ("cannot be traced", lambda: jax.jit(learner.train)(key)),
        ("cannot be traced", lambda: jax.vmap(learner.train)(key[None])),
        ("cannot be traced", lambda: jax.jit(learner.step)(jax.eval_shape(learner.init, key))),
        ("cannot be traced", lambda: jax.jit(lambda: jaxrl.evaluate(env, agent, key))()),
        ("cannot be swept", lambda: jaxrl.sweep("ppo", env, seeds=2, out=tmp_path)),
        ("such as ppo, sac or dqn", lambda: jaxrl.grpo(env)),
        ("keeps no statistics", lambda: jaxrl.es(env, normalize_obs=True).init(key)),
        ("Did you mean 'CartPole-v1'", lambda: jaxrl.make("gymnasium/cartpole-v1")),
        ("gravty", lambda: jaxrl.make("gymnasium/CartPole-v1", gravty=1)),
        ("Did you mean 'gain'", lambda: teaching.with_scenarios(env, unknown)),
        ("gave a list", lambda: jaxrl.from_gymnasium(lambda: [])),
    ]:
        with pytest.raises(jaxrl.UsageError, match=message):
            mistake()


@pytest.mark.parametrize(
    ("fault", "subprocesses", "message"),
    [
        ("raise", False, "failed in step: ValueError: the pump is dry"),
        ("observation", False, "NaN or infinite observation"),
        ("reward", False, "NaN or infinite reward"),
        pytest.param("raise", True, r"(?s)the pump is dry.*simulators\.py", marks=SLOW),
        pytest.param("unpicklable", True, "ValueError.*the pump is locked", marks=SLOW),
    ],
)
def test_a_fault_is_named(tmp_path, fault, subprocesses, message):
    (tmp_path / "fault").write_text(fault)
    env = jaxrl.from_gymnasium(Fragile, fault=tmp_path / "fault", subprocesses=subprocesses)
    with contextlib.closing(env.open(1)) as copies:
        for step in range(1, 22):
            copies.reset(np.ones(1, bool), np.zeros(1, int), {})
            if step < 21:
                assert copies.step(np.zeros((1, 1))).reward == -0.25
        with pytest.raises(jaxrl.SimulatorError, match=message):
            copies.step(np.zeros((1, 1)))
    assert not multiprocessing.active_children()


@SLOW
@pytest.mark.parametrize(
    ("fault", "subprocesses", "message"),
    [
        ("raise", True, "the pump is dry"),
        ("die", True, "was lost in step"),
        ("observation", False, "NaN or infinite observation"),
    ],
)
def test_a_fault_stops_the_command_and_it_resumes(tmp_path, fault, subprocesses, message):
    (tmp_path / "fault").write_text(fault)
    settings = FRAGILE | {"env.fault": tmp_path / "fault", "env.subprocesses": subprocesses}
    words, out = [f"{name}={value}" for name, value in settings.items()], tmp_path / "run"
    train = "train", "ppo", "tests.envs.simulators:Fragile", *words, "--out", out, "--quiet"
    stopped = command(*train)
    assert stopped.returncode == 1
    first, second = stopped.stderr.splitlines()
    assert message in first
    assert "saved at step 32" in second
    assert Checkpoints(out / "checkpoints").steps() == [32]
    (tmp_path / "fault").unlink()
    resumed = command(*train)
    assert resumed.returncode == 0, resumed.stderr
    assert logged_steps(out) == [16, 32, 48, 64, 80, 96]


@SLOW
def test_a_diverged_policy_does_not_reach_the_simulator(tmp_path):
    settings = FRAGILE | {"learning_rate": 1e38, "max_grad_norm": None, "num_epochs": 4}
    with pytest.raises(jaxrl.SimulatorError, match="Training diverged") as caught:
        jaxrl.run("ppo", jaxrl.from_gymnasium(Fragile), out=tmp_path, progress=False, **settings)
    assert "continues" not in str(caught.value)


@SLOW
def test_replay_survives_a_fault(tmp_path):
    (tmp_path / "fault").write_text("raise")
    env = {"name": "tests.envs.simulators:Fragile", "fault": str(tmp_path / "fault")}
    settings = {"steps": 1500, "warmup_steps": 100, "hidden": [32], "batch_size": 64}
    settings |= {"learning_rate": 3e-3, "eval_episodes": 2, "out": tmp_path / "run"}
    with pytest.raises(jaxrl.SimulatorError, match="saved at step 20"):
        jaxrl.run("sac", env, progress=False, **settings)
    (tmp_path / "fault").unlink()
    assert jaxrl.run("sac", env, progress=False, **settings).summary["eval_return"] > -0.01


@SLOW
@pytest.mark.parametrize(
    ("learner", "name", "seed", "least"),
    [
        *[("ppo", "CartPole-v1", seed, 475) for seed in range(3)],
        ("sac", "Pendulum-v1", 0, -200),
    ],
)
def test_presets_learn(tmp_path, learner, name, seed, least):
    settings = {"seed": seed, "eval_episodes": 32, "out": tmp_path, "progress": False}
    summary = jaxrl.run(learner, f"gymnasium/{name}", **settings).summary
    assert summary["eval_return"] >= least


@SLOW
def test_dqn_learns(tmp_path):
    """DQN's last policy varies too much for a test of one seed."""
    env, settings = "gymnasium/CartPole-v1", {"eval_episodes": 32, "progress": False}
    runs = [jaxrl.run("dqn", env, seed=n, out=tmp_path / str(n), **settings) for n in range(3)]
    assert np.median([run.summary["eval_return"] for run in runs]) >= 400


@SLOW
def test_a_run_is_evaluated_and_exported(tmp_path):
    import onnxruntime

    out, settings = tmp_path / "run", {"steps": 4096, "eval_episodes": 8, "progress": False}
    run = jaxrl.run("ppo", "gymnasium/CartPole-v1", out=out, **settings)
    scored = command("eval", out, "--episodes", 8, "--json")
    assert json.loads(scored.stdout)["mean_return"] == run.summary["eval_return"]
    exported = command("export", out)
    assert exported.returncode == 0, exported.stderr
    rows = jaxrl.record(jaxrl.make("gymnasium/CartPole-v1"), run.policy, jax.random.key(0), 1)
    session = onnxruntime.InferenceSession(out / "export" / "policy.onnx")
    actions = [session.run(["action"], {"obs": x})[0] for x in np.asarray(rows.obs[rows.live])]
    np.testing.assert_array_equal(actions, rows.action[rows.live])


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


@SLOW
def test_a_subprocess_that_hangs_is_timed_out_and_the_run_is_saved(tmp_path):
    (tmp_path / "fault").write_text("hang")
    options = {"fault": tmp_path / "fault", "subprocesses": True, "subprocess_timeout": 2}
    env = jaxrl.from_gymnasium(Fragile, **options)
    with pytest.raises(jaxrl.SimulatorError, match=r"(?s)within 2 seconds.*saved at step 32"):
        jaxrl.run("ppo", env, out=tmp_path / "run", progress=False, **FRAGILE)
    assert not multiprocessing.active_children()


@SLOW
@pytest.mark.parametrize(
    ("subprocesses", "signals", "code"),
    [
        (True, [os.kill], 143),
        (True, [os.kill, os.kill], 143),
        (True, [os.killpg], 143),
        (False, [os.kill, os.kill], 143),
        (True, [lambda pid, _: os.kill(pid, signal.SIGKILL)], -9),
    ],
)
def test_a_signal_ends_a_run_that_hangs_and_leaves_no_orphan(subprocesses, signals, code, tmp_path):
    (tmp_path / "fault").write_text("hang")
    settings = FRAGILE | {"env.fault": tmp_path / "fault", "env.subprocesses": subprocesses}
    words = [f"{name}={value}" for name, value in settings.items()]
    train = "train", "ppo", "tests.envs.simulators:Fragile", *words, "--out", tmp_path / "run"
    with subprocess.Popen([sys.executable, "-m", "jaxrl", *train], start_new_session=True) as run:
        try:
            while not list(tmp_path.glob("hung-*")) and run.poll() is None:
                time.sleep(0.1)
            for send in signals:
                time.sleep(0.5)
                send(run.pid, signal.SIGTERM)
            assert run.wait(60) == code
        finally:
            run.kill()
    time.sleep(1)
    assert not any(is_alive(path.name.removeprefix("hung-")) for path in tmp_path.glob("hung-*"))
    assert Checkpoints(tmp_path / "run" / "checkpoints").steps() == [32] * (code == 143)
