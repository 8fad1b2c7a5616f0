"""Named objectives, agents and the other learners go through runs like any other."""

import jax
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.runs.catalogue import catalogue
from jaxrl.runs.config.syntax import read_config
from jaxrl.runs.kinds.stage_plan import StagePlan, merged
from jaxrl.runs.kinds.standard import build, settings as resolving
from jaxrl.runs.kinds.standard.build import traced_settings
from jaxrl.runs.kinds.standard.settings import resolve
from jaxrl.runs.requests import gather
from jaxrl.runs.storage.plan import Plan
from tests.runs.small import BANDIT, AtStep, assert_same_run, crash, small_run

QUIET = {"progress": False, "eval_episodes": 16, "num_envs": 8}
GROUPS = QUIET | {"steps": 1600, "hidden": [], "normalize_obs": True, "learning_rate": 0.05}
REPLAY = {"warmup_steps": 32, "batch_size": 4, "buffer_size": 256, "updates_per_step": 0.125}


@pytest.mark.slow
def test_an_objectives_settings_are_swept_stored_and_not_needed_to_load(tmp_path):
    over = {"objective.kl_weight": [0.0, 100.0]}
    swept = jaxrl.sweep("grpo", BANDIT, over, objective="rloo", out=tmp_path, **GROUPS)
    assert [len(b["members"]) for b in Plan.read(tmp_path).batches] == [2]
    assert read_config(tmp_path / "config.yaml")["objective"] == "rloo"
    env = jaxrl.make("tests.probes:Bandit", offset=1000)
    free, held = (
        jaxrl.evaluate(env, swept.policy(n), jax.random.key(0), 512, greedy=False).returns.mean()
        for n in (0, 1)
    )
    assert free > 0.9
    assert 0.35 < held < 0.65


