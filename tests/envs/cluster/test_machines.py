"""Properties of the three models, under random actions, legal and not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.core.env import random_action
from jaxrl.envs.cluster import Cells, Metric, SingleSlot, heuristics
from tests.probes import close, quick_only

KEY = jax.random.key(0)
UNEQUAL = np.random.default_rng(0).uniform(0.9, 2, (9, 2)).clip(1)
ENVS = {
    "single_slot": SingleSlot(offline=False, capacity=[1, 0.5]),
    "cells": Cells(arrival=range(10), capacity=[5, 3], reward="waiting"),
    "metric": Metric(arrival=[9, 0, 4, 4, 0, 20, 1, 1, 2, 2], reward="completion"),
    "large": Metric(n_machines=9, n_jobs=40, n_resources=2, n_ticks=3, capacity=UNEQUAL),
    "large cells": Cells(n_machines=7, n_jobs=40, n_ticks=2, two_step=True, reward="utilisation"),
    "stream": Metric(arrival_rate=1.2, n_jobs=6, max_steps=150, two_step=True),
}


def wander(env, steps, episodes=4):
    """Each episode's states, masks, actions and steps. One action in five is any number at all."""

    def one_step(now, key):
        state, obs = now
        legal_key, wild_key, choice_key = jax.random.split(key, 3)
        legal = random_action(env.action_space, obs, legal_key)
        wild = jax.random.randint(wild_key, (), -3, env.action_space.n + 3)
        action = jnp.where(jax.random.bernoulli(choice_key, 0.2), wild, legal)
        after, step = env.step(key, state, action)
        return (after, step.obs), (state, obs["action_mask"], action, after, step._replace(obs=()))

    def play(key):
        return jax.lax.scan(one_step, env.reset(key), jax.random.split(key, steps))[1]

    played = jax.device_get(jax.jit(jax.vmap(play))(jax.random.split(KEY, episodes)))
    for episode in range(episodes):
        yield [jax.tree.map(lambda x, at=(episode, t): x[at], played) for t in range(steps)]


def room(env, state, capacity):
    """`[K, T, M]` what is free, worked out afresh from the jobs' starts."""
    free = np.repeat(capacity[:, None].astype(float), env.ticks_ahead, axis=1)
    for job in np.flatnonzero((state.start >= 0) & (state.machine >= 0)):
        rest = state.jobs.usage[:, state.tick - state.start[job] :, job]
        free[:, : rest.shape[1], state.machine[job]] -= rest
    return free


def expected_mask(env, state, free):
    pending = (state.start < 0) & (state.jobs.arrival <= state.tick)
    legal = pending & (state.jobs.usage[:, :, None] <= free[..., None] + 1e-6).all((0, 1))
    if not env.two_step:
        return [True, *legal.ravel()]
    chosen = state.cursor >= 0
    return [True, *(legal.any(0) & ~chosen), *(legal[:, state.cursor] & chosen)]


@pytest.mark.parametrize("name", quick_only(ENVS, "single_slot", "cells", "metric", "stream"))
def test_capacity_masks_and_every_job_once(name):
    env = ENVS[name]
    capacity = np.asarray(env.machine_capacity())
    for episode in wander(env, 150 if env.n_jobs <= 10 else 300):
        placements, total = 0, 0.0
        for state, mask, action, after, step in episode:
            free = room(env, state, capacity)
            assert free.min() >= -1e-5
            close(state.free.astype(float), free, 1e-5)
            assert mask.tolist() == expected_mask(env, state, free)
            assert after.tick - state.tick == step.duration == (action == 0)
            if action != 0:
                (moved,) = np.nonzero(after.start != state.start)
                places = 0 < action < mask.size and mask[action]
                assert len(moved) == (places and not (env.two_step and state.cursor < 0))
                assert (state.start[moved] == -1).all()
                assert (after.start[moved] == state.tick).all()
                assert (state.jobs.arrival[moved] <= state.tick).all()
                placements += len(moved)
            waiting = np.sum((after.start < 0) & (after.jobs.arrival <= after.tick))
            assert after.ledger.arrived == placements + waiting + step.info["dropped"]
            total += step.reward * step.duration
            allowed = 8 * env.controls.steps_per_placement
            assert action == 0 or step.reward == -env.n_jobs * (after.stalled > allowed)
            if step.terminated:
                break
        if env.arrival_rate:
            assert step.truncated
            assert step.info["dropped"] > 0
        else:
            assert (step.terminated, placements) == (True, env.n_jobs)
            assert_figures(env, after, step.info, total)


def assert_figures(env, state, info, total):
    wait, length = state.start - state.jobs.arrival, state.jobs.length
    makespan = np.max(state.start + length)
    used = state.jobs.usage.sum() / float(env.machine_capacity().sum())
    expected = [np.mean(1 + wait / length), wait.mean(), makespan, used / makespan, 0]
    names = "slowdown", "wait", "makespan", "utilisation", "unfinished"
    close([info[name] for name in names], expected, 1e-4)
    costs = {"slowdown": 1 + wait / length, "waiting": wait, "completion": wait + length}
    close(-total, np.sum(costs.get(env.reward, makespan - used)), 1e-3)
    close(env.schedule(state).figures()["avg_bsld"], info["slowdown"], 1e-4)


