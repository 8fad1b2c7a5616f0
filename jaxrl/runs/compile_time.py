"""Count the seconds that JAX spends compiling, where that happens within calls."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax


@contextlib.contextmanager
def timing_compilation(program: Any) -> Iterator[None]:
    """Add them to the program's `compile_seconds`."""
    spans: list[tuple[float, float]] = []

    def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):  # an outer span covers those within it
            spans[:] = [*(span for span in spans if span[0] < start_time), (start_time, end_time)]

    jax.monitoring.register_event_time_span_listener(note)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_time_span_listener(note)
        program.compile_seconds += sum(end - start for start, end in spans)
