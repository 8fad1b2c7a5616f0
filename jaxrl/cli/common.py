"""What the commands share: arguments, setting JAX up, and printing."""

import contextlib
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import platformdirs
import typer
from rich.console import Console
from rich.table import Table

_MOST_CACHE_BYTES = 2**31

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", show_default=False)
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Chooses the episodes.")]
Host = Annotated[str, typer.Option(help="Any other than loopback needs an API key.")]
Port = Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any that is free.")]
ApiKey = Annotated[str | None, typer.Option(envvar="JAXRL_API_KEY", help="For clients to send.")]


@contextlib.contextmanager
def working() -> Iterator[None]:
    """Set JAX up, and keep standard output for the result alone."""
    import jax

    # As with `python -m`, my.module:factory is looked for in the current folder too.
    sys.path.append(os.getcwd())
    settings = jax.config.values
    chosen = settings["jax_num_cpu_devices"] > 0 or "device_count" in os.getenv("XLA_FLAGS", "")
    if not chosen:
        with contextlib.suppress(RuntimeError):  # called from a program that has started JAX
            jax.config.update("jax_num_cpu_devices", _cores())
    if settings["jax_compilation_cache_dir"] is None:
        cache = platformdirs.user_cache_path("jaxrl") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_compilation_cache_max_size", _MOST_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with _output_to_standard_error():
        yield


@contextlib.contextmanager
def _output_to_standard_error() -> Iterator[None]:
    """For what Python prints, and for what compiled libraries such as Gloo do."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def parse(overrides: Iterable[str] | None) -> dict[str, Any]:
    """The settings that `name=value` words give."""
    from jaxrl.runs.config.syntax import parse_overrides

    return parse_overrides(overrides or [])


def option(description: str, *names: str) -> Any:
    """One whose description says what its default is."""
    return typer.Option(*names, help=description, show_default=False)


def split(words: Iterable[str] | None) -> list[str]:
    """At commas, other than those in a path."""
    parts = [part for x in words or [] for part in ([x] if os.path.exists(x) else x.split(","))]
    return [part.strip() for part in parts if part.strip()]


def print_json(result: Any) -> None:
    from jaxrl.runs.storage.folder import to_json

    print(to_json(result))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(*columns, box=None, pad_edge=False, show_header=any(columns))
    rows = list(rows)
    for column, values in zip(table.columns, zip(*rows, strict=True), strict=False):
        if any(columns) and all(isinstance(value, int | float) or value == "" for value in values):
            column.justify = "right"
    for row in rows:
        table.add_row(*map(format_cell, row))
    # A pipe gets whole lines, however long.
    Console(markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000).print(table)


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else _printable(str(value))


def _printable(text: str) -> str:
    """A name from a user's file must not control the terminal."""
    return text.replace("\x1b", "\\x1b")


def show_interval(interval: Sequence[float]) -> str:
    return "–" if math.isnan(interval[0]) else " to ".join(map(format_cell, interval))
