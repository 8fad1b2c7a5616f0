import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError, spaces
from tests.probes import Bandit, Recall, TwoStates, Walk


def test_floats_are_leaves_and_the_rest_is_static():
    env = TwoStates(limit=3, continuous=True)
    assert jax.tree.leaves(env) == [3.0, 0.0, 1.0, 1.0]
    assert type(env.limit) is float
    assert jax.tree.structure(env) != jax.tree.structure(TwoStates())
    with pytest.raises(dataclasses.FrozenInstanceError):
        env.limit = 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lenght": 3}, "Did you mean 'length'"),
        ({"length": 2.5}, "length=2.5 must be a whole number"),
        ({"endless": "yes"}, "true or false"),
    ],
)
def test_settings_are_checked(settings, message):
    with pytest.raises(UsageError, match=message):
        Walk(**settings)


@pytest.mark.parametrize("env", [Walk(), Walk(endless=True), Bandit(), Recall()], ids=repr)
def test_sound_envs_pass(env):
    assert jaxrl.check_env(env) is None


def altered(change=lambda step: step, state=lambda state: state, **attributes):
    def step(self, key, before, action):
        after, result = Walk.step(self, key, before, action)
        return state(after), change(result)

    return type("Faulty", (Walk,), {"step": step, **attributes})()


FAULTS = {
    r"reward has shape \(1,\)": altered(lambda s: s._replace(reward=s.obs)),
    "terminated has dtype float32": altered(lambda s: s._replace(terminated=0.0)),
    r"float32\[1\] in observation_space but int32\[1\] in step": altered(
        lambda s: s._replace(obs=s.obs.astype(jnp.int32))
    ),
    r"state\[1\] is int32\[\] in reset but float32\[\] in step": altered(
        state=lambda s: (s[0], s[1] + 0.5)
    ),
    "step cannot be traced": altered(lambda s: s if s.obs[0] > 0 else None),
    "cannot be traced.*NumPy": altered(lambda s: s._replace(obs=np.abs(s.obs))),
    r"must return \(state, jaxrl.Step": altered(tuple),
    "leaves the bounds": altered(observation_space=spaces.Box(-1, 1, (1,))),
    "reward is NaN": altered(lambda s: s._replace(reward=jnp.log(s.obs[0]))),
    "outlasted max_steps=4": altered(lambda s: s._replace(truncated=False)),
    "action_space must be one of": altered(action_space=2),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message):
    with pytest.raises(UsageError, match=message):
        jaxrl.check_env(FAULTS[message])


def test_all_shape_faults_are_listed_at_once():
    env = altered(lambda s: s._replace(reward=s.obs, obs=jnp.zeros(3)))
    with pytest.raises(UsageError, match=r"(?s)obs is.*reward has"):
        jaxrl.check_env(env)


def test_mask_of_the_wrong_length_is_named():
    env = type("Faulty", (Bandit,), {"action_space": spaces.Discrete(2)})()
    with pytest.raises(UsageError, match=r"action_mask has shape \(3,\)"):
        jaxrl.check_env(env)


def test_learners_refuse_a_reward_that_would_broadcast(key):
    learner = jaxrl.ppo(altered(lambda s: s._replace(reward=s.obs)))
    with pytest.raises(UsageError, match="reward has shape"):
        jax.eval_shape(learner.train, key)
