"""What `jaxrl schedule` and `jaxrl tune` print."""

from pathlib import Path
from typing import Any

from jaxrl.cli.common import print_table, show_interval

_COLUMNS = {
    "avg_wait": "mean wait",
    "p99_wait": "99% wait",
    "max_wait": "worst wait",
    "makespan": "makespan",
    "utilisation": "utilisation",
}
_ONLY_IF_ANY = {
    "gpu_utilisation": "of GPUs",
    "fairness": "fairness",
    "unstarted": "never started",
    "overflows": "queue was full",
}
_MOST_GROUPS = 10


def print_schedule(result: dict[str, Any]) -> None:
    windows, policies = len(result["bsld_by_window"]), result["policies"]
    print(", ".join(_about(result, windows)))
    columns = {"avg_bsld": "bounded slowdown" if "protocol" in result else "slowdown"}
    if windows > 1:
        columns["bsld_interval"] = "95% interval"
    if windows > 1 and len(policies) > 1:
        columns["bsld_difference"] = f"minus {result['policy']}"
        columns["bsld_difference_interval"] = "95% interval"
    columns |= _COLUMNS
    columns |= {k: v for k, v in _ONLY_IF_ANY.items() if any(x.get(k) for x in policies.values())}
    rows = [
        *([("recorded", result["recorded"])] if "recorded" in result else []),
        *policies.items(),
    ]

    def cell(own: dict[str, Any], name: str) -> Any:
        if own.get(name) is None or (own is policies[result["policy"]] and "difference" in name):
            return ""
        if name.endswith("interval"):
            return show_interval(own[name])
        return round(own[name]) if own[name] >= 1000 and "bsld" not in name else own[name]

    cells = [[label, *(cell(own, name) for name in columns)] for label, own in rows]
    print_table(["policy", *columns.values()], cells)
    for group in ("partition", "user"):
        if len(result.get(f"by_{group}", ())) > 1:
            _print_groups(group, result[f"by_{group}"], rows, windows)


def _about(result: dict[str, Any], windows: int) -> list[str]:
    about = [f"{result['jobs'] / windows:,.0f} jobs"]
    if windows > 1:
        about[0] = f"{windows} {'windows' if 'starts' in result else 'job sets'} of {about[0]}"
    if result.get("load_percent", 100) != 100:
        about[0] += f" at {result['load_percent']}% of the log's load"
    about += [f"{result[x.lower()]:,} {x}" for x in ("nodes", "GPUs") if result.get(x.lower())]
    if "protocol" in result:
        about.append("{processors} processors, {protocol} protocol".format(**result))
        about.append(f"backfill {result['backfill']}")
    return [*about, f"times in {result['time_unit']}"]


def _print_groups(
    group: str, sizes: dict[str, Any], rows: list[tuple[str, Any]], windows: int
) -> None:
    def waits(name: str) -> list[Any]:
        found = [own[f"by_{group}"].get(name) for _, own in rows]
        return [round(x["avg_wait"]) if x else "" for x in found]

    most = f", for the {_MOST_GROUPS} of {len(sizes):,} with the most jobs"
    print(f"\nMean wait by {group}{most if len(sizes) > _MOST_GROUPS else ''}")
    cells = [[name, sizes[name]["jobs"], *waits(name)] for name in list(sizes)[:_MOST_GROUPS]]
    counted = "jobs" if windows == 1 else "jobs in all windows"
    print_table([group, counted, *(label for label, _ in rows)], cells)


def print_tuning(result: dict[str, Any], out: Path | None) -> None:
    tuning = result["tuning"]
    since = f", from {tuning['test_from']}" if tuning["test_from"] else ""
    scored = "those same jobs" if tuning["scored_on_training_jobs"] else f"the later ones{since}"
    print(f"Fitted to the first {tuning['training_jobs']:,} jobs, and scored on {scored}.")
    print_schedule(result)
    if tuning["lines"]:
        print(
            "\nFor slurm.conf, in place of the lines with the same keys:",
            *tuning["lines"],
            sep="\n",
        )
    else:
        print("\nThe job with the smallest log(estimate) + the weighted features goes first.")
        weights = dict(tuning["weights"])
        if deadline := weights.pop("deadline", None):
            print(f"Jobs that have waited {deadline:g} hours go first. The others go by:")
        print_table(["feature", "weight"], weights.items())
    if out is not None:
        file = out / ("priority.conf" if tuning["lines"] else "priority.json")
        print(f"\nTo replay with it, give `jaxrl schedule` --policy {file}")