@pytest.mark.parametrize(
    "objective", [{"name": "distill", "teacher": None}, {"name": "sft", "expert": None}]
)
@pytest.mark.slow
def test_another_run_is_the_teacher_or_the_expert(objective, finished, tmp_path):
    objective = {name: value or str(finished.folder) for name, value in objective.items()}
    env = BANDIT | {"prize": -1}  # the rewards point the other way
    run = jaxrl.run("grpo", env, objective=objective, out=tmp_path, **GROUPS)
    assert run.summary["eval_return"] == -1
    stored = read_config(tmp_path / "config.yaml")
    assert {name: stored[name] for name in stored if "objective" in name} == {
        f"objective.{name}".removesuffix(".name"): value for name, value in objective.items()
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "dappo"}, "Did you mean 'dapo'"),
        ({"objective": "dapo", "objective.hihg": 1}, "Did you mean 'high'"),
        ({"objective": "dapo", "objective.low": 2}, "out of range"),
        ({"objective.high": 1}, "needs objective to be given by name"),
        ({"objective": "distill"}, "missing a required argument: 'teacher'"),
        ({"objective": "sft"}, "needs objective.expert"),
        ({"objective": "dapo", "clip": 0.1}, "shorthand"),
        ({"agent": "transformer", "agent.heads": 5}, "heads=5 does not divide"),
    ],
)
def test_mistakes_are_named(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        jaxrl.run("grpo", BANDIT, out=tmp_path / "run", **settings)


def test_a_teacher_from_another_env_is_refused(finished, tmp_path):
    objective = {"name": "distill", "teacher": finished.folder}
    with pytest.raises(UsageError, match="other observations or actions"):
        jaxrl.run("grpo", "tests.probes:Recall", objective=objective, out=tmp_path)


@pytest.mark.slow
def test_a_run_in_which_nothing_counts_says_so(tmp_path, caplog):
    settings = GROUPS | {"steps": 64, "rollout_length": 2}
    jaxrl.run("grpo", "tests.probes:Walk", objective="dapo", out=tmp_path, **settings)
    assert "no step to learn from" in caplog.text


@pytest.mark.slow
def test_a_stage_starts_from_the_one_before(tmp_path):
    stages = {"learn": {"steps": 2560}, "rest": {"learning_rate": 0.0, "env.prize": -1}}
    run = small_run(tmp_path, stages=stages)
    assert [x["eval_return"] for x in run.summary["stages"].values()] == [1, -1]
    obs = jaxrl.make("tests.probes:Bandit", offset=1000).reset(jax.random.key(0))[1]
    assert jaxrl.load(tmp_path).act((), obs)[1] == 0


def test_a_stage_stays_when_all_its_settings_are_overridden():
    plan = StagePlan(merged([{"stages.a.gamma": 0.5, "stages.b.steps": 9}, {"steps": 64}]))
    assert plan.names == ["a", "b"]
    assert plan.asked("b") == [{"steps": 64}] * 2


@pytest.mark.slow
def test_stages_go_on_after_their_folder_moves_and_their_preset_changes(tmp_path, monkeypatch):
    preset = {"steps": 64, "hidden": [4], "rollout_length": 4, "num_minibatches": 1}
    monkeypatch.setattr(resolving, "preset_for", lambda *_: preset)
    jaxrl.run(
        "ppo", BANDIT, stages={"a": {"seed": 1}, "b": {"seed": 2}}, out=tmp_path / "x", **QUIET
    )
    moved = (tmp_path / "x").rename(tmp_path / "y")
    preset.update(steps=32, hidden=[8])
    again = jaxrl.run(moved, stages={"b": {"steps": 128}}, out=moved, progress=False)
    assert [x["steps"] for x in again.summary["stages"].values()] == [64, 128]


def test_another_objective_drops_the_old_ones_settings(tmp_path):
    text = "learner: grpo\nenv: CartPole-v1\nobjective:\n  name: dapo\n  rounds: 2\n  low: 0.1\n"
    (tmp_path / "a.yaml").write_text(text)
    kept, changed = (
        resolve(gather(tmp_path / "a.yaml", None, x)) for x in ({}, {"objective": "gspo"})
    )
    assert (kept["objective.rounds"], traced_settings(kept)["objective.low"]) == (2, 0.1)
    assert "objective.rounds" not in changed


@pytest.mark.slow
def test_every_preset_fits_its_learner():
    for preset in catalogue()["presets"]:
        config = resolve(gather(*preset.split(), {}))
        stand_in = (
            "Pendulum-v1" if "brax" in preset or "-v4" in preset else config["env"]
        )  # quicker to build
        assert build.make_learner(config, jaxrl.make(stand_in)).steps == config["steps"]


@pytest.mark.parametrize(
    ("learner", "env", "settings"),
    [
        ("dqn", "Recall", REPLAY | {"agent": "gru", "priority_exponent": 0.6, "n_steps": 2}),
        ("sac", "Recall", REPLAY | {"agent": {"name": "transformer", "window": 3}}),
        ("td3", "Aim", REPLAY),
        ("ddpg", "Aim", REPLAY | {"agent": "lstm"}),
        ("pqn", "Recall", {"rollout_length": 4}),
        ("a2c", "Aim", {"rollout_length": 4}),
        ("reinforce", "Bandit", {}),
        ("grpo", "Bandit", {"objective": "dapo"}),
    ],
)
@pytest.mark.slow
def test_a_sweep_resumes_exactly_and_exports(learner, env, settings, tmp_path):
    sizes = QUIET | {"steps": 512, "hidden": [4], "log_every": 128, "checkpoint_every": 256}

    def sweep(name, *callbacks):
        where = {"out": tmp_path / name, "callbacks": callbacks}
        over = {"gamma": [0.5, 0.9]}
        return jaxrl.sweep(learner, f"tests.probes:{env}", over, **where, **sizes, **settings)

    whole = sweep("whole")
    with pytest.raises(MemoryError):
        sweep("cut", AtStep(384, crash))
    assert_same_run(whole.folder, sweep("cut").folder, "checkpoints/batch-0")
    jaxrl.runs.export(jaxrl.make(f"tests.probes:{env}"), whole.policy(1), tmp_path, ["stablehlo"])
    assert (tmp_path / "policy.stablehlo").stat().st_size
