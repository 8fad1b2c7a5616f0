"""What people try before they have read the manual works, or is answered with the fix."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import UsageError, agents, objectives as obj, spaces
from tests.probes import Bandit
from tests.runs.small import small_run

SENSORS = spaces.Dict(place=spaces.Box(-1, 1, (2,)), speed=spaces.Box(-1, 1, (2,)))


class Swapped(jaxrl.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return jnp.zeros(1), {"time": 0}

    def step(self, key, state, action):
        return {"time": state["time"] + 1}, jaxrl.Step(jnp.zeros(1), 0.0, True, False)


def act(obs):
    return agents.encode(SENSORS).step(agents.Variables(), (), {"obs": obs}, None)


def evaluate(policy, key):
    return jaxrl.evaluate(Bandit(), policy, key, greedy=False).returns


RANDOM = agents.random_agent(Bandit.action_space)
MISTAKES = {
    "jax.random.key": lambda: evaluate(RANDOM, 0),
    "For several, use jax.vmap": lambda: evaluate(RANDOM, jax.random.split(jax.random.key(0))),
    "learner.policy": lambda: evaluate({"weights": np.zeros((30, 30))}, jax.random.key(0)),
    "jaxrl.make": lambda: jaxrl.ppo(Bandit),
    "objectives.chain": lambda: jaxrl.ppo(Bandit(), objective=obj.entropy_bonus()),
    "jaxrl.agents": lambda: jaxrl.ppo(Bandit(), agent="gru"),
    "optimizer=": lambda: jaxrl.ppo(Bandit(), learning_rate=optax.constant_schedule(1)),
    "must be a name": lambda: jaxrl.run(jaxrl.ppo(Bandit()), "CartPole-v1"),
    "folders=": lambda: jaxrl.runs.plot(["a", "b"]),
    "entries=": lambda: jaxrl.runs.compare(RANDOM, "random"),
    "'policy'": lambda: jaxrl.runs.export("runs/a"),
    "Name the network": lambda: obj.term(evaluate),
    "Declare each setting": lambda: type("Own", (jaxrl.Env,), {"__init__": lambda self: None}),
    "Does reset return": lambda: jaxrl.check_env(Swapped()),
    "is given obs..speed.., obs..x..": lambda: act({"x": np.ones(2), "speed": np.ones(2)}),
    "for a batch, use jax.vmap": lambda: act(dict.fromkeys(SENSORS, np.ones((8, 2)))),
}


@pytest.mark.parametrize("fix", MISTAKES)
def test_a_mistake_is_answered_briefly_with_its_fix(fix):
    with pytest.raises(UsageError, match=fix) as caught:
        MISTAKES[fix]()
    assert len(str(caught.value)) < 400


def test_an_old_style_key_is_the_same_key():
    old, new = jax.random.PRNGKey(3), jax.random.key(3)
    np.testing.assert_array_equal(evaluate(RANDOM, old), evaluate(RANDOM, new))
    train = jaxrl.ppo(Bandit(), steps=1, hidden=()).train
    assert jax.eval_shape(train, old) == jax.eval_shape(train, new)


def test_a_default_that_is_given_again_keeps_its_type():
    assert type(Bandit(prize=1).prize) is float


@pytest.mark.slow
def test_editing_an_envs_default_does_not_change_its_old_run(tmp_path, monkeypatch):
    def write(prize):
        source = f"from tests import probes\nclass Own(probes.Bandit):\n    prize: float = {prize}"
        (tmp_path / "own_env.py").write_text(source)
        sys.modules.pop("own_env", None)

    monkeypatch.syspath_prepend(tmp_path)
    env, folder = {"name": "own_env:Own", "offset": 1000}, tmp_path / "run"
    write(1.0)
    small_run(folder, env)
    write(25.0)
    with pytest.raises(UsageError, match=r"env\.prize=1, not env\.prize=25"):
        small_run(folder, env, steps=3200)
    assert jaxrl.run(folder, steps=3200, progress=False).summary["eval_return"] == 1
