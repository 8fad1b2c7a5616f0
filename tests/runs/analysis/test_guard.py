import json

import jax
import numpy as np
import onnxruntime
import pytest

import jaxrl
from jaxrl import UsageError, agents, envs, spaces, teaching as tg
from jaxrl.runs import Guard
from tests.envs.fmus import Tanks
from tests.envs.simulators import Counter

PID = tg.pid("lower", 1.0, kp=1.5, ki=0.15, kd=2.0, dt=0.5, limits=(0, 1))
NAN, INF = np.nan, np.inf


class Shipped:
    """An export, run as a plant's computer would."""

    def __init__(self, folder, env, policy, guard=True, format="stablehlo"):
        (program, notes) = jaxrl.runs.export(env, policy, folder, [format], guard=guard)
        self.notes = json.loads(notes.read_text())
        self.dtypes = {x["name"]: x["dtype"] for x in self.notes["inputs"]}
        self.carry = dict(self.notes["initial_carry"])
        if format == "onnx":
            session = onnxruntime.InferenceSession(program)
            self.run = lambda inputs: session.run(None, inputs)
        else:
            call = jax.jit(jax.export.deserialize(bytearray(program.read_bytes())).call)
            self.run = lambda inputs: call(*inputs.values())

    def __call__(self, obs=None, **readings):
        given = self.carry | readings | {"obs": obs}
        results = self.run({name: np.array(given[name], x) for name, x in self.dtypes.items()})
        outputs = {
            x["name"]: np.array(y) for x, y in zip(self.notes["outputs"], results, strict=True)
        }
        self.carry = {name: outputs[f"next_{name}"] for name in self.carry}
        return outputs


def pid_policy():
    return tg.Design(Tanks(), [tg.programmed("hold", PID)]).policy()


def reading(index):
    return jaxrl.Policy(agents.stateless(lambda x: {"action": x["obs"][index][None]}))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    hold, leaks = tg.maintain("lower", 1.0), tg.Scenario("a", lower_start=tg.uniform(0, 2))
    settings = {"steps": 150_000, "gamma": 0.95, "normalize_obs": True, "learning_rate": 2e-3}
    skills = [
        tg.learned("fill", hold, scenarios=leaks, **settings),
        tg.programmed("hold", PID.replace(bias=0.3)),
        tg.selector("pump", ["fill", "hold"], rule=lambda s: 1 * (abs(s["lower"] - 1) < 0.3)),
    ]
    tree, out = tg.Design(Tanks(), skills), tmp_path_factory.mktemp("tree")
    whole = jaxrl.run(tree, out=out, progress=False).policy
    fill = jaxrl.runs.load(out / "fill", env=tree.env_for("fill"))
    return {"tree": whole, "skill": tg.Design(Tanks(), skills[:1]).policy({"fill": fill})}


@pytest.mark.parametrize(
    "kind", ["pid", *(pytest.param(x, marks=pytest.mark.slow) for x in ("skill", "tree"))]
)
def test_control_survives_broken_readings_in_onnx_runtime(kind, tmp_path, request, key):
    policy = pid_policy() if kind == "pid" else request.getfixturevalue("trained")[kind]
    shipped, rng = Shipped(tmp_path, Tanks(), policy, format="onnx"), np.random.default_rng(0)
    step, (state, obs), errors, faults = jax.jit(Tanks().step), Tanks().reset(key), [], 0
    for time in range(2100):
        broken = rng.random(2) < 0.05 * (time < 2000)
        before = shipped.carry
        outputs = shipped(np.where(broken, rng.choice([NAN, INF, -INF], 2), obs))
        assert 0 <= outputs["action"][0] <= 1
        assert outputs["fault"] == (broken[1] if kind == "pid" else broken.any())
        if outputs["fault"]:
            faults += 1
            assert outputs["action"] == 0
            jax.tree.map(np.testing.assert_array_equal, before, shipped.carry)
        state, (obs, *_) = step(key, state, outputs["action"])
        errors.append(abs(float(obs[1]) - 1))
    print(f"{kind}: {faults} faults, error {np.mean(errors[100:2000]):.4f}, then {errors[-1]:.4f}")
    assert faults > 70
    assert np.mean(errors[100:2000]) < 0.15
    assert errors[-1] < 0.06


