import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import agents
from tests.probes import always

MIXER = jaxrl.make("mixer")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((8.5698, 311.2639, 292), (8.5852, 310.4287)),
        ((5, 345, 300), (4.7395, 347.6683)),
        ((7, 350, 340), (0.9770, 410.8595)),
    ],
)
def test_a_step_matches_an_adaptive_solver(before, after):
    np.testing.assert_allclose(MIXER.react(*before), after, atol=1e-4, rtol=2e-5)


def test_full_heating_runs_away_on_the_ninth_step_and_stays_finite(key):
    rows = jaxrl.record(MIXER, always([10.0]), key, 1)
    assert np.argmax(rows.next_obs[:, 0, 0] >= 400) == np.argmax(rows.info["runaway"]) == 8
    assert rows.reward[8] == -10
    assert np.isfinite(rows.next_obs).all()
    assert rows.truncated[-1]
    assert not rows.terminated.any()


def simple(inputs):
    t, coolant, c, target, _ = inputs["obs"]
    t_rest, coolant_rest = MIXER.equilibrium(target)
    c, t = MIXER.react(c, t, coolant)
    return {"action": (coolant_rest - 2 * (t - t_rest) - 3 * (c - target) - coolant)[None]}


def test_the_baselines_have_their_known_errors(key):
    def rms(policy, noise):
        figures = jaxrl.evaluate(MIXER.replace(noise=noise), policy, key, 1000).figures
        return float(jnp.sqrt(jnp.square(figures["rms_c"]).mean()))

    controller = agents.stateless(simple)
    found = rms(always([0.0]), 0), rms(controller, 0), rms(controller, 0.05)
    assert found == pytest.approx((4.18, 0.41, 0.755), abs=0.011)


@pytest.mark.parametrize(
    ("scenario", "steps", "references"),
    [
        ("complete", 90, [8.57, 8.57, 2]),
        ("transition", 68, [8.57, 8.57 - 6.57 * 13 / 52, 2]),
        ("ss1", 90, [2, 2, 2]),
        ("ss2", 90, [8.5698] * 3),
    ],
)
def test_scenarios_set_the_references(scenario, steps, references):
    env = MIXER.replace(scenario=scenario)
    assert env.max_steps == steps
    assert [env.references(k)[0] for k in (0, 13, steps - 1)] == pytest.approx(references, abs=1e-3)
