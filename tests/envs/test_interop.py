import copy
import subprocess
import sys

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnax import wrappers
from gymnax.experimental import RolloutWrapper

import jaxrl
from jaxrl import Step, UsageError, spaces
from jaxrl.core.env import random_action, reset_env, step_env
from jaxrl.envs.pictures import picture
from tests.probes import Bandit, TwoStates, Walk, close

# Gymnasium's advice on bounds is about the envs, and not about the adapter.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*Box (action|observation)")


class Mixed(jaxrl.Env):
    """Every kind of space. It echoes its action, and terminates at the third step."""

    reach: float = 1
    max_steps = 3

    @property
    def action_space(self):
        push = spaces.Box(-self.reach, self.reach, (2,))
        return spaces.Dict(push=push, pick=spaces.Dict(pair=spaces.MultiDiscrete([2, 3])))

    @property
    def observation_space(self):
        return spaces.Dict(
            action=self.action_space,
            time=spaces.Discrete(4),
            count=spaces.Box(0, np.inf, (), jnp.int32),
            pixels=spaces.Box(0, 255, (2, 2, 3), jnp.uint8),
            odd=spaces.Box(0, 1, (1,), bool),
        )

    def _observe(self, time, action):
        pixels, odd = jnp.full((2, 2, 3), 85 * time), time[None] % 2
        return {"action": action, "time": time, "count": time, "pixels": pixels, "odd": odd}

    def reset(self, key):
        return (jnp.int32(0), key), self._observe(jnp.int32(0), self.action_space.zeros())

    def step(self, key, state, action):
        time, reward = state[0] + 1, self.reach * action["pick"]["pair"].sum()
        obs = self._observe(time, action)
        return (time, key), Step(obs, reward, time == 3, False, {"time": time}, duration=time / 2)


# Only their resets are random, so a state and an action settle the step.
ENVS = {
    "CartPole-v1": lambda: jaxrl.make("CartPole-v1"),
    "Pendulum-v1": lambda: jaxrl.make("Pendulum-v1", max_steps=7),
    "cluster/deeprm": lambda: jaxrl.make("cluster/deeprm", ticks=4, slots=2, load=1.5),
    "mixed": Mixed,
    "bandit": Bandit,
}
every_env = pytest.mark.parametrize("build", ENVS.values(), ids=ENVS)
own_step = jax.jit(step_env)


def same(actual, expected):
    jax.tree.map(close, actual, expected)


@every_env
def test_gymnasiums_checker_passes(build):
    check_env(jaxrl.to_gymnasium(build(), "rgb_array"))


@every_env
def test_a_gymnasium_episode_is_the_envs_own(build, key):
    env, adapted = build(), jaxrl.to_gymnasium(build())
    adapted.reset(seed=0)
    adapted.action_space.seed(0)
    state = adapted.state
    for _ in range(env.max_steps):
        action = adapted.action_space.sample()
        state, step = own_step(env, key, state, action)
        obs, *outcome, info = adapted.step(action)
        assert obs in adapted.observation_space
        same((obs, *outcome), step[:4])
        info.pop("action_mask", None)
        same(info, {**step.info, "duration": step.duration})
        if step.terminated or step.truncated:
            break
    assert outcome[1] or outcome[2]


def test_gymnasiums_rules_for_seeding():
    adapted = jaxrl.to_gymnasium(Walk(endless=True))

    def episode(seed=None):
        start = adapted.reset(seed=seed)[0]
        return [float(x[0]) for x in [start, *(adapted.step(0)[0] for _ in range(3))]]

    first, second, other = episode(1), episode(), episode(2**40)
    assert (episode(1), episode()) == (first, second)
    assert len({*first, *second, *other}) == 12
    assert len(set(np.diff(first).round(4))) == 3
    fresh = [jaxrl.to_gymnasium(Walk()).reset()[0] for _ in range(2)]
    assert fresh[0] != fresh[1]
    assert not any(any(adapted.step(0)[2:4]) for _ in range(50))
    assert adapted.spec.max_episode_steps is None
    assert copy.deepcopy(adapted).step(0)[0] == adapted.step(0)[0]


