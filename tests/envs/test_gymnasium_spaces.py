"""A simulator is sent only members of its space, and its values are read or named."""

import contextlib
import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import agents
from jaxrl.envs.simulators import gymnasium_spaces
from jaxrl.runs.storage import folder
from tests.envs.simulators import Rota, Strict

SHAPES = [(), (1,), (3,), (2, 2), (1, 2, 2)]
FLOATS = [np.float16, np.float32, np.float64]
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint64]
TINY = {"num_envs": 2, "rollout_length": 8, "steps": 16, "hidden": ()}


def any_box(rng, shape):
    if rng.random() < 0.1:
        return spaces.Box(0, 1, shape, bool)
    dtype = (kinds := FLOATS if rng.random() < 0.6 else INTEGERS)[rng.integers(len(kinds))]
    if dtype in FLOATS:
        most = np.finfo(dtype).max
        low = rng.choice([-np.inf, -most, -0.1, 0.3, 1 / 3], shape)
        high = np.maximum(low, rng.choice([np.inf, most, 0.1, 0.7, 1 / 3], shape))
    else:
        limits = np.iinfo(dtype)
        low = rng.choice(np.array([limits.min, 0, 3], dtype), shape)
        high = rng.choice(np.array([limits.max, 3, 9], dtype), shape)
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)


def any_space(seed):
    rng = np.random.default_rng(seed)
    shape = SHAPES[rng.integers(len(SHAPES))]
    if (kind := rng.integers(6)) == 0:
        return spaces.Discrete(int(rng.integers(1, 5)), start=int(rng.integers(-9, 9)))
    if kind == 1:
        nvec, start = rng.integers(1, 4, shape or (2,)), rng.integers(-9, 9, shape or (2,))
        return spaces.MultiDiscrete(nvec, rng.choice([np.int8, np.int64]), start=start)
    return spaces.MultiBinary(shape or 3) if kind == 2 else any_box(rng, shape)


def test_any_action_of_a_policy_becomes_a_member_of_the_simulators_space():
    rng = np.random.default_rng(0)
    for space in map(any_space, range(400)):
        ours = gymnasium_spaces.convert(space, of_actions=True)
        if isinstance(ours, jaxrl.spaces.Box):
            wild = rng.normal(size=(20, *ours.shape)) * rng.choice([1, 1e3, 1e9])
            with np.errstate(invalid="ignore"):
                actions = np.float32(wild).clip(ours.low, ours.high).astype(ours.dtype)
        else:
            actions = rng.integers(getattr(ours, "nvec", None) or ours.n, size=(20, *ours.shape))
        for action in gymnasium_spaces.outward(space, actions):
            assert space.contains(np.asarray(action)), (space, action)
            assert np.isfinite(action).all()


def test_any_discrete_member_comes_back_as_it_was():
    for seed in range(200):
        if not isinstance(space := any_space(seed), spaces.Box):
            space.seed(seed)
            inner = gymnasium_spaces.inward(space, np.asarray(member := space.sample()))
            assert gymnasium_spaces.convert(space).contains(inner)
            np.testing.assert_array_equal(gymnasium_spaces.outward(space, inner), member)


ODD = {
    "start": spaces.Discrete(3, start=10),
    "grid": spaces.MultiDiscrete([[2, 3], [4, 2]], np.int8, start=[[1, -1], [0, 5]]),
    "switches": spaces.MultiBinary([2, 3]),
    "float64": spaces.Box(0.1, 0.3, (2,), np.float64),
    "whole numbers": spaces.Box(-2, 2, (2,), np.int8),
}
GENERATED = [pytest.param(any_space(seed), marks=pytest.mark.slow) for seed in range(24)]


@pytest.mark.parametrize("space", [*ODD.values(), *GENERATED], ids=str)
def test_training_and_the_export_keep_to_the_space(space, key, tmp_path):
    given, shown, seen = [], [], spaces.Tuple([ODD["start"], ODD["grid"], ODD["switches"]])
    env = jaxrl.from_gymnasium(lambda: Strict(seen, space, given, shown), max_steps=8, figures=())
    learner = jaxrl.ppo(env, **TINY)
    with contextlib.closing(learner):
        state, _ = learner.collect(jax.jit(learner.init)(key))
    assert len(given) == 16
    assert all(space.contains(np.asarray(action)) for action in given)

    policy = learner.policy(state)
    params = jax.tree.map(lambda x: 1000 * x, policy.variables.params)  # to reach the bounds
    policy = policy._replace(variables=policy.variables._replace(params=params))
    given.clear(), shown.clear()
    jaxrl.evaluate(env, policy, key, episodes=1)
    jaxrl.runs.export(env, policy, tmp_path, formats=("stablehlo",))
    program = jax.export.deserialize(bytearray((tmp_path / "policy.stablehlo").read_bytes()))
    described = json.loads((tmp_path / "policy.json").read_text())["inputs"]
    for obs, sent in zip(shown, given, strict=False):
        inputs = [np.asarray(x, entry["dtype"]) for x, entry in zip(obs, described, strict=True)]
        (action,) = map(np.asarray, program.call(*inputs))
        is_pinned = isinstance(space, spaces.Box) and (space.low == space.high).any()
        assert space.contains(action) or (is_pinned and space.dtype == np.float64)
        np.testing.assert_allclose(np.float64(action), np.float64(sent), rtol=1e-3)


