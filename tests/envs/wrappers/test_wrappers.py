import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Step, UsageError, envs, spaces
from jaxrl.core.env import FOR_HEURISTICS, reset_env
from jaxrl.envs.pictures import picture
from jaxrl.runs.config.naming import make_env
from tests.learners.teams import Signals
from tests.probes import Bandit, Recall, always, close


class Counter(jaxrl.Env):
    """Sees `(time, speed × time)`, earns the time, and terminates at `end`."""

    speed: float = 1.0
    end: int = 5
    observation_space = spaces.Box(0, np.array([10, 100]))
    action_space = spaces.Discrete(2)
    max_steps = 5

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(2)

    def step(self, key, time, action):
        time += 1
        return time, Step(jnp.array([time, self.speed * time]), time, time >= self.end, False)


def episode(env, action=0, episodes=1):
    return jax.jit(lambda: jaxrl.record(env, always(action), jax.random.key(0), episodes))()


def test_frames_are_joined_with_the_oldest_first():
    env = envs.frame_stack(Counter(speed=10), 3)
    assert env.observation_space == spaces.Box(0, np.array([10, 100] * 3))
    played = episode(env)
    close(played.obs[0, 0], np.zeros(6))
    close(played.next_obs[0, 0], [0, 0, 0, 0, 1, 10])
    close(played.next_obs[-1, 0], [3, 30, 4, 40, 5, 50])


def test_stacked_frames_keep_the_current_mask_and_discrete_entries_discrete():
    env = envs.frame_stack(Recall(), 2)
    assert env.observation_space["time"] == spaces.MultiDiscrete([7, 7])
    assert env.observation_space["action_mask"] == Recall.observation_space["action_mask"]
    assert jaxrl.check_env(env) is None


def test_a_repeated_action_sums_rewards_and_stops_at_the_end():
    env = envs.action_repeat(Counter(), 2)
    played = episode(env)
    close(played.reward[:, 0], [1 + 2, 3 + 4, 5])
    close(played.next_obs[:, 0, 0], [2, 4, 5])
    close(played.duration[:, 0], [1, 1, 0.5])
    assert played.terminated[:, 0].tolist() == [False, False, True]


def test_a_time_limit_truncates():
    played = episode(envs.time_limit(Counter(), 2))
    assert (played.terminated.any(), played.truncated[:, 0].tolist()) == (False, [False, True])
    assert not played.extras["cut"].any()
    assert envs.time_limit(Counter(), 9).max_steps == 5


def test_a_selection_keeps_its_bounds_and_the_mask():
    env = envs.select_observations(Counter(speed=3), [1])
    assert env.observation_space == spaces.Box(0, 100, (1,))
    close(episode(env).next_obs[1, 0], [6])
    assert set(envs.select_observations(Recall(), "cue").observation_space) == {
        "cue",
        "action_mask",
    }


def test_a_drawn_setting_holds_for_an_episode_and_differs_between_them():
    played = episode(envs.randomize(Counter(), speed=(2, 4)), episodes=64)
    speeds = played.next_obs[..., 1] / played.next_obs[..., 0]
    close(speeds, np.broadcast_to(played.info["drawn/speed"][-1], speeds.shape))
    assert 2 <= speeds.min() < 2.3 < 3.7 < speeds.max() <= 4
    scaled = episode(envs.randomize(Counter(speed=10), speed=envs.scaled(0.5, 0.6)), episodes=64)
    assert 5 <= scaled.info["drawn/speed"].min() < scaled.info["drawn/speed"].max() <= 6


def test_wrappers_apply_to_each_agent():
    env = envs.frame_stack(envs.action_repeat(Signals(masked=False, length=4), 2), 2)
    assert env.agent_groups[0].observation_space["cue"] == spaces.MultiDiscrete([2, 2])
    played = jaxrl.record(env, jaxrl.agents.random_agent(env.action_space), jax.random.key(0), 8)
    rewards = played.next_obs[FOR_HEURISTICS]
    each = jnp.concatenate([rewards["crew"], rewards["boss"][..., None]], -1)
    close(each.mean(-1), played.reward)
    assert each.max() == 2


def test_a_config_names_wrappers_in_a_fixed_order():
    wrappers = {"wrap.frame_stack": 2, "wrap.action_repeat": 2, "wrap.select_observations": [1]}
    wrappers |= {"wrap.time_limit": 2, "randomize.speed": [3, 3]}
    env = make_env({"env": Counter()} | {f"env.{name}": x for name, x in wrappers.items()})
    close(episode(env).next_obs[:, 0], [[0, 6], [6, 12]])


def test_a_wrapped_env_is_drawn_as_itself(key):
    for name in ("CartPole-v1", "Catch-bsuite"):
        env = jaxrl.make(name)
        wrapped = envs.frame_stack(envs.time_limit(envs.action_repeat(env, 2), 9), 3)
        wrapped = envs.randomize(wrapped, gravity=(5, 9)) if name == "CartPole-v1" else wrapped
        ours, theirs = (picture(x, *jax.jit(reset_env)(x, key)) for x in (wrapped, env))
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Counter(), {"wrap.framestack": 2}, "Did you mean 'wrap.frame_stack'"),
        (Counter(), {"wrap.frame_stack": 0}, "env.wrap.frame_stack: frames=0 is out of range"),
        (Counter(), {"wrap.select_observations": [2]}, "indices along the last axis"),
        (Recall(), {"wrap.select_observations": ["cu"]}, "Did you mean 'cue'"),
        (Bandit(), {"wrap.action_repeat": 2}, "might not be legal"),
        (Counter(), {"randomize.sped": [1, 2]}, "Did you mean 'speed'"),
        (Counter(), {"randomize.speed": 2}, "is no range"),
        (Counter(), {"randomize.speed": [2, 1]}, "the lower one first"),
        (Counter(), {"randomize.end": [1, 2]}, "end is static"),
        (envs.Mixer(), {"randomize.noise": [-1, 1]}, "out of range"),
    ],
)
def test_bad_wrappers(env, settings, message):
    with pytest.raises(UsageError, match=message):
        make_env({"env": env} | {f"env.{name}": x for name, x in settings.items()})
