"""What a researcher adds to a learner: networks, a shared torso, observation keys and parts."""

import json

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx

import jaxrl
from jaxrl import agents, learners, objectives as obj, spaces
from jaxrl.core.devices import tuning
from tests.probes import Aim, Bandit, Recall, TwoStates, close, writes_of

TINY = {"num_envs": 4, "rollout_length": 4, "hidden": (4,)}
ONLY_LOGITS = agents.linear((3,), "logits")


class Hidden(jaxrl.Env):
    """One step, which pays a `secret` that only a critic should see."""

    observation_space = spaces.Dict(x=spaces.Box(-1, 1, (2,)), secret=spaces.Box(-1, 1, (3,)))
    action_space = spaces.Box(-1, 1, (1,))
    max_steps = 1

    def reset(self, key):
        obs = self.observation_space.sample(key)
        return obs, obs

    def step(self, key, obs, action):
        return obs, jaxrl.Step(obs, obs["secret"][0], True, False)


def compiled(function, *args):
    return jax.jit(tuning.on_default_device()(function))(*args)


def first_step(learner, key):
    """How far each network's weights move, entry by entry."""

    def change(key):
        before = learner.init(key)
        after = learner.step(before)[0]
        own = [{n: x.variables.params for n, x in s.networks.items()} for s in (after, before)]
        return jax.tree.map(lambda a, b: jnp.abs(a - b).max(), *own)

    return compiled(change, key)


def test_a_further_network_learns_by_its_own_optimiser_and_each_has_its_own_rate(key):
    @obj.term("model")
    def reward_model(batch, nets, key):
        return jnp.square(nets["model"](batch)["guess"] - batch["reward"])

    model = learners.Network(agents.linear((), "guess"), optax.adam(0.3))
    usual = jaxrl.a2c(TwoStates(), learning_rate=0.1, critic_learning_rate=0.2, **TINY)
    moved = first_step(usual.with_network("model", model).with_parts(reward_model), key)
    # Adam's first step is as large as its rate.
    most = {name: max(jax.tree.leaves(own)) for name, own in moved.items()}
    close([most["actor"], most["critic"], most["model"]], [0.1, 0.2, 0.3], 1e-2)


def test_the_value_loss_alone_moves_a_shared_torso_but_not_the_policys_head(key):
    objective = obj.chain(obj.gae(), obj.value_loss())
    moved = first_step(jaxrl.a2c(TwoStates(), shared_torso=True, objective=objective, **TINY), key)
    assert list(moved["critic"]) == ["0_dense"]
    assert moved["actor"]["1_dense"]["kernel"] > 0
    assert moved["actor"]["2_logits"]["kernel"] == 0


