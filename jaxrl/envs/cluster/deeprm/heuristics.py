"""DeepRM's baselines, as agents. All but the random one read the compact observation."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Agent, Named, PyTree, Variables
from jaxrl.core.settings import Fraction
from jaxrl.envs.cluster.deeprm.env import DeepRM
from jaxrl.envs.cluster.deeprm.state import LONGEST_JOB
from jaxrl.envs.cluster.deeprm.views import JOB_COLUMNS, STATUS_ENTRIES
from jaxrl.errors import UsageError

_LONGEST_SHORT_JOB = 3


class Tetris(Agent):
    """Start the best-scoring job that can start now, the lowest slot on ties; else advance."""

    weight: Fraction
    capacity: int
    hold_long_jobs: bool = False

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        obs = inputs["obs"]
        if "jobs" not in obs:
            raise UsageError(
                "This heuristic reads the compact observation. Evaluate it on "
                'env.replace(observation="compact"), which has the same episodes.'
            )
        job = dict(zip(JOB_COLUMNS, obs["jobs"].T, strict=True))
        # Back to whole units, so that equal scores tie exactly.
        demand = jnp.round(jnp.stack([job["demand_0"], job["demand_1"]], 1) * self.capacity)
        packing = jnp.sum(demand * jnp.round(obs["free"][0] * self.capacity), axis=1)
        score = self.weight * packing + (1 - self.weight) * job["urgency"]
        ready = job["starts_now"] > 0
        if self.hold_long_jobs:
            is_short = jnp.round(job["length"] * LONGEST_JOB) <= _LONGEST_SHORT_JOB
            ready &= is_short | (obs["status"][STATUS_ENTRIES.index("arrivals_over")] > 0)
        best = jnp.argmax(jnp.where(ready, score, -jnp.inf))
        return carry, {"action": jnp.where(ready.any(), best, ready.size).astype(jnp.int32)}


class RandomSlot(Agent):
    """Uniform over all actions, legal or not, as in the paper."""

    num_actions: int

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        return carry, {"action": jax.random.randint(key, (), 0, self.num_actions, jnp.int32)}


def tetris(env: DeepRM, weight: Fraction = 1e-4) -> Agent:
    """The Tetris heuristic: maximise `weight × (free units · demand) + (1 - weight) / length`.

    Args:
        env: a DeepRM env.
        weight: packing's share of the score. The paper gives none; the default is the best for 50
            ticks at load 0.7.

    Returns:
        An agent that writes `action`.
    """
    return Tetris(weight, env.capacity)


def heuristics(env: DeepRM) -> dict[str, Agent]:
    """The five baselines, by name.

    `sjf` and `packer` are `tetris` at weights 0 and 1. `hold_long_jobs` is `sjf`, but starts no
    job longer than 3 ticks until the arrivals stop; that suits a short episode and no real cluster.
    """
    return {
        "sjf": tetris(env, 0.0),
        "packer": tetris(env, 1.0),
        "tetris": tetris(env),
        "hold_long_jobs": Tetris(0.0, env.capacity, hold_long_jobs=True),
        "random": RandomSlot(env.slots + 1),
    }
