import json

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError, teaching as tg
from jaxrl.cli import main
from jaxrl.teaching import control_metrics
from tests.teaching.plants import Signals, Slider

NAN = np.nan


@pytest.mark.parametrize(
    ("readings", "targets", "band", "expected"),
    [
        ([0, 0.5, 1.2, 0.95, 1.01, 1], [1] * 5, (NAN, NAN), (0.38, 0.2, 20, 2.0)),
        ([0, 0.5, 1.2, 0.95, 1.01, 1], [1] * 5, (0.9, 1.1), (0.38, 0.2, 20, 1.5)),
        ([2, 1.5, 0.75, 0.5], [1] * 3, (NAN, NAN), (0.625, 0.5, 50, NAN)),
        ([1, 1, 1, 2, 3.5, 3], [1, 1, 3, 3, 3], (NAN, NAN), (0.75, 0.5, 25, 1.5)),
        ([1, 1, 1, 2, 3.5, 3], [1, 1, 2, 3, 3], (NAN, NAN), (0.25, 0.5, 25, 1.0)),
        ([1, 1, 0.5, 1], [1] * 3, (NAN, NAN), (0.25, 0.5, NAN, 1.5)),
        ([9, 0, 2, 1, 9], [NAN, 1, 1, NAN], (NAN, NAN), (0.5, 1, 100, 1.0)),
        ([0, 1.5, 1, 1], [1.0001, 0.9999, 1], (NAN, NAN), (0.25, 0.5, 50, 1.0)),
        ([1.001, 1, 1.5, 1], [1] * 3, (NAN, NAN), (0.25, 0.5, NAN, 1.5)),
        ([0, 1, 2, 2], [1, 2, 3], (NAN, NAN), (0.5, NAN, NAN, NAN)),
    ],
    ids=[
        *("step", "band", "unsettled", "later step", "ramp", "disturbance", "a child's"),
        *("a noisy target", "a start nearby", "no rest"),
    ],
)
def test_hand_worked_responses(readings, targets, band, expected):
    set_points = np.array([[[x, *band]] for x in targets])
    live = np.ones((len(targets), 1), bool)
    found = control_metrics.tracking(np.array(readings)[:, None], set_points, live, 0.5)
    names = "integrated_error", "overshoot", "overshoot_percent", "settling_time"
    np.testing.assert_allclose([found[name] for name in names], expected)


def zigzag(s):
    return jnp.where(s["step_count"] < 4, 1.0, -0.5 * (s["x"] > 3))


def overshooting():
    """x goes 1, 2, 3, 4, 3.5, 3, 3, …"""
    goal = tg.maintain("x", 3.0) & tg.avoid("x", band=(3.4, 9), fail=False)
    scenarios = [tg.Scenario("fast"), tg.Scenario("slow", gain=0.5)]
    return tg.Design(Slider(), [tg.programmed("go", zigzag, goal, scenarios=scenarios)])


def test_goals_give_the_set_points_and_limits(key):
    assessment = tg.assess(overshooting(), {}, key, 2)
    fast, slow = assessment.summary().values()
    assert fast["tracking"]["x"] == pytest.approx(
        {"integrated_error": 4.5, "overshoot": 1, "worst_overshoot": 1}
        | {"overshoot_percent": 100 / 3, "settling_time": 6, "settled": 1}
    )
    assert fast["travel"] == {"action": 2}
    assert fast["violations"] == {"x": {"episodes": 2, "steps": 4, "readings": [3.5, 4]}}
    assert (slow["violations"]["x"]["episodes"], slow["tracking"]["x"]["settled"]) == (0, 0)
    lines = jaxrl.runs.plot_assessment(assessment, ["x"]).axes[0].lines
    drawn = {x.get_label(): x.get_ydata()[0] for x in lines if x.get_label()[0] != "_"}
    assert drawn == pytest.approx({"set-point": 3, "limit": 3.4})