@pytest.mark.slow
def test_a_torso_with_a_value_head_of_its_own_is_the_critic(key):
    both = agents.chain(agents.linear((2,), "logits"), agents.linear((), "value"))
    objective = obj.chain(obj.gae(), obj.value_loss())
    learner = jaxrl.a2c(TwoStates(), agent=both, shared_torso=True, objective=objective)
    moved = first_step(learner, key)
    assert moved["actor"]["2_dense"]["kernel"] > 0 == moved["critic"]["0_dense"]["kernel"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3", "tqc", "crossq"])
def test_critics_of_actions_start_from_a_shared_torso(name, key):
    learner = getattr(jaxrl, name)(Aim(), agent=agents.mlp((5,)), shared_torso=True)
    params = jax.eval_shape(learner.train, key)[0].networks["critic"].variables.params
    assert {len(x) for x in jax.tree.leaves(params) if x.ndim == 2} == {5 + 2, 64}


@pytest.mark.slow
def test_a_shared_recurrent_torso_recalls_a_cue(key):
    sizes = {"steps": 40_000, "num_envs": 32, "rollout_length": 16, "num_minibatches": 2}
    learner = jaxrl.ppo(
        Recall(), agent=agents.gru(16), shared_torso=True, gamma=0.5, learning_rate=0.003, **sizes
    )
    state, _ = jax.jit(learner.train)(key)
    assert jaxrl.evaluate(Recall(), learner.policy(state), key).returns.mean() > 0.95


def test_only_the_critic_sees_privileged_state(key, tmp_path):
    sizes = TINY | {"steps": 3200, "hidden": (), "learning_rate": 0.02, "anneal_to": 0}
    learner = jaxrl.a2c(Hidden(), actor_keys="x", **sizes)
    state, _ = compiled(learner.train, key)
    obs = {"x": jnp.zeros(2), "secret": jnp.array([0.7, 0, 0])}
    close(writes_of(learner, state, "critic", obs=obs)["value"], 0.7, 0.05)

    policy = learner.policy(state)
    action = policy.act((), {"x": obs["x"] + 1})[1]
    jaxrl.runs.export(Hidden(), policy, tmp_path, ["stablehlo"])
    assert [x["name"] for x in json.loads((tmp_path / "policy.json").read_text())["inputs"]] == [
        "obs_x"
    ]
    exported = jax.export.deserialize(bytearray((tmp_path / "policy.stablehlo").read_bytes()))
    close(exported.call(obs["x"] + 1)[0], action)


def test_chosen_keys_keep_the_action_mask(key):
    learner = jaxrl.ppo(Bandit(), actor_keys=["x"], hidden=())
    policy = learner.policy(learner.init(key))
    assert policy.step((), Bandit().reset(key)[1], key)[1]["dist"].probs[2] == 0


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("observation key 'y'", lambda: jaxrl.ppo(Hidden(), actor_keys=["y"])),
        ("dict observation", lambda: jaxrl.ppo(Aim(), critic_keys=["x"])),
        ("drop critic_keys", lambda: jaxrl.ppo(Hidden(), critic_keys=["x"], shared_torso=True)),
        ("network 'model'", lambda: jaxrl.ppo(Aim()).with_network("model", period=2)),
        ("make it the torso", lambda: jaxrl.ppo(Aim()).with_network("actor", torso="critic")),
        ("earlier network", lambda: jaxrl.ppo(Aim()).with_network("critic", torso="trunk")),
        ("writes 'features'", lambda: jaxrl.ppo(Bandit(), agent=ONLY_LOGITS, shared_torso=True)),
        ("field of a Network", lambda: jaxrl.ppo(Aim()).with_network("critic", learning_rate=1)),
        ("with rngs alone", lambda: agents.from_flax(nnx.Linear)),
        ("need a Box", lambda: jaxrl.tqc(Bandit())),
        ("hidden is a shorthand", lambda: jaxrl.c51(Bandit(), hidden=[4], agent=agents.mlp())),
        ("crossq setting 'tau'", lambda: jaxrl.crossq(Aim(), tau=0.1)),
    ],
)
def test_a_mistake_is_named(message, mistake):
    with pytest.raises(jaxrl.UsageError, match=message):
        mistake()


def test_a_transform_starts_from_a_key_and_the_shapes_of_a_batch(key):
    def init(nets, key, batch):
        return jax.random.normal(key, batch["obs"].shape)

    noise = obj.Transform("noise", lambda state, batch, nets, key: (state, batch), init)
    learner = jaxrl.a2c(TwoStates(), **TINY).with_parts(noise, noise)
    first, second = compiled(learner.init, key).objective[:2]
    assert first.shape == (4, 4, 2)
    assert (first != second).all()


def test_a_variant_offers_its_bases_settings_with_its_own_defaults():
    @learners.variant_of(jaxrl.ppo, without=["clip"], learning_rate=0.5, num_envs=8)
    def wide(env, *, hidden, factor: int = 2, **settings):
        return jaxrl.ppo(env, hidden=[factor * n for n in hidden], **settings)

    learner = wide(Aim(), optimizer=optax.sgd(1.0), rollout_length=4)
    assert (learner.num_envs, learner.rollout_length) == (8, 4)
    assert learner.networks["actor"].agent.members[1].shape == (128,)
    with pytest.raises(jaxrl.UsageError, match="wide setting 'clip'"):
        wide(Aim(), clip=0.1)


def test_states_policies_and_learners_print_in_a_few_lines(key):
    learner = jaxrl.sac(jaxrl.make("Pendulum-v1"))
    state = jax.eval_shape(learner.init, key)
    count = 4 * 64 + 65 * 64 + 65 * 2
    assert f"'actor': NetworkState({count:,} parameters)" in repr(state)
    assert f"{count:,} parameters" in repr(learner.policy(state))
    assert "env=Pendulum-v1" in repr(learner)
    assert max(len(repr(x)) for x in (state, learner, learner.policy(state))) < 700
