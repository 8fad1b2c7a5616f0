"""The suites that are extras."""

import logging
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxrl
from jaxrl import UsageError, agents, envs, spaces
from jaxrl.core import Variables
from jaxrl.core.env import reset_env, step_env
from jaxrl.envs.registry import describe
from jaxrl.envs.suites import named
from jaxrl.envs.suites.adapter import import_suite
from tests.envs.suites.direct import assert_same_episodes
from tests.probes import close

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def test_knapsack_is_jumanjis_own():
    terminated, truncated, _ = assert_same_episodes("jumanji/Knapsack-v1")
    assert terminated.all()
    assert not truncated.any()


def test_tic_tac_toe_is_pgxs_own():
    assert assert_same_episodes("pgx/tic_tac_toe")[0].all()


@slow
@pytest.mark.parametrize(
    ("name", "options", "length"),
    [
        ("jumanji/RubiksCube-v0", {"time_limit": 3}, 3),
        ("jumanji/LevelBasedForaging-v0", {"time_limit": 3}, 3),
        ("navix/Navix-DoorKey-5x5-v0", {"max_steps": 3}, 3),
        ("craftax/Craftax-Classic-Symbolic-v1", {"max_steps": 3}, 3),
        ("playground/CartpoleSwingup", {"episode_length": 3}, 3),
        ("jaxmarl/MPE_simple_spread_v3", {}, 26),
    ],
)
def test_a_time_limit_truncates_and_keeps_the_last_observation(name, options, length):
    terminated, truncated, lengths = assert_same_episodes(name, **options)
    assert (terminated.any(), truncated.all(), set(lengths)) == (False, True, {length})


def sokoban():
    levels = import_suite("jumanji.environments.routing.sokoban", "jumanji")
    return envs.from_jumanji(levels.Sokoban(levels.generator.ToyGenerator()))


@pytest.mark.parametrize(
    ("make", "divisor"),
    [
        (lambda: jaxrl.make("navix/Navix-Empty-5x5-v0"), 1),
        (lambda: jaxrl.make("navix/Navix-Empty-5x5-v0", observation="symbolic_first_person"), 1),
        (lambda: jaxrl.make("navix/Navix-Empty-5x5-v0", observation="rgb"), 255),
        (sokoban, 1),
    ],
)
def test_a_network_scales_pixels_but_not_the_codes_of_a_grid(make, divisor, key):
    env = make()
    state, obs = jax.eval_shape(env.reset, key)
    assert jax.eval_shape(env.step, key, state, jnp.int32(0))[1].obs == obs
    ones = {"obs": jax.tree.map(lambda x: jnp.ones(x.shape, x.dtype), obs)}
    features = agents.encode(env.observation_space).step(Variables(), (), ones, key)[1]
    assert all(np.allclose(x, 1 / divisor) for x in jax.tree.leaves(features))


