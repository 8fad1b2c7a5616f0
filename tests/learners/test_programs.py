"""What the traced and compiled programs look like."""

import itertools
import re

import chex
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization

import jaxrl
from jaxrl import agents, objectives as obj, spaces
from jaxrl.core import trees
from jaxrl.learners import Network
from jaxrl.learners.recipes import defaults
from jaxrl.learners.rules.shuffle import permutation
from jaxrl.objectives import recipes
from tests.probes import Recall, TwoStates, close, quick_only

RECIPES = {
    "ppo": lambda **settings: jaxrl.ppo(jaxrl.make("CartPole-v1"), **settings),
    "grpo": lambda **settings: jaxrl.grpo(jaxrl.make("cluster/deeprm"), **settings),
    "sac": lambda **settings: jaxrl.sac(jaxrl.make("Pendulum-v1"), **settings),
    "dapo": lambda **settings: jaxrl.grpo(Recall(), objective=recipes.dapo(), **settings),
    "reinforce": lambda **settings: jaxrl.reinforce(Recall(), **settings),
    "pqn": lambda **settings: jaxrl.pqn(Recall(), agent=agents.transformer(8), **settings),
    "dqn": lambda **settings: jaxrl.dqn(
        Recall(), agent=agents.gru(4), n_steps=2, priority_exponent=0.6, dueling=True, **settings
    ),
    "td3": lambda **settings: jaxrl.td3(TwoStates(continuous=True), **settings),
    "es": lambda **settings: jaxrl.es(jaxrl.make("cluster/trace", count=16), **settings),
}
each_recipe = pytest.mark.parametrize(
    "build", quick_only(RECIPES.values(), RECIPES["ppo"], RECIPES["sac"]), ids=RECIPES
)


@each_recipe
def test_train_lowers_for_accelerators_without_host_callbacks(build, key):
    exported = jax.export.export(jax.jit(build().train), platforms=["cuda", "tpu"])(key)
    assert exported.platforms == ("cuda", "tpu")
    assert "callback" not in "".join(re.findall(r"custom_call @\S+", exported.mlir_module()))


@each_recipe
@pytest.mark.parametrize("x64", [False, True])
def test_state_keeps_its_dtypes_and_has_no_weak_types(build, x64):
    with jax.enable_x64(x64):
        learner = build(normalize_obs=True)
        before = jax.eval_shape(learner.init, jax.random.key(0))
        after = jax.eval_shape(learner.train, jax.random.key(0))[0]
    assert trees.differences(before, after, "init", "step") == []
    assert not any(leaf.weak_type for leaf in jax.tree.leaves((before, after)))


@each_recipe
def test_no_shape_depends_on_steps_or_numbers(build, key):
    short, long = build(steps=10**4), build(steps=10**10 // 8, learning_rate=0.5)
    states = [jax.eval_shape(learner.init, key) for learner in (short, long)]
    assert trees.differences(*states, "short", "long") == []


class Shaped(jaxrl.Env):
    """Any spaces at all, for tracing."""

    observation_space: spaces.Space
    action_space: spaces.Space
    max_steps = 4

    def reset(self, key):
        return (), self.observation_space.sample(key)

    def step(self, key, state, action):
        assert jnp.shape(action) == self.action_space.shape
        return (), jaxrl.Step(self.observation_space.sample(key), 0.0, False, False)


BODIES = [
    agents.chain(agents.cnn(), agents.lstm(4)),
    agents.chain(agents.job_scorer(), agents.gru(4)),
    agents.select(agents.stateless(lambda x: {"choice": 0}), [agents.gru(4), agents.mlp((4,))]),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "body", "actions"),
    [
        *itertools.product([jaxrl.ppo, jaxrl.grpo], BODIES, [spaces.Discrete(5)]),
        (jaxrl.ppo, BODIES[0], spaces.MultiDiscrete([2, 3])),
        (jaxrl.grpo, BODIES[0], spaces.Box(-1, 1, (2, 2))),
        *[(recipe, BODIES[1], spaces.Discrete(5)) for recipe in (jaxrl.dqn, jaxrl.sac, jaxrl.a2c)],
        *[(recipe, BODIES[0], spaces.Box(-1, 1, (2, 2))) for recipe in (jaxrl.ddpg, jaxrl.sac)],
    ],
)
def test_dicts_masks_and_memory_combine(recipe, body, actions, key):
    entries = {"jobs": spaces.Box(0, 1, (4, 3)), "mode": spaces.Dict(kind=spaces.Discrete(3))}
    if not isinstance(actions, spaces.Box):
        entries["action_mask"] = spaces.Box(0, 1, (5,), bool)
    learner = recipe(Shaped(spaces.Dict(entries), actions), agent=body, normalize_obs=True)
    state, metrics = jax.eval_shape(learner.train, key)
    assert jax.tree.leaves(learner.policy(state).initial_carry)
    assert any(name.startswith("loss/") for name in metrics)


@pytest.mark.slow
def test_a_sweep_member_equals_the_same_run_alone(key):
    def train(rate, gravity, key):
        env = jaxrl.make("CartPole-v1", gravity=gravity)
        learner = jaxrl.ppo(env, steps=64, num_envs=4, rollout_length=16, learning_rate=rate)
        first, last = learner.init(key), learner.train(key)[0]
        return first.networks["actor"].variables.params, last.networks["actor"].variables.params

    rates, gravities, keys = jnp.array([0, 1e-3, 1e-3]), jnp.array([9.8, 9.8, 50]), key[None]
    before, after = jax.jit(jax.vmap(train))(rates, gravities, keys[np.zeros(3, int)])
    before, after, alone = (
        np.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(params)], 1)
        for params in (before, after, trees.repeat(jax.jit(train)(1e-3, 9.8, key)[1], 1))
    )
    assert (after[0] == before[0]).all()
    close(after[1], alone[0], 1e-4)
    assert np.abs(after[2] - after[1]).max() > 1e-3


