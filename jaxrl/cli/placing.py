"""The command that places pods on nodes under several policies."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl import runs
from jaxrl.cli.common import (
    Json,
    Seed,
    option,
    print_json,
    print_table,
    show_interval,
    split,
    working,
)
from jaxrl.errors import UsageError


def place(
    nodes: Annotated[Path | None, typer.Argument(show_default=False)] = None,
    pods: Annotated[Path | None, typer.Argument(show_default=False)] = None,
    policy: Annotated[
        list[str] | None, option("A heuristic or a run; several with commas. Default: all six.")
    ] = None,
    episodes: Annotated[int | None, option("Orders of arrival; by default 10.")] = None,
    load_percent: Annotated[int, typer.Option(help="Of the GPUs, which the pods ask for.")] = 130,
    in_order: Annotated[
        bool, typer.Option("--in-order", help="Offer the file's pods once, in its order.")
    ] = False,
    seed: Seed = 1,
    best: Annotated[bool, typer.Option("--best", help="Use each run's best weights.")] = False,
    out: Annotated[Path | None, option("A folder for the results and the curves' plot.")] = None,
    json: Json = False,
) -> None:
    """Place pods that share GPUs on nodes, under several policies. Without files, generated ones.

    \b
    jaxrl place nodes.csv pods.csv --policy fgd,best_fit,runs/a --out placed
    """
    if nodes and not pods:
        raise UsageError("Give both files, as in `jaxrl place nodes.csv pods.csv`.")
    with working():
        own: dict[str, Any] = {"episodes": episodes, "load_percent": load_percent, "seed": seed}
        result = runs.place(
            nodes, pods, split(policy), in_order=in_order, best=best, out=out, **own
        )
    if json:
        print_json(result)
    else:
        _print(result)


def _print(result: dict[str, Any]) -> None:
    policies, first = result["policies"], next(iter(result["policies"]))
    load = f"{result['episodes']} episodes in which pods ask for {result['load_percent']}%"
    about = "pods in the order of the file" if result["in_order"] else load
    print(f"{result['gpus']:,} GPUs, {about}")
    columns = {"allocation": "GPUs allocated, %"}
    if result["episodes"] > 1:
        columns["allocation_interval"] = "95% interval"
    if result["episodes"] > 1 and len(policies) > 1:
        columns["allocation_difference"] = f"minus {first}"
        columns["allocation_difference_interval"] = "95% interval"
    if policies[first]["allocation_at_100"] is not None:
        columns["allocation_at_100"] = "at a load of 100%"
    columns["placed"] = "pods placed"

    def cell(label: str, name: str) -> Any:
        if label == first and "difference" in name:
            return ""
        value = policies[label][name]
        return show_interval(value) if name.endswith("interval") else value

    rows = [[label, *(cell(label, name) for name in columns)] for label in policies]
    print_table(["policy", *columns.values()], rows)
    print("\nPods dropped, % of those that ask for")
    drops = {label: own["dropped_percent"] for label, own in policies.items()}
    rows = [[label, *(round(x, 1) for x in own.values())] for label, own in drops.items()]
    print_table(["policy", *drops[first]], rows)
