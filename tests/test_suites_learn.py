"""The presets of the suites that are extras: medians of three seeds. Tuning used seeds from 100."""

import itertools
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp

import jaxrl
from jaxrl import agents

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning"),
]
UNSEEN = 2027  # the seed of the episodes that are scored


def median_score(learner, name, folder, score):
    scores = []
    for seed in range(3):
        run = jaxrl.run(learner, name, seed=seed, out=folder / str(seed), progress=False)
        scores.append(float(score(run.policy)))
        print(f"{learner} {name}, {run.summary['steps']:,} steps: {scores[-1]:.4f}", flush=True)
    return statistics.median(scores)


def played(name, policy, episodes=1024):
    return jaxrl.evaluate(jaxrl.make(name), policy, jax.random.key(UNSEEN), episodes)


def test_knapsacks_are_packed_within_3_percent_of_their_optimum(tmp_path):
    env = jaxrl.make("jumanji/Knapsack-v1")

    def optimum(weights, values):
        budget = LinearConstraint(weights, ub=env.source.env.total_budget)
        exactly = {"integrality": 1, "bounds": (0, 1), "options": {"mip_rel_gap": 0}}
        return -milp(-values, constraints=budget, **exactly).fun

    def share_of_optimum(policy):
        steps = jax.device_get(jaxrl.record(env, policy, jax.random.key(UNSEEN), 128))
        best = map(optimum, steps.obs["weights"][0], steps.obs["values"][0])
        return np.sum(steps.reward * steps.live) / sum(best)

    assert 0.97 <= median_score("ppo", "jumanji/Knapsack-v1", tmp_path, share_of_optimum) <= 1


def assigning_landmarks(inputs):
    """Each particle steers to its landmark in the assignment with the least total distance."""
    seen = inputs["obs"]["agent"]
    velocity, offsets = seen[:, :2], seen[:, 4:10].reshape(3, 3, 2)
    assignments = offsets[np.arange(3), np.array(list(itertools.permutations(range(3))))]
    targets = assignments[jnp.linalg.norm(assignments, axis=-1).sum(1).argmin()]
    x, y = (targets - 0.4 * velocity).T  # a particle coasts for about that many seconds
    return {"action": {"agent": jnp.stack([0 * x + 0.1, -x, x, -y, y], 1).argmax(1)}}


@pytest.mark.parametrize("learner", ["ippo", "mappo"])
def test_particles_close_most_of_the_gap_to_a_scripted_team(learner, tmp_path):
    name = "jaxmarl/MPE_simple_spread_v3"
    chance = agents.random_agent(jaxrl.make(name).action_space)
    low, high = (
        played(name, x).returns.mean() for x in (chance, agents.stateless(assigning_landmarks))
    )
    learned = median_score(learner, name, tmp_path, lambda x: played(name, x).returns.mean())
    print(f"random {low:.2f}, scripted {high:.2f}")
    assert (learned - low) / (high - low) >= 0.7


@pytest.mark.parametrize(
    ("learner", "name", "episodes", "figure", "low", "high"),
    [
        ("ppo", "pgx/tic_tac_toe", 4096, "lost", 0, 0.02),
        ("ppo", "navix/Navix-DoorKey-5x5-v0", 1024, "success", 0.99, 1),
        ("sac", "playground/CartpoleSwingup", 16, None, 750, 1000),
        ("ppo", "craftax/Craftax-Classic-Symbolic-v1", 128, None, 3, 22),
    ],
)
def test_a_preset_learns(learner, name, episodes, figure, low, high, tmp_path):
    def score(policy):
        result = played(name, policy, episodes)
        return result.figures.get(figure, result.returns).mean()

    assert low <= median_score(learner, name, tmp_path, score) <= high
