"""Batch normalisation and dropout, built in and in both kinds of Flax module."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxrl
from jaxrl import agents
from jaxrl.core.agent import TRAINING
from jaxrl.core.devices import tuning
from jaxrl.runs.storage.checkpoints import Checkpoints
from tests.probes import Bandit, close

X = 5 + 3 * np.random.default_rng(0).normal(size=(4, 8, 2)).astype(np.float32)
FIRST = np.zeros((4, 8), bool)


class WithFlag(nn.Module):
    @nn.compact
    def __call__(self, x, train: bool):
        return nn.BatchNorm(use_running_average=not train, momentum=0)(x)


NORMS = {
    "built in": lambda: agents.batch_norm(0),
    "linen": lambda: agents.from_flax(nn.BatchNorm(momentum=0)),
    "linen, with a flag": lambda: agents.from_flax(WithFlag()),
    "linen, told to train": lambda: agents.from_flax(
        nn.Sequential([nn.BatchNorm(False, momentum=0)])
    ),
    "nnx": lambda: agents.from_flax(nnx.BatchNorm(2, momentum=0, rngs=nnx.Rngs(0))),
}
DROPOUTS = {
    "built in": lambda: agents.dropout(0.25),
    "linen": lambda: agents.from_flax(nn.Sequential([nn.Dropout(0.25)])),
    "nnx": lambda: agents.from_flax(lambda rngs: nnx.Dropout(0.25, rngs=rngs)),
}


@pytest.mark.parametrize("make", NORMS.values(), ids=NORMS)
def test_a_training_pass_uses_and_records_the_moments_of_the_live_samples(make, key):
    agent, live = agents.chain(agents.normalizer(1e9), make()), np.arange(32).reshape(4, 8) < 16
    obs, keys = np.where(live[..., None], X, 1e3), jax.random.split(key, (4, 8))

    @jax.jit
    def passes(key):
        fresh = agent.init(key, {"obs": X[0, 0]})
        history = agents.History({"obs": obs, "live": live} | TRAINING, FIRST, keys, ())
        trained = fresh._replace(stats=agent.adapt(fresh, history, live))
        acting = agents.unroll(agent, trained, {"obs": obs}, FIRST, key)[1]
        return agent.replay(fresh, history)[1], acting, trained.stats["0_normalizer"].size

    in_training, in_acting, seen_by_normalizer = passes(key)
    for writes in (in_training, in_acting):
        close(writes["features"][live], (X[live] - X[live].mean(0)) / X[live].std(0), 1e-3)
    assert seen_by_normalizer == 0


def test_renormalisation_gives_a_training_pass_the_values_of_acting(key):
    agent = agents.batch_norm(renormalize_after=0)
    variables = agent.init(key, {"obs": X[0, 0]})
    variables = variables._replace(stats=variables.stats._replace(mean=4.0, variance=4.0))
    run = functools.partial(agents.unroll, agent, variables, {"obs": X}, FIRST, key)
    close(jax.jit(lambda: run(training=True))()[1]["features"], (X - 4) / 2, 1e-3)


@pytest.mark.parametrize("make", DROPOUTS.values(), ids=DROPOUTS)
def test_dropout_acts_only_in_a_training_pass(make, key):
    agent, ones = make(), np.ones((4, 8, 500), np.float32)
    variables = agent.init(key, {"obs": ones[0, 0]})

    @functools.partial(jax.jit, static_argnums=1)
    def features(key, training):
        writes = agents.unroll(agent, variables, {"obs": ones}, FIRST, key, training=training)[1]
        return writes.get("features", ones)

    dropped = np.array([features(own, True) for own in jax.random.split(key)])
    close(np.unique(dropped), [0, 4 / 3])
    close((dropped == 0).mean(), 0.25, 0.01)
    for axis in range(4):  # each key, step, env and feature has a mask of its own
        both = (dropped == 0) & (np.roll(dropped, 1, axis) == 0)
        close(both.mean(), 0.25**2, 0.01)
    assert (features(key, False) == 1).all()


class Net(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(5, momentum=0.5, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(5, 4, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)])

    def __call__(self, features):
        x = self.norm(jnp.concatenate([features["x"], features["action_mask"]]))
        return self.layers[1](self.layers[0](x))


@pytest.mark.slow
def test_a_learner_trains_an_nnx_module_and_its_statistics(key):
    sizes = {"steps": 2560, "num_envs": 8, "rollout_length": 8, "learning_rate": 0.01}
    learner = jaxrl.ppo(Bandit(offset=7), agent=agents.from_flax(Net), num_microbatches=2, **sizes)
    state, metrics = jax.jit(tuning.on_default_device()(learner.train))(key)
    assert metrics["first_arm"][-5:].mean() > 0.9
    close(state.networks["actor"].variables.stats["1_net"]["norm.mean"], [7, 7, 1, 1, 0], 0.1)


def test_an_nnx_module_keeps_its_weights_and_a_factory_draws_new_ones(key):
    def kernel(source, seed):
        return agents.from_flax(source).init(jax.random.key(seed), {}).params["kernel"]

    module, make = nnx.Linear(2, 3, rngs=nnx.Rngs(5)), functools.partial(nnx.Linear, 2, 3)
    close(kernel(module, 0), module.kernel[...])
    assert (kernel(make, 0) != kernel(make, 1)).all()
    cell = agents.from_flax(nnx.GRUCell(2, 3, rngs=nnx.Rngs(0)))
    variables = cell.init(key, {"obs": X[0, 0]})
    carry, writes = jax.jit(agents.unroll)(cell, variables, {"obs": X}, FIRST, key)
    close(carry, writes["features"][-1])


def test_statistics_that_were_stored_as_frozen_are_read(key, tmp_path):
    agent = agents.chain(agents.from_flax(nn.BatchNorm(use_running_average=True)))
    variables = agent.init(key, {"obs": X[0, 0]})
    stats = jax.tree.map(lambda x: x + 2, variables.stats)
    Checkpoints(tmp_path).save(1, variables._replace(stats=(), frozen=stats), {}, keep=2)
    close(
        jax.tree.leaves(Checkpoints(tmp_path).restore(variables)[0].stats), jax.tree.leaves(stats)
    )


def test_simba_adds_each_block_to_its_input(key):
    agent = agents.simba(8, 2)
    variables = agent.init(key, {"obs": X[0, 0]})
    assert optax.tree.size(variables.params) == 3 * 8 + 2 * (2 * 8 + 9 * 32 + 33 * 8) + 2 * 8
    silent = {n: optax.tree.scale("residual" not in n, x) for n, x in variables.params.items()}
    writes = agent.step(variables._replace(params=silent), (), {"obs": X[0, 0]}, key)[1]
    close(writes["features"], jax.nn.standardize(X[0, 0] @ silent["1_dense"]["kernel"]), 1e-4)
