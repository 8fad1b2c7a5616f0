"""A user's function from an env to a learner takes the path of the built-in ones."""

import functools
import json

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.runs.catalogue import defaults
from jaxrl.runs.kinds.standard.build import make_learner
from jaxrl.runs.kinds.standard.settings import resolve
from jaxrl.runs.requests import gather
from jaxrl.runs.sweeps import sweeping
from tests.runs import own
from tests.runs.small import AtStep, assert_same_run, crash

BANDIT = "tests.probes:Bandit"
QUIET = {"progress": False, "steps": 1280, "eval_episodes": 16, "log_every": 128}


def test_it_trains_resumes_loads_plots_and_exports(tmp_path):
    run = functools.partial(jaxrl.run, own.algo, BANDIT, weight=9, Width=[], checkpoint_every=640)
    whole = run(out=tmp_path / "whole", **QUIET)
    assert whole.summary["eval_figures"]["first_arm"] == 0
    with pytest.raises(MemoryError):
        run(out=tmp_path / "cut", callbacks=[AtStep(768, crash)], **QUIET)
    assert_same_run(whole.folder, jaxrl.run(tmp_path / "cut", progress=False).folder)

    policy = jaxrl.load(whole.folder)
    np.testing.assert_equal(*jax.device_get((policy.variables, whole.policy.variables)))
    assert jaxrl.runs.plot(whole.folder).get_suptitle() == f"tests.runs.own:algo {BANDIT}"
    assert jaxrl.runs.export(jaxrl.make(BANDIT), policy, tmp_path, ["stablehlo"])[0].stat().st_size


@pytest.mark.slow
def test_a_function_without_a_module_is_stored_by_name_and_asked_for_again(tmp_path):
    def local(env, *, steps):
        return own.algo(env, steps=steps)

    def other(env, *, steps):
        return own.algo(env, steps=steps, weight=1.0)

    first = jaxrl.run(local, BANDIT, out=tmp_path, **QUIET)
    assert jaxrl.runs.plot(tmp_path).get_suptitle() == f"local {BANDIT}"
    assert (
        jaxrl.run(local, BANDIT, out=tmp_path, **QUIET | {"steps": 1344}).summary["steps"] == 1344
    )
    assert jaxrl.load(tmp_path, learner=local).agent.name == first.policy.agent.name
    with pytest.raises(jaxrl.UsageError, match="Pass learner= again"):
        jaxrl.load(tmp_path)
    with pytest.raises(jaxrl.UsageError, match="holds a run with learner="):
        jaxrl.run(other, BANDIT, out=tmp_path, **QUIET | {"steps": 1344})


def test_a_built_in_function_is_its_name_with_its_presets():
    assert resolve(gather(jaxrl.ppo, "CartPole-v1", {})) == resolve(
        gather("ppo", "CartPole-v1", {})
    )
    assert defaults("tests.runs.own:algo").items() >= {"weight": 0.0, "Width": ()}.items()


SWEPT = {
    "a learner's": (own.algo, "weight", {}, 1),
    "an objective's": ("ppo", "objective.weight", {"objective": own.favouring}, 1),
    "beside any settings": (own.forwarding, "weight", {"sweep": {"gamma": [0.5]}}, 1),
    "one that is branched on": ("ppo", "objective.weight", {"objective": own.branching}, 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", SWEPT)
def test_a_factorys_floats_share_one_program(case, tmp_path, caplog):
    learner, name, settings, programs = SWEPT[case]
    over, settings = {name: [0, 9]} | settings.get("sweep", {}), settings.copy()
    settings.pop("sweep", None)
    if learner is not own.algo:
        settings |= own.SIZES | {"hidden": [], "learning_rate": 0.05}
    sweep = jaxrl.sweep(learner, BANDIT, over, out=tmp_path, devices=1, **QUIET, **settings)
    assert [x["eval_return"] for x in sweep.summary["members"]] == [1, 0]
    assert len(json.loads((tmp_path / "sweep.json").read_text())["batches"]) == programs
    assert ("cannot be traced" in caplog.text) == (programs > 1)


@pytest.mark.parametrize(
    ("message", "learner", "settings"),
    [
        ("learner=tests.runs.own:nothing gave None", own.nothing, {}),
        ("own:algo setting 'wieght'.*weight", own.algo, {"steps": 64, "wieght": 1}),
        ("ppo setting 'wieght'", own.forwarding, {"wieght": 1}),
        ("own:algo needs steps", own.algo, {}),
        ("weight='much' must be a number", own.algo, {"steps": 64, "weight": "much"}),
        ("setting 'seed', but runs use that name", own.seeded, {}),
        (
            "own:not_an_agent gave a Transform.*Agent",
            "ppo",
            {"agent": "tests.runs.own:not_an_agent"},
        ),
        ("objective=favouring setting 'w'", "ppo", {"objective": own.favouring, "objective.w": 1}),
        ("takes the env first", "tests.runs.own:not_an_agent", {}),
    ],
)
def test_a_mistake_is_named_before_anything_compiles(message, learner, settings, tmp_path):
    with pytest.raises(jaxrl.UsageError, match=message):
        jaxrl.run(learner, BANDIT, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run" / "config.yaml").exists()


@pytest.mark.slow
def test_a_sweep_that_planned_each_value_by_itself_goes_on(tmp_path, monkeypatch):
    """As release 0.1.0 did for a factory's floats."""
    sweep = functools.partial(jaxrl.sweep, own.algo, BANDIT, {"weight": [0, 5, 9]}, out=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):  # noqa: PT012
        patch.setattr(sweeping, "traceable", lambda examples: ())
        sweep(callbacks=[AtStep(768, crash)], **QUIET)
    assert [x["eval_return"] for x in sweep(**QUIET).summary["members"]] == [1, 0, 0]


@pytest.mark.slow
def test_a_learner_without_steps_of_its_own_takes_stages_and_sequences(tmp_path):
    sizes = own.SIZES | {"hidden": [4], "progress": False, "eval_episodes": 2}
    small = functools.partial(own.forwarding, steps=64)
    stages = {"a": {"seed": 1}, "b": {"seed": 2}}
    for _ in range(2):
        assert (
            jaxrl.run(small, BANDIT, stages=stages, out=tmp_path / "a", **sizes).summary["steps"]
            == 64
        )
    run = jaxrl.run(
        small,
        sequence=[BANDIT] * 2,
        method="packnet",
        out=tmp_path / "b",
        shared_torso=True,
        **sizes,
    )
    assert np.shape(run.summary["scores"]) == (2, 2)


@pytest.mark.parametrize("name", ["Linen", "Nnx"])
def test_an_agent_may_be_named_by_a_flax_class(name):
    config = resolve(
        gather("ppo", "CartPole-v1", {"agent": f"tests.runs.own:{name}", "agent.width": 3})
    )
    state = jax.eval_shape(make_learner(config, jaxrl.make("CartPole-v1")).init, jax.random.key(0))
    assert (4, 3) in [x.shape for x in jax.tree.leaves(state.networks["actor"].variables.params)]