def test_a_grid_of_switches_is_on_half_the_time(key):
    given, space = [], spaces.MultiBinary([4, 5])
    env = jaxrl.from_gymnasium(lambda: Strict(ODD["start"], space, given), max_steps=16, figures=())
    jaxrl.evaluate(env, agents.random_agent(env.action_space), key, episodes=8)
    assert np.mean(given) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_largest_number_is_no_bound(dtype):
    space = spaces.Box(-np.finfo(dtype).max, np.finfo(dtype).max, (2,), dtype)
    env = jaxrl.from_gymnasium(lambda: Strict(ODD["start"], space), max_steps=2, figures=())
    with pytest.raises(jaxrl.UsageError, match="needs finite bounds"):
        jaxrl.sac(env)
    assert not jaxrl.spaces.Box(-3e38, 3e38, (1,)).is_bounded


@pytest.mark.parametrize("grid", [False, True])
def test_a_mask_from_a_method_is_obeyed(grid, key):
    env = jaxrl.from_gymnasium(lambda: gymnasium.Wrapper(Rota(grid)), max_steps=4)
    result = jaxrl.evaluate(env, agents.random_agent(env.action_space), key, episodes=4)
    assert result.returns.tolist() == [4] * 4


@pytest.mark.slow
def test_a_run_that_never_read_that_method_still_opens_and_resumes(tmp_path):
    name, settings = "tests.envs.simulators:Rota", TINY | {"progress": False, "eval_episodes": 2}
    jaxrl.run("ppo", {"name": name, "action_masks": False}, out=tmp_path / "old", **settings)
    path = tmp_path / "old" / "config.yaml"
    path.write_text(path.read_text().replace("  action_masks: false\n", ""))
    assert jaxrl.load(tmp_path / "old").act((), np.zeros(1, np.float32))[1] in range(3)
    for steps in (32, 48):
        for out, reads in (("old", False), ("new", True)):
            jaxrl.run("ppo", name, out=tmp_path / out, **settings | {"steps": steps})
            assert folder.require_run(tmp_path / out)["env.action_masks"] is reads


def step_once(space, obs, reward=1.0, ended=False, info=None):
    class Loose(Strict):
        def step(self, action):
            return obs, reward, ended, ended, info or {}

    env = jaxrl.from_gymnasium(lambda: Loose(space, ODD["start"]), figures=("cost",))
    with contextlib.closing(env.open(2)) as copies:
        copies.reset(np.ones(2, bool), np.zeros(2, int), {})
        return copies.step(np.zeros(2, np.int32))


def test_a_single_number_may_come_in_any_shape():
    info = {"cost": np.array([3.0]), "duration": [[2]]}
    step = step_once(spaces.Box(0, 1, (1,)), 0.5, np.array([2.0]), np.array([True]), info)
    assert (step.obs.tolist(), step.reward.tolist()) == ([[0.5]] * 2, [2, 2])
    assert (step.info["cost"].tolist(), step.duration.tolist()) == ([3, 3], [2, 2])
    assert step.terminated.tolist() == [True, True]
    assert step_once(ODD["start"], np.array([11.0])).obs.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("space", "obs", "reward", "cause"),
    [
        (spaces.Box(0, 1, (2,)), [0, 1], np.ones(3), r"the reward has shape \(3,\)"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), 0, r"observation has shape \(3, 2\)"),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": 0.5}, 0, r"observation\['a'\] is 0.5"),
        (spaces.Box(0, 2**62, (1,), np.int64), [2**40], 0, "in 32 bits"),
    ],
)
def test_a_value_that_cannot_be_held_is_named(space, obs, reward, cause):
    with pytest.raises(jaxrl.SimulatorError, match=cause):
        step_once(space, obs, reward)
