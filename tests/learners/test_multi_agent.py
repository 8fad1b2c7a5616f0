import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError, agents, objectives as obj
from jaxrl.agents.members import View
from jaxrl.core.env import reset_env
from tests.learners.teams import Signals
from tests.probes import close, writes_of

SMALL = {"steps": 4096, "num_envs": 32, "rollout_length": 4, "num_minibatches": 1}
SMALL |= {"hidden": (16,), "learning_rate": 1e-2}
slow = pytest.mark.slow


def crew_returns(learner, seeds=3):
    def trained(key):
        policy = learner.policy(learner.train(key)[0])
        return jaxrl.evaluate(learner.env, policy, key, 256).figures["return/crew"].mean()

    return jax.jit(jax.vmap(trained))(jax.random.split(jax.random.key(0), seeds))


def test_the_env_keeps_to_the_protocol_and_random_agents_to_their_masks(key):
    env = Signals()
    assert jaxrl.check_env(env) is None
    result = jaxrl.evaluate(env, agents.random_agent(env.action_space), key, 256)
    close(result.returns, (2 * result.figures["return/crew"] + result.figures["return/boss"]) / 3)
    assert result.returns.mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_agents_with_separate_weights_learn_opposite_answers():
    close(crew_returns(jaxrl.ippo(Signals(), share_weights=False, agent_ids=False, **SMALL)), 1)


@slow
def test_shared_weights_need_ids_to_answer_differently():
    close(crew_returns(jaxrl.ippo(Signals(), **SMALL)), 1)
    assert crew_returns(jaxrl.ippo(Signals(), agent_ids=False, **SMALL)).max() < 0.6


@slow
@pytest.mark.parametrize("share_weights", [True, False])
def test_each_agent_has_a_memory_of_its_own(share_weights):
    settings = {k: v for k, v in SMALL.items() if k != "hidden"} | {"steps": 40_000}
    agent = agents.chain(agents.mlp((16,)), agents.gru(16))
    env = Signals(delayed=True, length=2)
    close(crew_returns(jaxrl.mappo(env, agent=agent, share_weights=share_weights, **settings)), 1)


@slow
@pytest.mark.parametrize("share_weights", [True, False])
def test_any_recipe_whose_episodes_run_on_trains_each_agent(share_weights):
    sizes = {"steps": 3000, "num_envs": 4, "warmup_steps": 64, "buffer_size": 512, "batch_size": 32}
    recipe = functools.partial(jaxrl.dqn, learning_rate=1e-2, hidden=(16,), **sizes)
    options = {"share_weights": share_weights, "agent_ids": True}
    close(crew_returns(jaxrl.learners.independent(recipe, Signals(), **options)), 1)


def test_only_mappos_critic_sees_the_state(key):
    learner = jaxrl.mappo(Signals(), **SMALL)
    state = jax.jit(learner.init)(key).memory["boss"]
    joint = reset_env(Signals(), key)[1]
    seen = [View(True, True)(joint | {"state": jnp.int32(n)}, "boss", None) for n in (0, 1)]
    values, policies = (
        [writes_of(learner.learners["boss"], state, network, obs=obs)[name] for obs in seen]
        for network, name in (("critic", "value"), ("actor", "logits"))
    )
    assert values[0] != values[1]
    close(*policies, 0)


def test_parts_reach_every_groups_objective():
    learner = jaxrl.ippo(Signals(), **SMALL).with_parts(obj.normalize_rewards())
    assert {x.objective.parts[0].name for x in learner.learners.values()} == {"normalize_rewards"}


@slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [("mappo", {"share_weights": False}), ("ippo", {"agent": "gru"}), ("ppo", {})],
)
def test_a_run_resumes_loads_and_exports(name, settings, tmp_path, key):
    env = "tests.learners.teams:Signals"
    given = SMALL | settings | {"anneal_steps": 512, "progress": False}
    jaxrl.run(name, env, out=tmp_path / "a", **given | {"steps": 256})
    resumed = jaxrl.run(name, env, out=tmp_path / "a", **given | {"steps": 512})
    whole = jaxrl.run(name, env, out=tmp_path / "b", **given | {"steps": 512})
    assert isinstance(whole.summary["eval_return"], float)
    loaded = jaxrl.load(resumed.folder)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, whole.policy.variables)
    jaxrl.run(name, env, out=tmp_path / "c", init_from=whole.folder, **given | {"steps": 128})
    jaxrl.runs.export(Signals(), loaded, tmp_path / "export")
    outputs = json.loads((tmp_path / "export" / "policy.json").read_text())["outputs"]
    assert [x["name"] for x in outputs[:2]] == ["action_boss", "action_crew"]


@slow
def test_a_sweep_varies_floats_and_the_sharing_of_weights(tmp_path):
    over = {"learning_rate": [1e-2, 0], "share_weights": [True, False]}
    settings = {k: v for k, v in SMALL.items() if k not in over}
    sweep = jaxrl.sweep("mappo", Signals(), over, out=tmp_path, progress=False, **settings)
    assert [x["settings"]["learning_rate"] for x in sweep.summary["ranking"]] == [1e-2] * 2 + [
        0
    ] * 2


def test_a_learner_for_the_wrong_number_of_agents_names_the_right_one():
    with pytest.raises(UsageError, match="for one agent, use ppo"):
        jaxrl.mappo(jaxrl.make("CartPole-v1"))
    with pytest.raises(UsageError, match=r"use ippo, mappo or learners\.independent"):
        jaxrl.ppo(Signals())