def test_masks_and_observations_are_the_callers_own():
    adapted = jaxrl.to_gymnasium(Bandit())
    obs, info = adapted.reset(seed=0)
    assert {int(adapted.action_space.sample(info["action_mask"])) for _ in range(40)} == {0, 1}
    x = obs["x"].copy()
    obs["x"][:] = obs["action_mask"][:] = info["action_mask"][:] = adapted.action_masks()[:] = 0
    assert adapted.action_masks().tolist() == [True, True, False]
    close(adapted.step(0)[0]["x"], x)
    unmasked = jaxrl.to_gymnasium(Walk())
    assert unmasked.reset()[1] == {}
    assert unmasked.action_masks().tolist() == [True, True]


def test_rendering():
    env = jaxrl.make("CartPole-v1")
    adapted = jaxrl.to_gymnasium(env, "rgb_array")
    obs, _ = adapted.reset(seed=0)
    np.testing.assert_array_equal(adapted.render(), picture(env, adapted.state, obs))
    assert jaxrl.to_gymnasium(env).render() is None


def test_mistakes_with_gymnasium():
    adapted = jaxrl.to_gymnasium(Walk())
    with pytest.raises(gymnasium.error.ResetNeeded, match="Call reset before step"):
        adapted.step(0)
    adapted.reset()
    for action in (2, -1, 0.5):
        with pytest.raises(UsageError, match=f"action={action} is not in Discrete"):
            adapted.step(action)
    with pytest.raises(UsageError, match=r"shape \(2,\)"):
        adapted.step([0, 1])
    with pytest.raises(UsageError, match="takes no options"):
        adapted.reset(options={"low": 0})
    with pytest.raises(UsageError, match="Unknown render_mode 'human'"):
        jaxrl.to_gymnasium(Walk(), "human")
    with pytest.raises(UsageError, match="env='CartPole-v1' must be of type Env"):
        jaxrl.to_gymnasium("CartPole-v1")


def walk_for_gymnasium():
    return jaxrl.to_gymnasium(Walk(length=2))


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_vector_envs(processes):
    factories, vector = [walk_for_gymnasium] * 2, gymnasium.vector
    envs = vector.AsyncVectorEnv(factories, context="spawn") if processes else None
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        envs or vector.SyncVectorEnv(factories)
    )
    close(envs.reset(seed=5)[0], [walk_for_gymnasium().reset(seed=seed)[0] for seed in (5, 6)])
    *_, (_, _, terminated, truncated, info) = [envs.step(np.zeros(2, int)) for _ in range(2)]
    envs.close()
    assert (terminated.tolist(), truncated.tolist()) == ([False] * 2, [True] * 2)
    close([info["count"], info["duration"], info["episode"]["r"]], [[2, 2], [1, 1], [-2, -2]])


def test_nested_spaces_in_a_vector_env():
    envs = gymnasium.make_vec(jaxrl.to_gymnasium(Mixed()).spec, 2, "sync")
    envs.reset(seed=0)
    action = envs.action_space.sample()
    obs = envs.step(action)[0]
    assert obs in envs.observation_space
    same(obs["action"], action)


