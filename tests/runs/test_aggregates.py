"""The expected numbers are those of rliable 1.2.0, on the same scores."""

import numpy as np

from jaxrl.runs import aggregates
from tests.probes import close

RNG = np.random.RandomState(0)
A, B = RNG.normal(0.7, 0.4, (10, 5)).round(2), RNG.normal(0.5, 0.3, (10, 5)).round(2)
REPORT = aggregates.report({"a": A, "b": B})


def test_aggregates_and_their_intervals():
    iqm, median, mean, gap = estimates = REPORT["aggregates"]["a"].values()
    close([x["value"] for x in estimates], [0.76269231, 0.758, 0.7564, 0.3302])
    close([iqm["interval"], median["interval"]], [[0.628, 0.895], [0.613, 0.928]], 0.006)
    close([mean["interval"], gap["interval"]], [[0.636, 0.875], [0.244, 0.424]], 0.006)


def test_the_probability_of_improvement():
    close(REPORT["improvement"]["a"]["b"]["value"], 0.69)
    close(REPORT["improvement"]["b"]["a"]["value"], 0.31)
    close(REPORT["improvement"]["a"]["b"]["interval"], [0.579, 0.8], 0.008)
    close(aggregates.improvement(A, A), 0.5)


def test_the_performance_profile():
    found = aggregates.estimate(lambda x: aggregates.profile(x, np.array([0.25, 0.5, 1])), A)
    close(found["value"], [0.86, 0.74, 0.3])
    close(found["interval"], [[0.76, 0.62, 0.18], [0.94, 0.86, 0.42]], 0.021)


def test_seeds_are_drawn_within_each_env():
    same_for_each_seed = np.tile([0.0, 1, 5], (4, 1))
    close(aggregates.estimate(aggregates.AGGREGATES["mean"], same_for_each_seed)["interval"], 2)
    assert np.isnan(aggregates.estimate(aggregates.AGGREGATES["iqm"], A[:1])["interval"]).all()