@pytest.mark.slow
def test_children_transforms_and_the_design_itself_state_them_too(key):
    halved = tg.Teacher(tg.maximize("x", stop_value=0.6), transform=lambda s: {"x": s["x"] / 2})
    skills = [
        tg.programmed("out", tg.pid("x", 2.0), halved),
        tg.programmed("back", tg.pid("x", -1.0)),
        tg.selector("top", ["out", "back"], rule=lambda s: 1 * (s["step_count"] >= 4)),
    ]
    design = tg.Design(Slider(), skills, set_points={"gain": "x"}, limits={"x": (-1, 1.5)})
    assessment = tg.assess(design, {}, key, 1)
    trace, report = assessment.traces["usual"], assessment.summary()["usual"]
    np.testing.assert_array_equal(trace.set_points["out.x"][:, 0, 0], [2] * 4 + [NAN] * 8)
    np.testing.assert_array_equal(trace.set_points["x"][:, 0, 0], [NAN] * 4 + [-1] * 8)
    np.testing.assert_array_equal(trace.set_points["gain"][..., 0], trace.sensors["x"])
    assert report["violations"]["x"]["steps"] == (trace.sensors["x"] > 1.5).sum() > 0
    assert report["violations"]["out.x"]["steps"] == (trace.sensors["x"][:4] <= 1.2).sum()
    for wrong, cause in [({"y": (0, 1)}, "Unknown sensor"), ({"x": (1, 0)}, r"\(low, high\)")]:
        with pytest.raises(UsageError, match=cause):
            tg.Design(Slider(), skills, limits=wrong)


@pytest.mark.slow
def test_a_teams_members_state_them_too(key):
    avoiding = tg.avoid("listener", 3, band=(9, 10), tolerance=3.5, fail=False)
    team = tg.team("t", {"speaker": tg.maintain("speaker", 5), "listener": avoiding})
    design = tg.Design(Signals(), [team])
    report = tg.assess(design, design.untrained(), key, 2).summary()["usual"]
    assert report["tracking"]["speaker"]["integrated_error"] >= 6
    assert report["violations"]["listener"]["steps"] == 4


def output_of(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        main([str(word) for word in words])
    return capsys.readouterr().out.splitlines()


@pytest.mark.slow
def test_a_missed_limit_is_the_last_line_and_scenarios_are_named(tmp_path, capsys):
    missed = "x breaks its limit, reading 3.5 to 4, in 16 of 16 episodes of the scenario 'fast'"
    lines = output_of(capsys, "train", f"{__name__}:overshooting", "--out", tmp_path)
    assert lines[-1] == output_of(capsys, "assess", tmp_path)[-1] == f"Missed limit: {missed}."
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [x["met"] for x in summary["limits"]] == [False, True]
    assert (summary["eval_scenarios"], [*summary["scenarios"]]) == ([], ["fast", "slow"])
    assert "the env's own settings" in output_of(capsys, "compare", tmp_path, "random")[-1]


@pytest.mark.slow
@pytest.mark.parametrize("per", ["episode", "step"])
def test_a_lagrangian_limit_is_checked_in_runs_and_sweeps(per, tmp_path, capsys):
    words = "ppo", "mixer", "steps=2048", "limit=rms_c", f"limit.per={per}", "eval_episodes=4"
    lines = output_of(capsys, "train", *words, "limit.at_most=0.1", "--out", tmp_path / "a")
    assert lines[-1].startswith("Missed limit: rms_c averages")
    lines = output_of(capsys, "sweep", *words, "limit.at_most=0.1,99", "--out", tmp_path / "s")
    assert lines[-1].startswith("1 of 2 members miss a limit, such as member 0.")


@pytest.mark.slow
def test_tuned_gains_are_reported_in_their_own_units(tmp_path, capsys):
    words = "tests.envs.fmus:tuned_pid", "design.steps=2000", "learning_rate=0"
    lines = output_of(capsys, "train", *words, "--out", tmp_path)
    assert ["tuned.hold.ki", "0.03"] in [line.split() for line in lines]
    stage = json.loads((tmp_path / "hold" / "summary.json").read_text())
    assert stage["tuned"] == pytest.approx({"kp": 0.3, "ki": 0.03, "kd": 0.3})
    assert stage["eval_scenarios"] == ["leaky"]
