"""Search for a priority's weights with evolution strategies."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.core import Agent, Named, Policy
from jaxrl.envs.cluster import Trace, TraceReplay
from jaxrl.learners import es

_MOST_COPIES, _MOST_COPIED_JOBS, _MOST_SECONDS = 32, 200_000, 60 * 365 * 86_400


def jittered(jobs: Trace, stop: int, seed: int) -> Trace:
    """Copies of the first jobs with noisy times, so that no coincidence in the log is learned."""
    copies = min(max(_MOST_COPIED_JOBS // stop, 1), _MOST_COPIES)
    rng, copied = np.random.default_rng(seed), jobs.taking(np.tile(np.arange(stop), copies))
    gaps = np.diff(copied.submit, prepend=copied.submit[0]).clip(0)
    submit = np.cumsum(gaps * rng.lognormal(-0.03, 0.25, gaps.size)).astype(np.int64)
    run = np.ceil(copied.run * rng.uniform(0.8, 1.2, gaps.size)).astype(np.int64)
    noisy = dataclasses.replace(copied, submit=submit, run=run)
    return noisy.taking(np.flatnonzero(submit < _MOST_SECONDS))


def search(
    env: TraceReplay, agent: Agent, iterations: int, num_envs: int = 128, learning_rate: float = 0.1
) -> Callable[[int], tuple[Policy, Named]]:
    """A function from a seed to the fitted policy and the metrics. It compiles once."""
    settings: Any = {"population": 16, "sigma": 0.3, "anneal_to": 0.1, "num_envs": num_envs}
    steps = iterations * num_envs * env.max_steps
    learner = es(env, agent=agent, steps=steps, learning_rate=learning_rate, **settings)
    train = jax.jit(learner.train)

    def fit(seed: int) -> tuple[Policy, Named]:
        state, metrics = jax.block_until_ready(train(jax.random.key(seed)))
        return learner.policy(state), metrics

    return fit
