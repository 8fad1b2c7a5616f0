"""Episodes recorded from server-simulator, with its defects corrected."""

import json

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.cluster import heuristics
from jaxrl.envs.cluster.machines.dilation import grid, pyramid
from tests.probes import close, quick_only

pytestmark = pytest.mark.reference
KEY = jax.random.key(0)
reset = jax.jit(lambda env: env.reset(KEY))
step = jax.jit(lambda env, state, action: env.step(KEY, state, action))
act = jax.jit(lambda policy, carry, obs: policy.act(carry, obs))


def cases(reference, name, entry):
    found = json.loads((reference / "cluster" / f"{name}.json").read_text())[entry]
    assert found
    return found


def env_of(case, **settings):
    jobs = {name: case["jobs"][name] for name in ("usage", "arrival")}
    sizes = {"n_machines": case["sizes"]["M"], "max_steps": 10**6}
    return jaxrl.make(case["env_id"], **sizes, **jobs, **settings)


def flat(env, action):
    return 0 if action is None else 1 + action[0] * env.n_jobs + action[1]


def assert_shows(obs, expected, machines="machines"):
    close(np.asarray(obs["machines"], float), expected[machines])
    assert obs["jobs_status"].tolist() == expected["status"]
    assert obs["current_tick"].tolist() == [expected["tick"]]


def assert_gives(result, expected):
    assert (result.reward, result.terminated) == (expected["reward"], expected["terminated"])
    assert not result.truncated


@pytest.mark.parametrize(
    "name",
    quick_only(["single_slot", "deeprm", "metric_offline", "metric_online"], "metric_online"),
)
def test_episodes(reference, name):
    for case in cases(reference, name, "episodes"):
        env = env_of(case)
        state, obs = reset(env)
        assert state.jobs.length.tolist() == case["jobs"]["length"]
        assert_shows(obs, case["initial"])
        for expected in case["steps"]:
            action = flat(env, expected["action"])
            assert np.asarray(obs["action_mask"])[action] == (expected["outcome"] in "tick placed")
            state, result = step(env, state, action)
            obs = result.obs
            assert_shows(obs, expected)
            assert_gives(result, expected)


@pytest.mark.slow
def test_heuristics(reference):
    for case in cases(reference, "heuristics", "cases"):
        env = env_of(case)
        for name, run in case["runs"].items():
            agent, (state, obs) = heuristics(env)[name], reset(env)
            policy = jaxrl.Policy(agent, agent.init(KEY, {}))
            carry = policy.initial_carry
            for expected in run["actions"]:
                carry, action = act(policy, carry, obs)
                assert int(action) == flat(env, expected)
                state, result = step(env, state, int(action))
                obs = result.obs
            assert result.terminated
            assert (state.machine.tolist(), state.start.tolist()) == (run["machine"], run["start"])
            assert (np.asarray(state.start) + case["jobs"]["length"]).tolist() == run["finish"]
            assert int(result.info["makespan"]) == run["makespan"]
            close(result.info["slowdown"], run["mean_slowdown"])


def assert_pyramid(machines, case, expected):
    build = jax.jit(pyramid, static_argnums=(1, 2))
    levels = build(np.float32(machines), tuple(case["kernel"]), case["pool"], case["fill"])
    assert list(grid(len(machines))) == case["grid"]
    for level, recorded in zip(levels, expected, strict=True):
        close(level, recorded)


def test_pyramids(reference):
    for case in cases(reference, "dilation", "pyramids"):
        assert_pyramid(case["machines"], case, case["pyramid"])


@pytest.mark.slow
def test_dilation_episodes(reference):
    for case in cases(reference, "dilation", "episodes"):
        env = env_of(case, **{name: case[name] for name in ("kernel", "pool", "fill")})
        state, obs = reset(env)
        assert_shows(obs, case["initial"], "view")
        assert obs["level"].tolist() == [case["n_levels"] - 1]
        for expected in case["steps"]:
            asked = expected["action"]
            action = {"tick": 0, "zoom_out": 1}.get(asked["type"])
            if action is None:
                cell = asked["cell"][0] * env.kernel[1] + asked["cell"][1]
                action = 2 + cell * env.n_jobs + asked["job"]
            state, result = step(env, state, action)
            assert_shows(result.obs, expected, "view")
            assert_gives(result, expected)
            assert result.obs["level"].tolist() == [expected["level"]]
            if expected["reward"]:
                assert np.asarray(state.machine)[asked["job"]] == expected["machine"]
        close(env.unpack(state.free), case["final"]["machines"])
        assert_pyramid(case["final"]["machines"], case, case["final"]["pyramid"])
