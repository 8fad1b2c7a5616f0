"""A made-up trace, for trying things without a log at hand."""

import numpy as np

from jaxrl.core.settings import Count, Positive, Whole, checked
from jaxrl.envs.cluster.traces.trace import Trace

_LONGEST_RUN = 2 * 86_400
_ROUND_TIMES = np.array([600, 1800, 3600, 4 * 3600, 12 * 3600, 86_400, _LONGEST_RUN])
_JOBS_PER_CAMPAIGN = 10


@checked()
def synthetic_trace(
    jobs: Count = 10_000,
    processors: Count = 128,
    load: Positive = 0.75,
    seed: Whole = 0,
    users: Count | None = None,
) -> Trace:
    """Generate Poisson arrivals, with sizes that are powers of two and log-normal run times.

    Half the jobs run under 10 minutes, and each asks for one to five times what it needs.

    Args:
        jobs: the number of jobs.
        processors: the cluster's size.
        load: the mean share of the processors that the jobs ask for.
        seed: the random seed.
        users: give the jobs to so many users, who behave as real ones do (Tsafrir et al. 2007).
            Each runs similar jobs for a while. A third always ask for the limit of two days, and
            the others for a round time with a margin of their own, from 1.5 to 50 times.

    Returns:
        The trace.
    """
    rng = np.random.default_rng(seed)
    powers = np.arange(processors.bit_length())
    size = 2 ** rng.choice(powers, jobs, p=0.75**powers / np.sum(0.75**powers))
    run = np.clip(rng.lognormal(np.log(600), 2, jobs), 1, _LONGEST_RUN)
    gaps = rng.exponential(np.mean(size * run) / (processors * float(load)), jobs)
    estimate = run * rng.uniform(1, 5, jobs)
    if users is None:
        return Trace.of(gaps.cumsum(), run, size, estimate, processors=processors)

    user = rng.integers(users, size=jobs)
    order = np.argsort(user, kind="stable")
    campaign = np.empty(jobs, int)  # a user's consecutive jobs of one kind
    campaign[order] = np.cumsum(rng.random(jobs) < 1 / _JOBS_PER_CAMPAIGN) % jobs
    usual = rng.lognormal(np.log(600), 1, jobs)[campaign]  # less spread, since it repeats
    run = np.clip(usual * rng.lognormal(0, 0.25, jobs), 1, _LONGEST_RUN)
    margin = np.exp(rng.uniform(np.log(1.5), np.log(50), users))[user]
    asked = np.where(user % 3 == 2, np.inf, np.maximum(usual * margin, run)).clip(0, _LONGEST_RUN)
    estimate = _ROUND_TIMES[np.searchsorted(_ROUND_TIMES, asked)]
    submit = gaps.cumsum() * np.sum(size * run) / (gaps.sum() * processors * float(load))
    return Trace.of(submit, run, size, estimate, processors=processors, user=user)