@pytest.mark.slow
def test_warm_up_stays_a_loop_bound_in_a_sweep(key):
    def train(rate, key):
        return jaxrl.sac(TwoStates(continuous=True), learning_rate=rate).train(key)

    def conditions(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "while" and "dot_general" in str(equation):
                yield equation.params["cond_jaxpr"].out_avals[0].shape
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from conditions(inner)

    traced = jax.make_jaxpr(jax.vmap(train))(jnp.ones(8), jax.random.split(key, 8))
    assert set(conditions(traced.jaxpr)) == {()}


@pytest.mark.parametrize("replay", [{}, {"n_steps": 3, "priority_exponent": 0.6}])
@pytest.mark.slow
def test_replay_is_written_in_place_and_memory_ignores_the_budget(replay, key):
    def peak(steps):
        learner = jaxrl.dqn(TwoStates(), steps=steps, buffer_size=10**6, hidden=(), **replay)
        memory = jax.jit(learner.train).lower(key).compile().memory_analysis()
        return memory.temp_size_in_bytes, memory.output_size_in_bytes

    (scratch, output), hundredfold = peak(10**4), peak(10**6)
    assert scratch < 10**6 < output / 20  # less than a byte per transition: no column is copied
    close(hundredfold, (scratch, output), 0.01)


def test_packed_weights_are_read_and_replaced_as_pytrees(key):
    network = Network(agents.linear((3,), "y"), optax.adam(1.0), tau=0.5)
    state, other = (network.init(own, {"obs": jnp.zeros(2)}) for own in jax.random.split(key))
    variables, target_params, _ = other
    assert variables.params["kernel"].shape == target_params["kernel"].shape == (2, 3)
    chex.assert_trees_all_equal(
        state._replace(variables=variables, target_params=target_params), other
    )
    chex.assert_trees_all_equal(
        serialization.from_bytes(state, serialization.to_bytes(other)), other
    )
    with pytest.raises(jaxrl.UsageError, match=r"\(3, 2\) cannot replace one of \(2, 3\)"):
        state._replace(target_params=jax.tree.map(jnp.transpose, target_params))


def test_an_optimisers_updates_may_broadcast(key):
    ones = optax.stateless(lambda gradient, _: jax.tree.map(lambda _: jnp.float32(1), gradient))
    network = Network(agents.linear((3,), "y"), ones)
    state = network.init(key, {"obs": jnp.zeros(2)})
    state = network.apply_gradient(state, state.variables.params, 0)
    assert state.variables.params["bias"].tolist() == [1, 1, 1]


def test_an_objectives_parts_get_jax_arrays_from_replay(key):
    seen = []

    def look(batch, nets, key):
        seen.extend(isinstance(batch[name], jax.Array) for name in ("mask", "live"))
        return batch

    term = obj.Term("look", lambda *inputs: look(*inputs)["reward"], ("actor",))
    learner = jaxrl.dqn(TwoStates(), objective=obj.chain(obj.transform(look), term))
    jax.eval_shape(learner.train, key)
    assert set(seen) == {True}


def test_norm_clipping_is_global():
    optimizer = defaults.adam(1.0, 1.0, 1.0, 1, 1, 1)
    gradient = {"a": jnp.array(3.0), "b": jnp.array(4.0)}
    state = optimizer.update(gradient, optimizer.init(gradient))[1]
    close(optax.tree.get(state, "mu") / (1 - 0.9), [0.6, 0.8])


def test_tau_weighs_the_new_value(key):
    network = Network(agents.linear((), "y"), optax.sgd(1.0), tau=0.005)
    state = network.init(key, {"obs": jnp.zeros(1)})
    state = network.apply_gradient(state, {"kernel": jnp.zeros((1, 1)), "bias": -jnp.ones(1)}, 0)
    close(state.variables.params["bias"], [1])
    close(state.target_params["bias"], [0.005])


def test_targets_wait_for_their_period(key):
    network = Network(agents.linear((), "y"), optax.sgd(1.0), tau=1.0, target_period=3)
    state, targets = network.init(key, {"obs": jnp.zeros(1)}), []
    for count in range(1, 7):
        gradient = {"kernel": jnp.zeros((1, 1)), "bias": -jnp.ones(1)}
        state = network.apply_gradient(state, gradient, jnp.int32(count))
        targets.append(state.target_params["bias"].item())
    assert targets == [0, 0, 3, 3, 3, 6]


@pytest.mark.parametrize("size", [1, 13, 64, 360])
def test_shuffles_are_permutations_that_mix_well(size, key):
    orders = np.asarray(
        jax.jit(jax.vmap(lambda k: permutation(k, size)))(jax.random.split(key, 2000))
    )
    assert (np.sort(orders) == np.arange(size)).all()
    if size > 13:
        in_first_half = np.argsort(orders) < size // 2
        close(in_first_half.mean(0), np.full(size, 0.5), 0.04)
        close((in_first_half[:, 1:] == in_first_half[:, :1]).mean(0), np.full(size - 1, 0.5), 0.05)
