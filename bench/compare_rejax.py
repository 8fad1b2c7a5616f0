"""Speed beside Rejax: the same work, one side at a time, interleaved.

Rejax needs an older gymnax, so it is installed in a virtual environment of its own, with the same
JAX as this one.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import peers
import report
from cases import CASES, Case

HERE = Path(__file__).parent
_SUITES_SINCE_RELEASE = ("navix/",)


def measure(
    case: Case, pythons: dict[str, Path], repeats: int, seconds: float | None = None
) -> dict[str, dict[str, Any]]:
    """Each side's medians."""
    commands = {
        side: [x, HERE / "worker.py", side, json.dumps(case)] for side, x in pythons.items()
    }
    if case["env"].startswith(_SUITES_SINCE_RELEASE):
        commands.pop("release", None)
    if "release" in commands:
        commands["release"] = peers.importing(peers.release(), *commands["release"])
    results = peers.take_turns(commands, repeats, seconds)
    for result in results.values():
        runs = result["runs"]
        result |= {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        result["steps_per_second"] = case["steps"] * case.get("runs", 1) / result["seconds"]
    return results


def ceiling(seconds: float | None = None) -> dict[str, float]:
    """The device's operations per second on large matrix products, by their precision."""
    return peers.take_turns({"": [sys.executable, HERE / "ceiling.py"]}, 0, seconds)[""]["ceiling"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the cases' names")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    parser.add_argument("--record", action="store_true", help="put the table and chart in docs/")
    parser.add_argument("--release", action="store_true", help="measure release 0.1.0 too")
    args = parser.parse_args()
    chosen = {name: x for name, x in CASES.items() if any(part in name for part in args.only)}
    if not chosen:
        parser.error(f"No case has such a name. The cases are: {'; '.join(CASES)}")

    pythons, results = {"jaxrl": Path(sys.executable), "rejax": peers.rejax()}, {}
    pythons |= {"release": Path(sys.executable)} if args.release else {}
    most = ceiling()
    for name, case in chosen.items():
        results[name] = measure(case, pythons, args.repeats)
        print(report.row(name, results[name], most), flush=True)
        report.write(results, most, args.out, "rejax")  # so that a later failure loses nothing
    print(f"\n{report.table(results, most)}\n\nThe table, chart and runs are in {args.out}.")
    if args.record:
        report.record(results, most, HERE.parent / "docs")


if __name__ == "__main__":
    main()
