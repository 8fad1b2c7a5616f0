import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError, agents
from jaxrl.envs.cluster import DeepRM, heuristics
from tests.probes import close

KEY = jax.random.key(0)
step = jax.jit(DeepRM.step)
act = jax.jit(lambda agent, obs: jaxrl.Policy(agent).act((), obs)[1])


def recorded_runs(reference):
    cases = json.loads((reference / "cluster" / "deeprm_paper.json").read_text())["cases"]
    assert cases
    for case in cases:
        env = DeepRM(**{size: case[size] for size in ("capacity", "slots", "horizon", "backlog")})
        for name, run in case["runs"].items():
            yield env.replace(max_steps=10**6), case["jobs"], name, run


@pytest.mark.reference
def test_recordings_replay_exactly(reference):
    for env, jobs, name, run in recorded_runs(reference):
        state, obs = env.reset_to(jobs["arrival"], jobs["length"], jobs["demand"])
        total = 0.0
        for action in run["actions"]:
            if name in ("sjf", "packer"):
                assert act(heuristics(env)[name], obs) == action
            state, result = step(env, KEY, state, action)
            obs, total = result.obs, total + float(result.reward)
        assert np.asarray(state.start)[np.array(jobs["arrival"]) - 1].tolist() == run["start"]
        assert result.terminated
        close(result.info["slowdown"], run["mean_slowdown"])
        close(total, run["correct_return"])


def test_booking_takes_no_time_and_an_illegal_action_advances():
    env = DeepRM()
    state, obs = env.reset_to([1, 2], [2, 4], [[8, 1], [5, 1]])
    assert obs["action_mask"].tolist() == [False] * 10 + [True]
    seen = []
    for action in [3, 0, 10, 0]:
        state, result = step(env, KEY, state, action)
        seen.append((result.duration.item(), result.reward.item()))
    assert seen == [(1, -0.5), (0, 0), (1, -0.75), (0, 0)]
    assert state.start[:2].tolist() == [1, 3]


def test_max_steps_follows_the_other_settings_until_it_is_given():
    usual, given = jax.tree.map(lambda x: x, (DeepRM(), DeepRM(max_steps=7)))
    assert [usual.replace(ticks=n).max_steps for n in (50, 100, None)] == [400, 800, None]
    assert given.replace(ticks=100).max_steps == 7
    assert given.replace(max_steps=None) == usual


def test_the_image_shows_usage_and_waiting_jobs():
    env = DeepRM(observation="image")
    state, _ = env.reset_to([1, 2], [2, 4], [[8, 1], [5, 2]])
    for action in [10, 0, 10]:
        state, result = step(env, KEY, state, action)
    image = np.asarray(result.obs["image"])
    assert image.shape == (20, 224)
    assert image[:2, :10].sum(1).tolist() == [8, 0]
    assert image[:4, 10:15].all()
    assert image[:4, 120:122].all()
    assert image.sum() == 8 + 1 + 4 * 5 + 4 * 2


def test_the_workload_has_the_stated_load():
    jobs = jax.jit(jax.vmap(lambda key: DeepRM(load=0.7).draw_jobs(key, 50)))(
        jax.random.split(KEY, 4000)
    )
    close((jobs.length[..., None] * jobs.demand).mean((0, 1)) / 10, [0.7, 0.7], 0.01)
    assert set(np.unique(jobs.length)) == {0, 1, 2, 3, *range(10, 16)}


@pytest.mark.slow
def test_heuristics_give_their_known_slowdowns():
    env = jaxrl.make("cluster/deeprm", load=0.7)
    known = {"sjf": 2.98, "packer": 5.25, "tetris": 2.95, "hold_long_jobs": 1.80, "random": 7.56}
    for name, agent in heuristics(env).items():
        figures = jaxrl.evaluate(env, agent, KEY, 1024).figures
        np.testing.assert_allclose(figures["slowdown"].mean(), known[name], rtol=0.07)
        assert not figures["unfinished"].any()


def test_random_play_never_overbooks_or_loses_a_job():
    env = DeepRM(load=1.8, slots=2, backlog=3)
    policy = jaxrl.Policy(agents.random_agent(env.action_space))

    def one_step(now, key):
        state, result = env.step(key, now[0], policy.act((), now[1], key, greedy=False)[1])
        return (state, result.obs), None

    def play(key):
        return jax.lax.scan(one_step, env.reset(key), jax.random.split(key, 300))[0][0]

    states = jax.device_get(jax.jit(jax.vmap(play))(jax.random.split(KEY, 32)))
    start, length, time = states.start, states.jobs.length, np.arange(400)[:, None, None]
    assert states.dropped.any()
    assert ((start >= 0) ^ states.dropped == (length > 0)).all()
    assert (start >= np.arange(1, 51))[start >= 0].all()
    running = (start >= 0) & (time >= start) & (time < start + length)
    assert (running[..., None] * states.jobs.demand).sum(2).max() == env.capacity


def test_jobs_left_waiting_count_in_the_figures():
    idle = agents.stateless(lambda _: {"action": jnp.int32(10)})
    figures = jaxrl.evaluate(DeepRM(), idle, KEY, 4).figures
    assert (figures["unfinished"] > 5).all()
    assert (figures["slowdown"] > 50).all()


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        (([1, 1], [1, 1], [[1, 1]] * 2), "share an arrival"),
        (([1], [16], [[1, 1]]), "length 16"),
        (([1], [1], [1, 1]), r"\[n, 2\]"),
    ],
)
def test_impossible_jobs_are_refused(jobs, message):
    with pytest.raises(UsageError, match=message):
        DeepRM().reset_to(*jobs)


@pytest.mark.slow
def test_a_stream_is_a_long_episode_of_the_same_jobs():
    stream = DeepRM(ticks=None, load=1.4, backlog=5, drop_penalty=7.0, book_ahead=False)
    sjf, ticks = heuristics(stream)["sjf"], 400

    def play(env, begun):
        def one_step(now, _):
            state, result = env.step(KEY, now[0], act(sjf, now[1]))
            return (state, result.obs), (state.tick, result.reward, result.info)

        return jax.jit(lambda: jax.lax.scan(one_step, begun, None, ticks)[1])()

    keys = jax.vmap(jax.random.fold_in, (None, 0))(KEY, np.arange(ticks))
    length, demand = map(np.squeeze, jax.vmap(lambda key: stream.draw_jobs(key, 1))(keys))
    (arrives,) = np.nonzero(length)
    finite = stream.replace(ticks=ticks)
    whole = play(finite, finite.reset_to(arrives + 1, length[arrives], demand[arrives]))
    endless = play(stream, stream.reset(KEY))
    assert endless[0][-1] > 2 * len(stream.reset(KEY)[0].start)  # so rows were reused
    assert endless[2]["dropped"][-1] > 0
    jax.tree.map(lambda a, b: close(a, b, 1e-4), endless, whole)


def test_without_booking_ahead_only_jobs_that_start_now_are_legal():
    for book_ahead in (True, False):
        env = DeepRM(book_ahead=book_ahead)
        state, _ = env.reset_to([1, 2], [5, 1], [[8, 1], [5, 1]])
        for action in [10, 0, 10]:
            state, result = step(env, KEY, state, action)
        assert result.obs["action_mask"][0] == book_ahead
