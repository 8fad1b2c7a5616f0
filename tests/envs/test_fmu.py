import contextlib
import json
import statistics
import zipfile
from pathlib import Path

import fmpy
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError, agents, teaching as tg
from jaxrl.envs import from_fmu
from tests.envs.fmus import Tanks, fmu, tuned_pid

BOTH = pytest.mark.parametrize("version", [2, 3])
DESIGN = "tests.envs.fmus:tuned_pid"


def pumping(*action):
    return agents.stateless(lambda x: {"action": jax.numpy.float32(action)})


@BOTH
def test_an_fmu_follows_its_equations_from_each_scenarios_start(version, key):
    fmpy.read_model_description(fmu(version), validate=True)
    plant = from_fmu(fmu(version), ["pump"], reward="reward", figures=["time"], eval_copies=2)
    start = tg.uniform(0, 2)
    theirs = tg.with_scenarios(plant, tg.Scenario("a", lower_start=start, **{"outlet.leak": 0.4}))
    rows = jaxrl.record(theirs, pumping(0.6), key, 4)
    assert len(set(rows.obs[0, :, 1].tolist())) == 4
    assert rows.truncated[59].all()
    np.testing.assert_array_equal(rows.info["time"][-1], 30)
    for episode in (0, 3):
        ours = Tanks(0.4, float(rows.obs[0, episode, 1]))
        expected = jaxrl.record(ours, pumping(0.6), key, 1)
        np.testing.assert_allclose(rows.next_obs[:, episode], expected.next_obs[:, 0], 1e-4)
        np.testing.assert_allclose(rows.reward[:, episode], expected.reward[:, 0], atol=1e-4)


@BOTH
def test_the_description_gives_names_bounds_units_and_timing(version):
    env = jaxrl.make(fmu(version))
    assert env.labels.sensor_names == ("upper", "lower")
    assert env.labels.action_names == ("pump", "drain")
    assert dict(env.labels.units) == Tanks.units
    assert (env.action_space, env.max_steps) == (jaxrl.spaces.Box(0, 1, (2,)), 60)
    assert jaxrl.make(fmu(version), step_size=2, high=[0.5, 1]).max_steps == 15


@BOTH
def test_a_boolean_input_is_rounded_and_an_fmu_may_end_its_episode(version, key):
    env = from_fmu(fmu(version), brim=2.0)
    closed, drained = (jaxrl.record(env, pumping(1, x), key, 1) for x in (0.4, 0.6))
    last = closed.live.sum() - 1
    assert closed.terminated[last, 0]
    assert closed.next_obs[last - 1, 0, 1] <= 2 < closed.next_obs[last, 0, 1]
    assert not drained.terminated.any()


def test_an_array_is_read_entry_by_entry():
    env = from_fmu(fmu(3), "pump", ["time", "both"])
    assert env.labels.sensor_names == ("time", "both[0]", "both[1]")
    with contextlib.closing(env.open(1)) as copies:
        obs = copies.reset(np.ones(1, bool), np.zeros(1, int), {})
    np.testing.assert_allclose(obs, [[0, 0.5, 0.2]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": ["pmup"]}, "Did you mean 'pump'"),
        ({"inputs": ["lower"]}, "Unknown input"),
        ({"outputs": ["lower", "lower"]}, "named twice"),
        ({"outlet.leek": 1}, "Did you mean 'outlet.leak'"),
        ({"brim": "high"}, "brim"),
        ({"low": [0, 0, 0]}, "one for each"),
        ({"low": 2}, "must not exceed"),
        ({"reward": "both"}, "is an array"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(UsageError, match=message):
        from_fmu(fmu(3), **settings)


def test_a_file_that_cannot_run_is_named(tmp_path):
    with zipfile.ZipFile(fmu()) as archive:
        text = archive.read("modelDescription.xml").decode()
    for message, content in [
        ("has no binary for", text),
        ("not for co-simulation", text.replace("CoSimulation", "ModelExchange")),
        ("Cannot read", text[:100]),
    ]:
        with zipfile.ZipFile(tmp_path / "a.FMU", "w") as archive:
            archive.writestr("modelDescription.xml", content)
        with pytest.raises(UsageError, match=message):
            jaxrl.make(str(tmp_path / "a.FMU"))
    with pytest.raises(UsageError, match="No such file"):
        jaxrl.make("none.fmu")


def test_an_error_of_the_fmu_is_a_simulator_error(key):
    with pytest.raises(jaxrl.SimulatorError, match="fmi2DoStep failed"):
        jaxrl.evaluate(from_fmu(fmu(), **{"outlet.leak": -1}), pumping(1, 0), key, 1)


@pytest.mark.slow
def test_an_fmu_that_runs_once_in_a_process_gets_subprocesses(key):
    env = from_fmu(fmu(2, 'canBeInstantiatedOnlyOncePerProcess="true"'), "pump", reward="reward")
    assert env.subprocesses
    returns = [jaxrl.evaluate(x, pumping(0.5), key, 2).returns for x in (env, Tanks())]
    np.testing.assert_allclose(*returns, 1e-4)


@pytest.mark.slow
def test_a_run_on_an_fmu_exports_without_it(tmp_path, monkeypatch):
    from jaxrl.cli import main

    (copy := tmp_path / "plant.fmu").write_bytes(Path(fmu()).read_bytes())
    monkeypatch.chdir(tmp_path)
    settings = {"name": "plant.fmu", "inputs": ["pump"], "reward": "reward", "outlet.leak": 0.4}
    sizes = {"steps": 256, "num_envs": 2, "rollout_length": 64, "eval_episodes": 2}
    jaxrl.run("ppo", settings, out="run", progress=False, **sizes)
    monkeypatch.chdir(tmp_path / "run")
    assert jaxrl.run(".", steps=384, progress=False).summary["steps"] == 384
    copy.unlink()
    with pytest.raises(SystemExit, match="0"):
        main(["export", ".", "--guard", "--format", "stablehlo"])
    described = json.loads(Path("export/policy.json").read_text())["descriptions"]
    assert described["action"]["entries"] == [{"name": "pump", "unit": "m3/s"}]


@pytest.mark.slow
def test_a_pid_tuned_on_the_fmu_is_as_good_as_one_tuned_in_jax(tmp_path):
    def error(trained):
        report = tg.assess(tuned_pid(), trained, jax.random.key(2027), 256).summary()
        return report["leaky"]["tracking"]["lower"]["integrated_error"]

    def tuned(plant, seed):
        out = tmp_path / f"{bool(plant)}{seed}"
        run = jaxrl.run(DESIGN, out=out, seed=seed, progress=False, **{"design.plant": plant})
        design = tuned_pid(plant)
        agent, env = design["hold"].settings["agent"], design.env_for("hold")
        found = error({"hold": jaxrl.runs.load(out / "hold", agent=agent, env=env)})
        print(plant or "JAX", found, run.summary["tuned"], run.summary["train_seconds"])
        return found

    # The FMU's seeds are others, so that it does not merely repeat the same search.
    in_jax = statistics.median(tuned("", seed) for seed in range(3))
    on_fmu = statistics.median(tuned(fmu(), seed) for seed in range(3, 6))
    print(f"Untuned {(untuned := error(tuned_pid().untrained()))}")
    assert on_fmu < 1.05 * in_jax < 0.6 * untuned
