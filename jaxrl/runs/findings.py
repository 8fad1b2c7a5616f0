"""What a summary says besides returns: the scenarios, the tuned settings, and the limits."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.agents.tunable import Tunable
from jaxrl.core import Env, Policy
from jaxrl.core.labels import labels_of
from jaxrl.objectives import Objective
from jaxrl.objectives.transforms.limits import Limit
from jaxrl.runs.storage.metrics_file import read_metrics

Summary = dict[str, Any]


def scenarios(env: Env) -> Summary:
    """None are listed if the episodes have the env's own settings."""
    return {"eval_scenarios": list(labels_of(env).scenario_names)}


def tuned(policy: Policy) -> Summary:
    if not isinstance(policy.agent, Tunable):
        return {}
    values = policy.agent.settings(policy.variables)
    return {"tuned": {name: np.asarray(x).tolist() for name, x in values.items()}}


def limits(objective: Objective, result: Summary, path: Path, member: int = 0) -> Summary:
    """Whether the final policy keeps to each `limit`.

    An evaluation reads figures at an episode's end, so a limit per step goes by the last log row.
    """

    def check(limit: Limit) -> Summary:
        value, at_most = result["eval_figures"].get(limit.figure, math.nan), float(limit.at_most)
        if limit.per == "step":
            rows = [x for x in read_metrics(path / "metrics.csv") if x["member"] == str(member)]
            costs = [x[f"cost/{limit.figure}"] for x in rows if x.get(f"cost/{limit.figure}")]
            value = float(costs[-1]) if costs else math.nan
        text = f"{limit.figure} averages {value:.4g} per {limit.per}, against at most {at_most:g}"
        is_met = bool(np.float32(value) <= np.float32(at_most))
        return {
            "figure": limit.figure,
            "at_most": at_most,
            "value": value,
            "met": is_met,
            "text": text,
        }

    found = [check(part) for part in objective.transforms if isinstance(part, Limit)]
    return {"limits": found} if found else {}


def missed_limits(summary: Summary) -> str | None:
    """One line on all that a run, or any member of a sweep, has missed."""
    if missing := [x for x in summary.get("members", ()) if missed_limits(x)]:
        share = f"{len(missing)} of {len(summary['members'])} members miss a limit"
        return f"{share}, such as member {missing[0]['member']}. {missed_limits(missing[0])}"
    missed = [x["text"] for x in summary.get("limits", ()) if not x["met"]]
    return f"Missed limit{'s' * (len(missed) > 1)}: {'; '.join(missed)}." if missed else None


def assessed_limits(by_scenario: dict[str, Summary]) -> list[Summary]:
    """Whether a design kept to each limit in each scenario. A failure counts as missing one."""
    found = []
    for scenario, own in by_scenario.items():
        where = f"of {own['episodes']} episodes of the scenario {scenario!r}"
        for sensor, x in own["violations"].items():
            seen = ", reading {:.4g} to {:.4g},".format(*x["readings"]) if x["readings"] else ""
            text = f"{sensor} breaks its limit{seen} in {x['episodes']} {where}"
            found.append(
                {"scenario": scenario, "sensor": sensor, "met": not x["episodes"], "text": text}
            )
        failures = round(own["figures"].get("failure", 0) * own["episodes"])
        if failures > sum(x["episodes"] for x in own["violations"].values()):
            text = f"the teacher sees a failure in {failures} {where}"
            found.append({"scenario": scenario, "met": False, "text": text})
    return found
