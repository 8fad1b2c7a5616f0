import asyncio
import contextlib
import json
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

import gymnasium
import jax
import numpy as np
import pytest
from PIL import Image
from starlette.responses import Response

import jaxrl
from jaxrl import SimulatorError, UsageError, agents, spaces, teaching as tg, web
from jaxrl.cli import main
from jaxrl.core.stepping.simulator import SimulatorEnv
from jaxrl.envs.simulators import description
from jaxrl.envs.simulators.remote import replicas
from jaxrl.envs.simulators.remote.server import env_server
from tests.envs.fmus import Tanks, tuned_pid
from tests.envs.simulators import Counter, Doors, Strict
from tests.runs.small import AtStep

TINY = {"num_envs": 4, "hidden": (4,), "num_minibatches": 1, "num_epochs": 1}


@contextlib.contextmanager
def served(env, most_copies=64, api_key=None):
    with env_server(env, most_copies, api_key) as app, web.serving(app) as url:
        yield url


@contextlib.contextmanager
def serving_process(*words, port=0):
    command = [sys.executable, "-m", "jaxrl", "serve-env", *words, f"--port={port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"at (http://\S+)", line) for line in process.stderr)
            yield process, next(filter(None, found))[1]
        finally:
            process.kill()


def call(url, name, body=None, **headers):
    data = None if body is None else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        answer = opener.open(urllib.request.Request(f"{url}/{name}", data, headers))
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        content = answer.read()
    return answer.status, json.loads(content) if content[:1] == b"{" else content


@pytest.fixture(scope="module")
def counter():
    with served(jaxrl.from_gymnasium(Counter, max_steps=3)) as url:
        yield url


@pytest.fixture(autouse=True)
def _no_server_is_paused():
    replicas._paused.clear()


def test_the_protocol_as_documented(counter):
    described = call(counter, "spaces")[1]
    box = {"type": "box", "shape": [2], "dtype": "float32", "low": -100, "high": 100}
    assert described["observation_space"] == box
    assert described["action_space"] == {"type": "discrete", "n": 2}
    assert described["scenario"] == {"gain": 1, "fuel": 0}
    session = call(counter, "make", {"copies": 2})[1]
    values = call(counter, "scenario", session | {"values": {"gain": [None, 3]}})[1]["values"]
    assert values == {"gain": [1, 3], "fuel": [0, 0]}
    assert call(counter, "reset", session | {"seeds": [1, 2]})[1] == {"observation": [[0, 0]] * 2}
    assert call(counter, "step", session | {"action": [0, 1]})[1] == {
        "observation": [[1, 5], [1, 6]],
        "reward": [1, 3],
        "terminated": [False, False],
        "truncated": [False, False],
        "figures": {"time": [1, 1], "fuel": [-1, -1]},
    }
    again = call(counter, "reset", session | {"seeds": [None, 2]})[1]
    assert again == {"observation": [[1, 5], [0, 0]]}
    assert call(counter, "render", session) == (204, b"")
    assert call(counter, "close", session) == (200, {})
    assert call(counter, "close", session)[0] == 404


@pytest.mark.parametrize(
    ("name", "body", "status", "cause"),
    [
        ("make", {"copies": 0}, 400, "copies"),
        ("make", {"copies": 65}, 413, "limit of 64"),
        ("make", {"copies": 64}, 429, "full"),
        ("step", {"action": [0]}, 400, r"shape \[1\], not \[2\]"),
        ("step", {"action": [0, 2]}, 400, "not in Discrete"),
        ("step", {"action": [0, 0.5]}, 400, "is no int32"),
        ("step", {"action": [0, "1"]}, 400, "must be numbers"),
        ("step", {"action": [0, float("nan")]}, 400, "not finite"),
        ("step", {"action": [0, 0], "session": "other"}, 404, "no such session"),
        ("reset", {"seeds": [0]}, 400, "each of the 2"),
        ("reset", {"seeds": [None, None]}, 400, "one copy at least"),
        ("scenario", {"values": {"gian": [1, 1]}}, 400, "Did you mean 'gain'"),
        ("render", {"copy": 2}, 400, "below 2"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(counter, name, body, status, cause):
    session = call(counter, "make", {"copies": 2})[1]
    assert call(counter, "step", session | {"action": [0, 0]})[0] == 409
    call(counter, "reset", session | {"seeds": [0, 0]})
    code, answer = call(counter, name, session | body)
    rewards = call(counter, "step", session | {"action": [0, 0]})[1]["reward"]
    call(counter, "close", session)
    assert (code, rewards) == (status, [1, 1])
    assert re.search(cause, answer["error"]["message"])


def test_access_is_that_of_every_server(counter, monkeypatch, capsys):
    assert call(counter, "spaces", Origin="http://localhost")[0] == 403
    with pytest.raises(SystemExit, match="2"):
        main(["serve-env", "mixer", "--host", "0.0.0.0"])
    assert "needs an API key" in capsys.readouterr().err
    with served(jaxrl.from_gymnasium(Counter), api_key="secret") as url:
        with pytest.raises(SimulatorError, match="401"):
            jaxrl.make(url)
        monkeypatch.setenv("JAXRL_API_KEY", "secret")
        assert jaxrl.make(url).action_space == spaces.Discrete(2)


def test_replicas_give_the_episodes_of_the_env_itself(key):
    local = jaxrl.from_gymnasium(Doors, max_steps=5)
    with served(local) as first, served(local) as second:
        both = jaxrl.make(f"{first},{second}/")
        agent = agents.random_agent(local.action_space)
        rows = [jaxrl.record(x, agent, key, 11, greedy=False) for x in (local, both)]
    jax.tree.map(np.testing.assert_array_equal, *rows)


def test_a_jax_env_is_served_with_its_scenarios_names_and_pictures(key, tmp_path):
    half = agents.stateless(lambda x: {"action": x["obs"][:1] * 0 + 0.5})
    with served(Tanks()) as url:
        env = jaxrl.make(url, leak=0.4)
        returns = [jaxrl.evaluate(x, half, key, 2).returns for x in (env, Tanks(leak=0.4))]
        jaxrl.runs.render(env, half, tmp_path / "a.gif", steps=3)
    np.testing.assert_allclose(*returns, 1e-5)
    assert (env.labels.sensor_names, dict(env.labels.units)) == (Tanks.sensor_names, Tanks.units)
    assert Image.open(tmp_path / "a.gif").n_frames == 3


def test_a_description_comes_back_unchanged():
    theirs = gymnasium.spaces
    seen = theirs.Tuple(
        [
            theirs.Box(np.float32([0, -np.inf]), np.float32([1, np.inf])),
            theirs.Dict(a=theirs.Discrete(3, start=-1), b=theirs.MultiBinary((2, 2))),
            theirs.Box(0, 255, (2, 2), np.uint8),
            theirs.Box(0, 1, (), bool),
        ]
    )
    actions = theirs.MultiDiscrete([[2], [3]], start=[[1], [1]])
    env = jaxrl.from_gymnasium(Strict, observations=seen, actions=actions)
    stored = json.loads(json.dumps(description.to_store(env), allow_nan=False))
    again = description.from_stored(stored, "")
    assert (again.observation_space, again.action_space) == (
        env.observation_space,
        env.action_space,
    )
    assert (again.own_spaces.observation, again.own_spaces.action) == (seen, actions)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 2}, "Upgrade"),
        ({"action_space": {"type": "Box"}}, "Did you mean 'box'"),
        ({"action_space": {"type": "discrete"}}, "lacks 'n'"),
        ({"action_space": {"type": "box", "shape": [10**6] * 2}}, "entries"),
        ({"scenario": {"gain": "high"}}, "high"),
    ],
)
def test_a_bad_description_is_named(changes, cause):
    sound = description.describe(SimulatorEnv(spaces.Discrete(2), spaces.Discrete(2)))
    with pytest.raises(UsageError, match=cause):
        description.described(sound | changes, "it")


def test_bad_urls_and_unlike_replicas_are_named(counter):
    for url in ("http://", "http://me:secret@127.0.0.1:1", "http://127.0.0.1:port", f"{counter},a"):
        with pytest.raises(UsageError, match="has the form"):
            jaxrl.make(url)
    with served(jaxrl.from_gymnasium(Doors)) as other, pytest.raises(SimulatorError, match="anoth"):
        jaxrl.make(f"{counter},{other}")
    with web.listening("127.0.0.1", 0) as silent, pytest.raises(SimulatorError, match="no answer"):
        jaxrl.make(web.url_of(silent), timeout=0.1)


class Odometer(gymnasium.Env):
    """Shows its episode's seed, its time, and the sum of the actions, so any mix-up shows."""

    observation_space = gymnasium.spaces.Box(0, 1e6, (3,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.obs = np.float32([seed % 10**6, 0, 0])
        return self.obs, {}

    def step(self, action):
        self.obs = self.obs + np.float32([0, 1, action])
        return self.obs, float(self.obs[1]), self.obs[1] == 5 + self.obs[0] % 3, False, {}


def assert_sound(rows):
    moved = np.stack([0 * rows.action, 0 * rows.action + 1, rows.action], -1)
    np.testing.assert_array_equal(rows.next_obs, rows.obs + moved)
    np.testing.assert_array_equal(rows.reward, rows.episode_length)
    np.testing.assert_array_equal(rows.first, rows.obs[..., 1] == 0)
    np.testing.assert_array_equal(rows.first[1:], rows.done[:-1])
    going = ~rows.first[1:]
    np.testing.assert_array_equal(rows.obs[1:][going], rows.next_obs[:-1][going])


@contextlib.contextmanager
def failing(fault, calls):
    """A server that is unavailable, or late, for the calls whose numbers are in the set."""
    count = 0

    async def app(scope, receive, send):
        nonlocal count
        count += 1
        if count in calls and fault == "down":
            return await Response(status_code=503)(scope, receive, send)

        async def late(message):
            await asyncio.sleep(0.4)
            await send(message)

        await sound(scope, receive, late if count in calls else send)

    with env_server(jaxrl.from_gymnasium(Odometer), 64) as sound, web.serving(app) as url:
        yield url


@pytest.mark.parametrize("fault", ["down", "late"])
def test_a_lost_replica_leaves_only_true_transitions(fault, key, monkeypatch, caplog):
    monkeypatch.setattr(replicas, "FIRST_PAUSE", 0.0 if fault == "down" else 0.05)
    calls = {*np.random.default_rng(0).choice(range(8, 90), 12 if fault == "down" else 2).tolist()}
    with failing(fault, calls) as first, failing(fault, set()) as second:
        env = jaxrl.make(f"{first},{second}", timeout=0.3, max_steps=8)
        with contextlib.closing(jaxrl.ppo(env, rollout_length=120, **TINY)) as learner:
            rows = learner.collect(learner.init(key))[1]
    assert_sound(rows)
    assert rows.truncated[:, :2].any()
    assert not rows.truncated[:, 2:].any()
    assert "start afresh" in caplog.text


def test_an_evaluation_plays_lost_episodes_again(key):
    local, agent = jaxrl.from_gymnasium(Odometer), agents.random_agent(spaces.Discrete(3))
    with failing("down", {7}) as url:
        results = [jaxrl.evaluate(x, agent, key, 4, steps=8) for x in (jaxrl.make(url), local)]
    jax.tree.map(np.testing.assert_array_equal, *results)


def test_a_server_that_always_fails_stops_the_rollout(key):
    with failing("down", set(range(5, 500, 4))) as url:
        learner = jaxrl.ppo(jaxrl.make(url, timeout=0.3), **TINY)
        with pytest.raises(SimulatorError, match="503"), contextlib.closing(learner):
            learner.collect(learner.init(key))


@pytest.mark.slow
def test_training_outlasts_a_killed_replica_and_one_that_hangs(tmp_path, caplog, capsys):
    name, sizes = "tests.envs.test_remote:Odometer", TINY | {"rollout_length": 16}
    with serving_process(name) as (one, first), serving_process(name) as (other, second):
        env = {"name": f"{first},{second}", "timeout": 1, "max_steps": 8}
        faults = [
            AtStep(640, lambda: one.send_signal(signal.SIGSTOP)),
            AtStep(1280, lambda: (one.send_signal(signal.SIGCONT), time.sleep(6))),
            AtStep(1920, other.kill),
            AtStep(2560, one.kill),
        ]
        with pytest.raises(SimulatorError, match=r"(?s)No simulator answers.*saved at step 2,560"):
            jaxrl.run("ppo", env, out=tmp_path, callbacks=faults, steps=3200, **sizes)
    for words in ("no answer within 1 seconds", "takes its share back", f"{second} failed"):
        assert words in caplog.text
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(tmp_path)])
    with serving_process(name, port=first.rpartition(":")[2]):
        assert jaxrl.run(tmp_path, progress=False).summary["steps"] == 3200


@pytest.mark.slow
def test_a_design_tunes_on_a_server_and_exports_without_it(tmp_path):
    with served(Tanks()) as url:
        own = {"design.plant": url, "design.steps": 40_000}
        run = jaxrl.run("tests.envs.fmus:tuned_pid", out=tmp_path, progress=False, **own)
    before = tg.assess(tuned_pid(), tuned_pid().untrained(), jax.random.key(0)).summary()
    errors = [x["leaky"]["tracking"]["lower"] for x in (run.summary["scenarios"], before)]
    assert errors[0]["integrated_error"] < 0.7 * errors[1]["integrated_error"]
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(tmp_path), "--guard"])


@pytest.mark.slow
def test_ppo_solves_cartpole_through_a_server(tmp_path):
    with serving_process("gymnasium/CartPole-v1") as (_, url):
        sizes = {"num_envs": 8, "eval_episodes": 32, "progress": False}
        runs = [jaxrl.run("ppo", url, out=tmp_path / str(n), seed=n, **sizes) for n in range(3)]
    print(returns := [run.summary["eval_return"] for run in runs])
    assert np.median(returns) >= 475
