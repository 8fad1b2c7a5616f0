"""The commands that replay jobs under several schedulers, and that tune one."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl import runs
from jaxrl.cli import schedule_tables
from jaxrl.cli.common import Json, Overrides, Seed, option, parse, print_json, split, working
from jaxrl.errors import UsageError

# A replay is a long loop of tiny operations. This has a CPU run it as one kernel, not one by one.
_WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"

Backfill = Annotated[str | None, option("none, easy, conservative or greedy; by default easy.")]
Cluster = Annotated[Path | None, option("A slurm.conf, or a CSV file of nodes.")]
Processors = Annotated[int | None, option("The size of a pool, if not the trace's.")]
AddNodes = Annotated[list[str] | None, option("What if: more nodes like these, as in gpu:2.")]
Load = Annotated[float | None, option("What if: jobs arrive this many times as fast, as in 1.2.")]


def schedule(
    source: Annotated[str, typer.Argument(metavar="TRACE|ENV")],
    overrides: Overrides = None,
    policy: Annotated[
        list[str] | None,
        option(
            "A heuristic, a run, a tuned priority's file or my.module:priority; several with "
            "commas. Default: all the heuristics."
        ),
    ] = None,
    cluster: Cluster = None,
    backfill: Backfill = None,
    protocol: Annotated[str | None, option("standard, or RLScheduler's: committed.")] = None,
    processors: Processors = None,
    add_nodes: AddNodes = None,
    load: Load = None,
    since: Annotated[str | None, option("Only jobs submitted from this date.", "--from")] = None,
    until: Annotated[str | None, option("Only jobs submitted before this date.")] = None,
    start: Annotated[list[str] | None, option("Each window's first job, from 0.")] = None,
    count: Annotated[int | None, option("The jobs in a window; by default all.")] = None,
    stride: Annotated[int | None, option("Slide the window to the end in such steps.")] = None,
    episodes: Annotated[int | None, option("An env's job sets; by default 32.")] = None,
    seed: Seed = 1,
    best: Annotated[bool, typer.Option("--best", help="Use each run's best weights.")] = False,
    out: Annotated[Path | None, option("A folder for each job's times, and plots.")] = None,
    json: Json = False,
) -> None:
    """Replay a trace (sacct, SWF or CSV), or a cluster env's own jobs, under several schedulers.

    \b
    jaxrl schedule jobs.txt --cluster slurm.conf --add-nodes gpu:2 --from 2024-03-01
    jaxrl schedule log.swf.gz --policy sjf,runs/a --count 1024 --stride 512 --out replay
    jaxrl schedule cluster/deeprm env.load=1.1
    """
    if bare := [word for word in overrides or [] if "=" not in word]:
        raise UsageError(f"{bare[0]!r} is no name=value. Did you mean --policy {bare[0]}?")
    os.environ.setdefault("XLA_FLAGS", _WHOLE_LOOPS)
    with working():
        from jaxrl.runs.config.syntax import parse_value

        if is_trace := _is_trace(source):
            _leave_accelerators_alone()
        own: dict[str, Any] = {"stride": stride, "episodes": episodes, "seed": seed, "best": best}
        own |= {"since": since, "until": until, "out": out}
        own["start"] = start and [parse_value("--start", word) for word in split(start)]
        flags: dict[str, Any] = {"backfill": backfill, "protocol": protocol, "count": count}
        flags |= {"processors": processors} | (_load_percent(load) if is_trace else {"load": load})
        settings = _settings("schedule", overrides, flags, cluster, add_nodes, [*own, "policies"])
        result = runs.schedule(source, split(policy), **own, **settings)
    if json:
        print_json(result)
    else:
        schedule_tables.print_schedule(result)


def tune(
    source: Annotated[str, typer.Argument(metavar="TRACE")],
    overrides: Overrides = None,
    priority: Annotated[
        str | None, option("multifactor, the default with a slurm.conf, or features.")
    ] = None,
    cluster: Cluster = None,
    backfill: Backfill = None,
    processors: Processors = None,
    add_nodes: AddNodes = None,
    load: Load = None,
    train_percent: Annotated[int, typer.Option(help="The part of the jobs to fit.")] = 60,
    test_from: Annotated[str | None, option("Or the date at which the test jobs begin.")] = None,
    count: Annotated[
        int | None,
        option("The jobs in a test window; 1,024, or a third of the later jobs if that is fewer."),
    ] = None,
    worst_wait: Annotated[
        float | None, option("The hours that a job may wait, or inf. Default: as now or under SJF.")
    ] = None,
    iterations: Annotated[int, typer.Option(help="Of the search.")] = 100,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Of the search.")] = 0,
    out: Annotated[Path | None, option("A folder for the priority's file, and plots.")] = None,
    json: Json = False,
) -> None:
    """Fit a priority to a trace's earlier jobs, and compare it with the current one on the rest.

    \b
    jaxrl tune jobs.txt --cluster slurm.conf --out tuned
    jaxrl tune log.swf.gz --worst-wait 72
    """
    with working():
        own: dict[str, Any] = {"priority": priority and priority.lower(), "count": count}
        own |= {"train_percent": train_percent, "test_from": test_from, "worst_wait": worst_wait}
        own |= {"iterations": iterations, "seed": seed, "out": out}
        flags = {"backfill": backfill, "processors": processors} | _load_percent(load)
        settings = _settings("tune", overrides, flags, cluster, add_nodes, list(own))
        result = runs.tune(source, **own, **settings)
    if json:
        print_json(result)
    else:
        schedule_tables.print_tuning(result, out)


def _settings(
    command: str,
    overrides: list[str] | None,
    flags: dict[str, Any],
    cluster: Path | None,
    add_nodes: list[str] | None,
    taken: list[str],
) -> dict[str, Any]:
    """The env's, from flags and `name=value` words."""
    from jaxrl.runs.config.settings import section

    words = [f"env.{word.removeprefix('env.')}" for word in overrides or []]
    words += [f"env.{name}={str(x).lower()}" for name, x in flags.items() if x is not None]
    settings = section(parse(words), "env")
    if flagged := [name for name in settings if name in (*taken, "policy", "source")]:
        raise UsageError(f"{flagged[0]} is no setting of the env. See `jaxrl {command} --help`.")
    texts = {"cluster": cluster and str(cluster), "add_nodes": ",".join(add_nodes or [])}
    return settings | {name: text for name, text in texts.items() if text}


def _load_percent(load: float | None) -> dict[str, Any]:
    if load is not None and not 0.01 <= load <= 20:
        raise UsageError("--load is a factor from 0.01 to 20. For a fifth more jobs, give 1.2.")
    return {"load_percent": load and round(100 * load)}


def _is_trace(source: str) -> bool:
    from jaxrl.envs.registry import CLUSTERS

    return source == "cluster/trace" or source not in CLUSTERS


def _leave_accelerators_alone() -> None:
    """A trace is replayed on the CPU, and JAX would reserve most of a GPU's memory all the same."""
    import jax

    jax.config.update("jax_platforms", "cpu")
