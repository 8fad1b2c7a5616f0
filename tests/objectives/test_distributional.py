"""Distributions of returns, CrossQ's loss, and the transforms that keep state."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import agents, objectives as obj
from jaxrl.objectives.networks import BoundNetwork
from tests.probes import TwoStates, close, writes_of


def column(*values, dtype=np.float32):
    return jnp.asarray(np.array(values, dtype)[:, None])


def network(key, **writes):
    agent = agents.stateless(lambda _: {name: jnp.array(x) for name, x in writes.items()})
    return obj.Networks(actor=BoundNetwork(agent, agents.Variables(), key))


def one_step(atoms, weights):
    yes = column(True, dtype=bool)
    given = {"return_atoms": column(atoms), "return_weights": column(weights)}
    return obj.Batch(obs=column(0), action=column(1, dtype=int), first=yes, mask=yes, **given)


def test_returns_take_their_weights_from_the_row_that_they_bootstrap_from(key):
    batch = obj.Batch(
        reward=column(1, 2, 3, 4),
        terminated=column(0, 0, 1, 0, dtype=bool),
        truncated=column(0, 0, 0, 0, dtype=bool),
        duration=column(1, 1, 1, 1),
        gamma=0.5,
        next_atoms=column([0, 4], [8, 12], [16, 20], [24, 28]),
        next_weights=column([0.1, 0.9], [0.2, 0.8], [0.3, 0.7], [0.4, 0.6]),
    )
    after = jax.jit(lambda: obj.distributional_returns(2).apply((), batch, {}, key)[1])()
    close(after["return_atoms"][:, 0], [[4, 5], [3.5, 3.5], [3, 3], [16, 18]])
    close(after["return_weights"][:, 0, 0], [0.2, 0.3, 0.3, 0.4])
    close(after["returns"][:, 0], [4.8, 3.5, 3, 17.2])


def test_returns_are_split_between_neighbouring_atoms_and_held_in_range(key):
    probabilities = np.array([0.2, 0.3, 0.5])
    nets = network(
        key, atoms=[[0.0, 1, 2]] * 2, atom_logits=[[0.0] * 3, np.log(probabilities).tolist()]
    )
    loss = jax.jit(lambda batch: obj.categorical_loss("actor").loss(batch, nets, key))
    losses, figures = loss(one_step([0.25, 1, 9], [0.4, 0.5, 0.1]))
    close(losses, -np.log(probabilities) @ [0.3, 0.6, 0.1])
    close([figures["q"], figures["beyond_atoms"]], [[[1.3]], [[0.1]]])


def test_the_quantile_loss_is_tilted_by_the_fraction(key):
    nets = network(key, atoms=[[9.0, 9], [0, 3]], fractions=[0.25, 0.75])
    loss = jax.jit(lambda batch: obj.quantile_loss("actor").loss(batch, nets, key)[0])
    close(loss(one_step([0.5], [1])), (0.25 * 0.5**2 / 2 + 0.25 * (2.5 - 0.5)) / 2)


def test_tqc_drops_the_highest_of_the_pooled_quantiles(key):
    dist = types.SimpleNamespace(sample=lambda key: 0, to_action=abs, log_prob=lambda _: column(-1))
    atoms = column([[1, 2, 3], [7, 8, 9]])
    nets = {
        "actor": types.SimpleNamespace(next=lambda batch: {"dist": dist}),
        "critic": types.SimpleNamespace(
            target=types.SimpleNamespace(next=lambda *_, **__: {"atoms": atoms})
        ),
        "temperature": lambda batch: {"temperature": 0.5},
    }
    after = obj.truncated_bootstrap(1).apply((), obj.Batch(), nets, key)[1]
    close(after["next_atoms"][0, 0], [1.5, 2.5, 3.5, 7.5])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crossq", "droq", "tqc", "c51", "qrdqn", "iqn"])
def test_values_around_a_time_limit(name, key):
    continuous = name in ("crossq", "droq", "tqc")
    settings = {"steps": 4000, "num_envs": 1, "updates_per_step": 1, "warmup_steps": 64}
    settings |= {"batch_size": 32, "hidden": (16,), "learning_rate": 0.01, "anneal_to": 0}
    settings |= {"temperature": 0} if continuous else {"epsilon": 1, "n_steps": 2}
    settings |= {"c51": {"v_min": 0, "v_max": 12.5}, "tqc": {"drop": 0}}.get(name, {})
    settings |= {} if name == "crossq" else {"tau": 0.1}
    env = TwoStates(limit=2, moves=1, reward_in_a=0, continuous=continuous)
    learner = getattr(jaxrl, name)(env, gamma=0.9, **settings)
    state, _ = jax.jit(learner.train)(key)
    network, action = "critic" if continuous else "actor", jnp.zeros(1)
    values = [writes_of(learner, state, network, obs=x, action=action)["q"] for x in jnp.eye(2)]
    close(np.mean(values, 1), [9, 10], 0.03)


def test_rewards_are_divided_by_the_deviation_of_their_discounted_sums(key):
    rng = np.random.default_rng(0)
    reward, first = rng.normal(3, 2, (12, 3)).astype(np.float32), rng.random((12, 3)) < 0.2
    sums, running = [], np.zeros(3)
    for row, starts in zip(reward, first, strict=True):
        sums.append(running := row + 0.9 * running * ~starts)
    ones = np.ones((6, 3), np.float32)
    halves = [
        obj.Batch(
            reward=reward[n], first=first[n], live=ones > 0, mask=ones > 0, duration=ones, gamma=0.9
        )
        for n in (slice(6), slice(6, 12))
    ]
    part = obj.normalize_rewards()
    apply, state = (
        jax.jit(lambda state, batch: part.apply(state, batch, {}, key)),
        part.init({}, halves[0]),
    )
    for batch in halves:
        state, (after, _) = apply(state, batch)
    close(after["reward"], reward[6:] / np.std(sums))
    replayed, (again, _) = apply(state, halves[0] | {"replayed": True})
    close(again["reward"], reward[:6] / np.std(sums))
    assert replayed.seen.size == 36


def test_the_exploration_bonus_fades_only_for_what_has_been_seen(key):
    part, yes = (
        obj.rnd(TwoStates(), hidden=[16], updates=200, learning_rate=0.01, normalize_obs=False),
        column(1, 1, dtype=bool),
    )
    apply = jax.jit(lambda state, batch: part.apply(state, batch, {}, key))

    def batch(*observations):
        return obj.Batch(next_obs=column(*observations), reward=column(1, 1), first=yes, live=yes)

    state, _ = apply(jax.jit(part.init)({}, key), batch([1, 0], [1, 0]))
    familiar, novel = apply(state, batch([1, 0], [0, 1]))[1][0]["reward"][:, 0] - 1
    assert 0 <= familiar < novel / 100