class PayingOne(jaxrl.Wrapper):
    """Pays 1 on every step and shows nothing, so only the endings decide the value."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    agent_groups = ()

    def reset(self, key):
        return reset_env(self.env, key)[0], jnp.ones(1)

    def step(self, key, state, action):
        state, step = step_env(self.env, key, state, self.env.action_space.zeros())
        return state, jaxrl.Step(jnp.ones(1), 1.0, step.terminated, step.truncated)


@slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("jumanji/RubiksCube-v0", {"time_limit": 3}),
        ("navix/Navix-Empty-8x8-v0", {"max_steps": 3}),
        ("craftax/Craftax-Classic-Symbolic-v1", {"max_steps": 3}),
        ("playground/CartpoleBalance", {"episode_length": 3}),
        ("pgx/minatar-freeway", {"max_steps": 3}),
        ("jaxmarl/MPE_simple_spread_v3", {}),
    ],
)
def test_the_time_limit_probe_learns_the_value_of_an_endless_episode(name, settings, key):
    sizes = {"steps": 1_600, "num_envs": 2, "rollout_length": 8, "num_minibatches": 1}
    options = {"gamma": 0.8, "learning_rate": 3e-2, "anneal_to": 0.01, "hidden": (8,)}
    learner = jaxrl.ppo(PayingOne(jaxrl.make(name, **settings)), **sizes, **options)
    critic = jax.jit(learner.train)(key)[0].networks["critic"].variables
    value = learner.networks["critic"].agent.step(critic, (), {"obs": jnp.ones(1)}, key)[1]["value"]
    assert value == pytest.approx(1 / (1 - 0.8), abs=0.05)


# Why each of these is left out of the next test. docs/guides/suites.md says the same.
LEFT_OUT = {
    "playground/Reacher": "Playground cannot build it on MuJoCo 3.10 or later",
    "jumanji/Sokoban": "it downloads its levels",
    "jaxmarl/LearnedPolicyEnemySMAX": "it needs a policy, so it comes through from_jaxmarl",
    "jaxmarl/JaxRobotarium": "it needs the package jaxrobotarium, which JaxMARL does not install",
}


def needing_no_download(suite):
    names = [x for x in envs.env_names(suite) if not x.startswith(tuple(LEFT_OUT))]
    if suite == "playground":
        own = import_suite("mujoco_playground", suite).dm_control_suite.ALL_ENVS
        return [name for name in names if name.partition("/")[2] in own]
    return [name for name in names if name != "jaxmarl/storm"]


def faults_of(names, check):
    faults = {}
    for name in names:
        try:
            check(name)
        except Exception as error:
            faults[name] = repr(error)[:500]
        print(name, faults.get(name, "ok"), flush=True)
        jax.clear_caches()
    return faults


@slow
@pytest.mark.parametrize("suite", named.SUITES)
def test_every_env_keeps_to_the_protocol(suite):
    def check(name):
        env = jaxrl.make(name)
        is_costly = suite in ("playground", "craftax") or env.max_steps > 200
        jaxrl.check_env(env, episodes=2, steps=10 if is_costly else None)

    assert faults_of(needing_no_download(suite), check) == {}


@slow
@pytest.mark.parametrize("suite", ["jumanji", "jaxmarl"])
def test_every_env_whose_time_limit_is_moved_plays_as_in_its_suite(suite):
    robots = ("ant_", "halfcheetah_", "humanoid_", "walker2d_")  # the hopper stands for them
    names = [x for x in needing_no_download(suite) if not x.partition("/")[2].startswith(robots)]

    def check(name):
        options = {"auto_reset": False} if "hopper" in name else {}
        assert_same_episodes(name, episodes=2, **options)

    assert faults_of(names, check) == {}


@slow
@pytest.mark.parametrize("name", ["pgx/kuhn_poker", "pgx/connect_four", "pgx/2048"])
def test_other_games_are_pgxs_own(name):
    assert assert_same_episodes(name)[0].all()


def test_a_game_is_evaluated_against_a_random_player_unless_it_says_otherwise(key):
    first_free = agents.stateless(
        lambda x: {"action": {"players": x["obs"]["players"]["action_mask"].argmax(-1)}}
    )
    env = jaxrl.make("pgx/tic_tac_toe")
    result = jaxrl.evaluate(env, first_free, key, 64)
    close(result.returns, result.figures["won"] - result.figures["lost"])
    assert len(set(result.lengths.tolist())) > 2
    # Taking the first free square, whoever starts wins on the diagonal.
    alone = jaxrl.evaluate(env.replace(opponents="self"), first_free, key, 64)
    assert set(alone.lengths.tolist()) == {7}


def test_a_random_opponent_is_left_one_legal_move(key):
    env = jaxrl.make("pgx/tic_tac_toe", opponents="random")
    seen = jax.jit(jax.vmap(env.reset))(jax.random.split(key, 32))[1]["players"]
    assert (seen["action_mask"][:, 1].sum(1) == 1).all()
    assert len(set(seen["action_mask"][:, 1].argmax(1).tolist())) > 4
    assert seen["action_mask"][:, 0][seen["to_move"][:, 0]].all()


@slow
def test_search_and_rescue_pays_less_as_its_limit_comes_nearer():
    env = jaxrl.make("jumanji/SearchAndRescue-v0")
    found = jnp.ones((1, 1), bool)
    close(env.source.env._reward_fn(found, env.max_steps // 2, env.source.env.time_limit), [0.5])


@slow
def test_other_masses_change_the_subtree_masses_that_speed_sensors_divide_by():
    env = jaxrl.make("playground/CheetahRun", mass_scale=2.0)
    usual = env.usual_model
    close(env.with_physics(usual).body_subtreemass, 2 * usual.body_subtreemass, 1e-4)


def test_a_mask_over_several_dimensions_makes_one_choice():
    env = jaxrl.make("jumanji/Tetris-v0")
    assert env.action_space == spaces.Discrete(40)
    assert jaxrl.make("jumanji/Cleaner-v0").action_space == spaces.MultiDiscrete([4, 4, 4])


def test_an_env_is_made_again_from_its_description():
    env = jaxrl.make("jumanji/Snake-v1", num_rows=5, max_steps=7)
    assert describe(env) == ("jumanji/Snake-v1", {"max_steps": 7, "num_rows": 5})
    assert jaxrl.make(describe(env)[0], **describe(env)[1]) == env
    assert describe(envs.from_jumanji(env.source.env)) is None


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("jumanji/Knapsak-v1", {}, "Did you mean 'jumanji/Knapsack-v1'"),
        ("jumanji/Snake-v1", {"rows": 5}, "unexpected keyword argument 'rows'"),
        ("jumanji/Snake-v1", {"viewer": object()}, "from_jumanji"),
        ("pgx/tic_tac_toe", {"opponents": "randm"}, "Did you mean 'random'"),
        ("pgx/2048", {"opponents": "random"}, "Unknown .* 'opponents'"),
        pytest.param("jaxmarl/MPE_simple_v3", {"max_steps": 50}, "after 26 steps", marks=slow),
        ("jumanj/Snake-v1", {}, "Unknown env"),
    ],
)
def test_bad_names_and_settings(name, settings, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.make(name, **settings)


@pytest.mark.parametrize(
    ("suite", "module"),
    [
        *((x, x) for x in ("jumanji", "pgx", "navix", "jaxmarl")),
        ("playground", "mujoco_playground"),
    ],
)
def test_a_missing_suite_names_its_install_command(suite, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"pip install '.\[{suite}\]'"):
        jaxrl.make(f"{suite}/any")


@pytest.mark.parametrize(
    "name", ["jumanji/Sokoban-v0", pytest.param("playground/Go1Getup", marks=slow)]
)
def test_an_env_that_would_download_says_so_first(name, monkeypatch, caplog):
    def download(*_, **__):
        raise ConnectionError(caplog.text)

    if name.startswith("jumanji"):
        monkeypatch.setattr(import_suite("jumanji", ""), "make", download)
    else:
        monkeypatch.setattr(import_suite("mujoco_playground", "").registry, "load", download)
    with caplog.at_level(logging.WARNING), pytest.raises(ConnectionError, match="downloads"):
        jaxrl.make(name)


@slow
def test_a_playground_randomiser_draws_a_model_for_each_episode(key):
    def heavier(model, keys):
        factors = jax.vmap(lambda key: jax.random.uniform(key, minval=1, maxval=3))(keys)
        axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
        return model.tree_replace({"body_mass": factors[:, None] * model.body_mass}), axes

    task = jaxrl.make("playground/CartpoleBalance").source.env
    env = envs.from_playground(task, randomizer=heavier)

    def pushed(key):
        state, _ = env.reset(key)
        (mass,) = jax.tree.leaves(state.inner.drawn)
        return mass.sum(), env.step(key, state, jnp.ones(1))[0].inner.task.data.qacc[0]

    mass, acceleration = jax.jit(jax.vmap(pushed))(jax.random.split(key, 4))
    assert len(set(mass.tolist())) == 4
    np.testing.assert_allclose(mass * acceleration, (mass * acceleration).mean(), rtol=0.1)


@slow
@pytest.mark.parametrize(
    "name",
    [
        *("jumanji/Knapsack-v1", "jumanji/Snake-v1", "navix/Navix-DoorKey-5x5-v0"),
        *("craftax/Craftax-Classic-Symbolic-v1", "jaxmarl/MPE_simple_spread_v3"),
        *("jaxmarl/HeuristicEnemySMAX", "jaxmarl/overcooked", "jaxmarl/overcooked_v2"),
        *("jaxmarl/jaxnav", "pgx/tic_tac_toe"),
    ],
)
def test_a_wrapped_env_is_drawn_by_its_suite(name, tmp_path):
    env = envs.frame_stack(envs.time_limit(jaxrl.make(name), 2), 2)
    out = tmp_path / ("episode.svg" if name.startswith("pgx") else "episode.gif")
    jaxrl.runs.render(env, agents.random_agent(env.action_space), out)
    if out.suffix == ".svg":
        assert out.read_text().count('class="frame"') == 3
    else:
        assert Image.open(out).n_frames == 3
        assert Image.open(out).size != (480, 340)  # that of the fallback's bars