@pytest.mark.parametrize(("machines", "kernel"), [(64, (2, 2)), (9, (2, 2)), (3, (2, 3))])
def test_dilation_reaches_every_machine_and_no_padding(machines, kernel):
    env = Metric(n_machines=machines, n_jobs=1, kernel=kernel, pool="max")
    cells, levels = np.prod(kernel), env.controls.levels

    def follow(path):
        def choose(now, cell):
            state, step = env.step(KEY, now[0], 2 + cell)
            return (state, step.obs), now[1]["action_mask"][2 + cell]

        (state, _), legal = jax.lax.scan(choose, env.reset(KEY), path)
        return state.machine[0], legal[-1]

    paths = np.indices([cells] * levels).reshape(levels, -1).T
    reached, legal = map(np.asarray, jax.jit(jax.vmap(follow))(paths))
    assert sorted(reached[legal]) == list(range(machines))
    assert (reached[~legal] == -1).all()


def test_two_halves_share_a_machine_and_an_idle_episode_is_truncated():
    env = Metric(n_machines=1, usage=[[[0.7, 0]], [[0.3, 0]], [[0.1, 0.1]]], max_steps=5)
    step, (state, _) = jax.jit(env.step), env.reset(KEY)
    for action in [1, 2, 3, 0, 0]:
        state, result = step(KEY, state, action)
    assert state.start.tolist() == [0, 0, -1]
    assert (result.truncated, result.terminated, result.info["unfinished"]) == (True, False, 1)
    close([result.info["wait"], env.schedule(state).wait.mean()], [(2 + 2) / 3] * 2)


def test_jobs_that_fill_a_machine_fit_in_any_unit():
    env = SingleSlot(n_machines=1, usage=[25.6] * 10, capacity=256)
    assert jaxrl.evaluate(env, heuristics(env)["fcfs"], KEY, 1).figures["makespan"] == 1


@pytest.mark.parametrize("settings", [{}, {"offline": False}, {"kernel": (2, 2), "pool": "max"}])
@pytest.mark.slow
def test_stopping_the_clock_is_worse_than_playing_at_random(settings):
    env = Metric(n_machines=5, **settings)
    staller = jaxrl.agents.stateless(lambda inputs: {"action": jnp.int32(1)})
    stalled, played = (
        jaxrl.evaluate(env, agent, KEY, 8, steps=100)
        for agent in (staller, jaxrl.agents.random_agent(env.action_space))
    )
    assert stalled.returns.mean() < played.returns.mean()
    assert stalled.figures["slowdown"].mean() > played.figures["slowdown"].mean()


def test_workloads_have_the_stated_distributions():
    def drawn(env):
        keys = jax.random.split(KEY, 2000)
        return jax.device_get(jax.jit(jax.vmap(lambda key: env.reset(key)[0].jobs))(keys))

    usage, length, arrival = drawn(jaxrl.make("ClusterScheduling-metric-online-v1"))
    assert ((length == 5).sum(1) == 2).all()
    close([np.mean(arrival == 4), usage[:, 0, 0].mean()], [0.57, 0.55], 0.01)
    assert (usage[:, 0] == usage[:, 1]).all()
    usage, _, arrival = drawn(Metric(offline=False))
    assert usage[:, :, 0].max(1).min() >= 0.5
    assert (usage[:, 0, 0] != usage[:, 1, 0]).all()
    assert arrival.max() > 8
    cells = drawn(jaxrl.make("ClusterScheduling-deeprm-v1")).usage[:, :, 0].reshape(-1, 3, 5, 10)
    close(np.bincount(cells.sum(2).max(1).ravel())[3:] / 20_000, [0.2, 0.4, 0.4], 0.02)


@pytest.mark.slow
def test_heuristics_schedule_alike_in_one_step_or_two():
    flat = Metric(n_machines=3)
    for name in ("round_robin", "random"):
        one, two = (
            jaxrl.evaluate(env, heuristics(env)[name], KEY, episodes=16)
            for env in (flat, flat.replace(two_step=True))
        )
        assert not two.figures["unfinished"].any()
        assert name == "random" or one.returns.tolist() == two.returns.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", [ENVS["stream"], Cells(n_machines=5, kernel=(2, 2), pool="mean", observation="original")]
)
def test_the_env_checker_passes(env):
    assert jaxrl.check_env(env) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"usage": [[[1.5]]]}, "Job 0 is larger than every machine"),
        ({"usage": [0.5]}, r"\[n_jobs, n_resources, n_ticks\]"),
        ({"arrival": [0, 1]}, "n_jobs=10"),
        ({"capacity": [1, 1, 1]}, "2 machines"),
        ({"kernel": [2, 2]}, "pool="),
        ({"pool": "max"}, "kernel="),
        ({"capacity": 0.5}, "drawn job"),
        ({"usage": [[[0.5, 0.5]], [[0.5]]]}, "unequal lengths"),
        ({"n_machine": 3}, "Did you mean 'n_machines'"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.make("cluster/metric", **settings)
