"""Trinity-RFT's numbers: jaxrl gives those that are right, and not those of its defects."""

import json

import numpy as np
import pytest

from tests.objectives import trinity
from tests.probes import quick_only

FAMILIES = [
    "advantages_group",
    "advantages_multistep",
    "advantages_token",
    "aggregation_entropy",
    "kl",
    "policy_losses",
    "supervised_losses",
]


def time_first(values):
    array = np.asarray(values)
    return (array.astype(np.float32) if array.dtype.kind == "f" else array).T


def disagreements(family, case, inputs, with_metrics):
    ours = trinity.compute(family, case["fn"], inputs, case["settings"])
    theirs = dict(case["outputs"])
    recorded_metrics = theirs.pop("metrics", {})
    if case["settings"].get("fallback_to_policy_gradient"):
        del recorded_metrics["ppo_kl"]  # always 0 there; jaxrl logs how far the policy has moved
    if with_metrics:
        ours, theirs = ours | ours.get("metrics", {}), theirs | recorded_metrics
    for name, recorded in theirs.items():
        pair = np.asarray(ours[name], float), time_first(recorded)
        if case.get("compare") == "sorted_within_group" and name == "advantages":
            pair = [x[:, np.lexsort((x[0], inputs["group"]))] for x in pair]
        assert pair[0].shape == pair[1].shape
        if not np.allclose(*pair, rtol=2e-5, atol=2e-6):
            yield name


@pytest.mark.reference
@pytest.mark.parametrize("family", quick_only(FAMILIES, "policy_losses", "kl"))
def test_recorded_cases(family, reference):
    recorded = json.loads((reference / "objectives" / f"{family}.json").read_text())
    wrong = {}
    for case in recorded["cases"]:
        inputs = {name: time_first(x) for name, x in recorded["inputs"][case["inputs"]].items()}
        should_match = case["status"] == "match"
        found = list(disagreements(family, case, inputs, should_match))
        if bool(found) == should_match:
            wrong[case["id"]] = found or "repeats the defect"
    assert recorded["cases"]
    assert wrong == {}