def test_without_faults_a_guard_changes_no_action_and_drops_unread_inputs(tmp_path):
    plain, guarded = (Shipped(tmp_path / str(x), Tanks(), pid_policy(), x) for x in (False, True))
    assert [*plain.dtypes] == ["obs", *(f"carry_{n}" for n in range(6))]
    assert [*plain([0, 0])] == ["action", *(f"next_carry_{n}" for n in range(6))]
    assert [*guarded([0, 0])] == ["action", *(f"next_carry_{n}" for n in range(1, 6)), "fault"]
    for level in np.linspace(0.8, 1.1, 8):
        assert guarded([NAN, level])["action"] == plain([0, level])["action"]
    described = guarded.notes["descriptions"]
    assert guarded.dtypes.keys() <= described.keys()
    assert described["obs"]["entries"] == [
        {"name": "upper", "unit": "m", "read": False},
        {"name": "lower", "unit": "m", "read": True},
    ]
    assert "integral" in described["carry_2"]["meaning"]


@pytest.mark.parametrize("format", ["stablehlo", pytest.param("onnx", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("guard", "readings", "actions"),
    [
        (Guard(fallback=0.4), [0.1, NAN, 7, -INF], [0.1, 0.4, 1, 0.4]),
        (Guard(fallback="hold", low=0.2), [NAN, 0.5, INF, 0.1], [0.2, 0.5, 0.5, 0.2]),
        (Guard(rate={"pump": 0.3}, high=[0.8]), [1, 1, 1, NAN, 1], [0.3, 0.6, 0.8, 0, 0.3]),
        (Guard(envelope={"upper": (None, 0.6)}, fallback=0.1), [0.6, 0.7, -5], [0.6, 0.1, 0]),
        (
            Guard(envelope={"obs[0]": (0, 0.5)}, backup=tg.pid("upper", 0.0, kp=0, ki=-0.2)),
            [1, 1, NAN, 1, 0.3, 1],
            [0.2, 0.4, 0, 0.6, 0.3, 0.2],
        ),
        (
            Guard(envelope={"upper": (0, 0.5)}, backup=lambda s: s["upper"] / 4),
            [0.4, 2],
            [0.4, 0.5],
        ),
        (Guard(envelope={"upper": (0, 0.5)}, fallback="hold"), [0.4, NAN, 2], [0.4, 0.4, 0]),
        (Guard(envelope={"upper": (0, 0.5)}, backup=reading(1)), [0.4, 2], [0.4, 0.9]),
    ],
)
def test_limits_and_fallbacks(guard, readings, actions, format, tmp_path):
    shipped = Shipped(tmp_path, Tanks(), reading(0), guard, format)
    outputs = [shipped([x, 0.9]) for x in readings]
    np.testing.assert_allclose([x["action"][0] for x in outputs], actions, 1e-6)
    assert [x["fault"] for x in outputs] == [not np.isfinite(x) for x in readings]
    if guard.envelope:
        limit = next(iter(guard.envelope.values()))[1]
        assert [x["outside_envelope"] for x in outputs] == [x > limit for x in readings]


def test_a_broken_reading_does_not_stop_the_backup_that_ignores_it(tmp_path):
    guard = Guard(fallback="hold", envelope={"upper": (0, 2)}, backup=lambda s: 0.1)
    shipped = Shipped(tmp_path, Tanks(), reading(1), guard)
    outputs = [shipped(x) for x in ([1, 0.8], [1, NAN], [3, NAN], [3e38, 0.5])]
    found = [(x["action"][0], x["fault"], x["outside_envelope"]) for x in outputs]
    np.testing.assert_allclose(found, [(0.8, 0, 0), (0.8, 1, 0), (0.1, 1, 1), (0.1, 1, 1)])


@pytest.mark.parametrize("format", ["stablehlo", pytest.param("onnx", marks=pytest.mark.slow)])
def test_a_sensor_that_dies_during_a_shutdown_does_not_cancel_it(format, tmp_path):
    guard = Guard(fallback="hold", rate=0.4, envelope={"upper": (0, 2)}, backup=lambda s: 0.0)
    shipped = Shipped(tmp_path, Tanks(), reading(1), guard, format)
    outputs = [shipped([x, 1]) for x in (1, 1, 1, 3, NAN, NAN, 1, NAN)]
    actions = [x["action"][0] for x in outputs]
    np.testing.assert_allclose(actions, [0.4, 0.8, 1, 0.6, 0.2, 0, 0.4, 0.4], atol=1e-6)
    assert [x["outside_envelope"] for x in outputs] == [0, 0, 0, 1, 1, 1, 0, 0]


def test_names_and_the_sample_time_follow_wrappers_and_a_designs_sensors(tmp_path):
    env = envs.action_repeat(envs.frame_stack(envs.select_observations(Tanks(), (1, 0)), 2), 4)
    design = tg.Design(env, [tg.programmed("a", tg.pid("top"))], [tg.Sensor("top", -1)])
    notes = Shipped(tmp_path, env, design.policy()).notes
    names = [x["name"] for x in notes["descriptions"]["obs"]["entries"]]
    assert (names, notes["sample_time"]) == (["lower-1", "upper-1", "lower", "top"], 2)


def test_a_result_that_overflows_is_a_fault_too(tmp_path):
    unlimited = tg.Design(
        Tanks(), [tg.programmed("a", tg.pid("lower", kp=0, ki=1.0, dt=0.6))]
    ).policy()
    shipped = Shipped(tmp_path, Tanks(), unlimited)
    assert [bool(shipped([0, x])["fault"]) for x in (1, 9e29, 9e29, 1)][2:] == [True, False]


def test_a_simulators_own_choices_and_dict_readings_are_guarded(tmp_path):
    policy = jaxrl.Policy(agents.stateless(lambda x: {"action": (x["obs"][0] > 0).astype("int32")}))
    shipped = Shipped(tmp_path, jaxrl.from_gymnasium(Counter), policy, format="onnx")
    assert [shipped([x, 0])["action"] for x in (1, NAN, -1)] == [6, 5, 5]
    with pytest.raises(UsageError, match="whole number"):
        Shipped(tmp_path, jaxrl.from_gymnasium(Counter), policy, Guard(fallback=5.5))

    class Panel(Tanks):
        observation_space = spaces.Dict(a=spaces.Box(0, 1, ()), b=spaces.Box(0, 1, ()))

    shipped = Shipped(tmp_path, Panel(), reading("b"), Guard(envelope={"b": (0, 1)}))
    assert [*shipped.dtypes] == ["obs_b"]
    assert shipped(obs_b=2)["outside_envelope"]


@pytest.mark.parametrize(
    ("guard", "cause"),
    [
        (Guard(fallback=2), "within 0.0 to 1.0"),
        (Guard(fallback=NAN), "not a number"),
        (Guard(fallback="last"), "needs a number"),
        (Guard(low=0.8, high=0.2), "no value"),
        (Guard(rate=0), "positive"),
        (Guard(high=[1, 1]), r"shape \[1\]"),
        (Guard(envelope={"lowr": (0, 1)}), "Did you mean 'lower'"),
        (Guard(envelope={"lower": 1}), "a pair"),
        (Guard(envelope={"lower": (1, 0)}), "above"),
        (Guard(backup=PID), "state one"),
        (Guard(envelope={"lower": (0, 1)}, backup=lambda s: s["level"]), "no reading 'level'"),
        (Guard(envelope={"lower": (0, 1)}, backup=lambda s: s["obs"]), "must give action"),
    ],
)
def test_a_bad_guard_is_named_and_nothing_is_written(guard, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        jaxrl.runs.export(Tanks(), reading(0), tmp_path / "out", ["stablehlo"], guard=guard)
    assert not (tmp_path / "out").exists()
