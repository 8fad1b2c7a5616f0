"""A made-up trace, for trying things without a log at hand."""

import numpy as np

from jaxrl.core.settings import Count, Positive, Whole, checked
from jaxrl.envs.cluster.traces.trace import Trace

_LONGEST_RUN = 2 * 86_400


@checked()
def synthetic_trace(
    jobs: Count = 10_000, processors: Count = 128, load: Positive = 0.75, seed: Whole = 0
) -> Trace:
    """Poisson arrivals at a mean `load`, sizes that are powers of two, and log-normal run times.

    Half the jobs run under 10 minutes, and each asks for one to five times what it needs.
    """
    rng = np.random.default_rng(seed)
    powers = np.arange(processors.bit_length())
    size = 2 ** rng.choice(powers, jobs, p=0.75**powers / np.sum(0.75**powers))
    run = np.clip(rng.lognormal(np.log(600), 2, jobs), 1, _LONGEST_RUN)
    gaps = rng.exponential(np.mean(size * run) / (processors * float(load)), jobs)
    return Trace.of(gaps.cumsum(), run, size, run * rng.uniform(1, 5, jobs), processors=processors)