@every_env
def test_a_gymnax_episode_is_the_envs_own_and_then_restarts(build, key):
    env, (adapted, params) = build(), jaxrl.to_gymnax(build())
    assert isinstance(adapted, gymnax.environments.environment.Environment)
    obs, state = adapted.reset(key, params)
    own_state, own_obs = reset_env(env, key)
    same(obs, own_obs)
    for step_key in jax.random.split(key, params.max_steps_in_episode):
        action = random_action(env.action_space, obs, step_key)
        own_state, step = own_step(env, key, own_state, action)
        obs, state, reward, terminated, truncated, info = adapted.step(
            step_key, state, action, params
        )
        same((info["final_observation"], reward, terminated), step[:3])
        same({name: info[name] for name in step.info}, step.info)
        close([info["duration"], info["discount"]], [step.duration, 1 - terminated])
        assert truncated >= step.truncated
        assert adapted.observation_space(params).contains(obs)
        if terminated or truncated:
            break
        same(obs, step.obs)
    assert step.terminated or step.truncated
    assert state.time == 0
    same(obs, reset_env(env, jax.random.split(step_key)[1])[1])
    same(adapted.get_obs(state), obs)
    if isinstance(obs, dict) and "action_mask" in obs:
        same(info["action_mask"], obs["action_mask"])


def test_params_sweep_the_envs_floats(key):
    adapted, params = jaxrl.to_gymnax(jaxrl.make("Pendulum-v1"))
    state = adapted.reset(key, params)[1]

    def speed(g):
        return adapted.step(key, state, 0.0, params.replace(g=g))[0][2]

    expected = [
        own_step(jaxrl.make("Pendulum-v1", g=g), key, state.inner, jnp.zeros(1))[1].obs[2]
        for g in (2, 20)
    ]
    assert abs(expected[0] - expected[1]) > 0.01
    close(jax.vmap(speed)(jnp.array([2, 20])), expected)
    adapted, params = jaxrl.to_gymnax(Mixed())
    close(adapted.action_space(params.replace(reach=3)).spaces["push"].high, [3, 3])


@pytest.mark.parametrize(
    ("env", "changes", "ends"),
    [
        (Walk(length=4), {}, [4, 8]),
        (Walk(length=4), {"max_steps_in_episode": 3}, [3, 6, 9]),
        (Walk(endless=True), {}, []),
        (Walk(endless=True), {"max_steps_in_episode": 5}, [5]),
        (TwoStates(), {"limit": 2.0}, [2, 4, 6, 8]),
        (jaxrl.envs.pool_resets(Walk(length=4), jax.random.key(0), 2), {}, [4, 8]),
    ],
)
def test_time_limits_in_gymnaxs_rollout(env, changes, ends, key):
    rollout = RolloutWrapper(env=jaxrl.to_gymnax(env)[0], env_params=changes, num_env_steps=9)
    done = rollout.single_rollout(key, None)[4]
    assert (np.flatnonzero(done) + 1).tolist() == ends


def test_gymnaxs_wrappers(key):
    adapted, params = jaxrl.to_gymnax(Walk(length=2))
    wrapped = wrappers.StickyActionWrapper(wrappers.FlattenObservationWrapper(adapted), 0.5)
    wrapped = wrappers.LogWrapper(wrapped)
    state = wrapped.reset(key, params)[1]
    for _ in range(2):
        _, state, _, terminated, truncated, info = wrapped.step(key, state, 1, params)
    assert (terminated, truncated, info["returned_episode_returns"]) == (False, True, -2)
    assert (wrapped.name, wrapped.num_actions) == ("Walk", 2)
    stateful = wrappers.GymnaxToGymWrapper(*jaxrl.to_gymnax(Mixed(reach=2)))
    stateful.reset(seed=0)
    assert stateful.step({"push": np.zeros(2), "pick": {"pair": np.array([1, 2])}})[1] == 6
    assert stateful.observation_space["pixels"] == gymnasium.spaces.Box(0, 255, (2, 2, 3), np.uint8)


def test_gymnax_samples_every_choice(key):
    adapted, params = jaxrl.to_gymnax(Mixed())
    sampled = jax.vmap(adapted.action_space(params).sample)(jax.random.split(key, 100))
    assert len(np.unique(sampled["pick"]["pair"], axis=0)) == 6
    assert adapted.step(key, adapted.reset(key)[1], adapted.action_space().sample(key))[1].time == 1


def test_neither_library_loads_before_its_first_use():
    code = "import jaxrl, sys; jaxrl.to_gymnax; print({'gymnax', 'gymnasium'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
