"""What surrounds the training of a run or a sweep: its stored config, logs, signals and summary."""

import contextlib
import dataclasses
import functools
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl.core.stepping import watchdog
from jaxrl.errors import SimulatorError, logger, writing
from jaxrl.runs.config.settings import Config
from jaxrl.runs.config.syntax import to_yaml
from jaxrl.runs.logs.callbacks import BatchCallback, Callback, CsvLog, OptionalLog, Row
from jaxrl.runs.logs.event_files import TensorBoardLog
from jaxrl.runs.logs.member import Member
from jaxrl.runs.logs.progress_bar import ProgressBar
from jaxrl.runs.storage import folder, processes
from jaxrl.runs.storage.checkpoints import AFTER_FULL_DISK

_GRACE_SECONDS = 5


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run, after it was saved.

    Args:
        signal_number: the signal that stopped it.
    """

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped and saved. The same command continues the run.")
        self.signal_number = signal_number


@dataclasses.dataclass
class Session:
    """What the loops of one folder share."""

    callbacks: list[Callback] = dataclasses.field(default_factory=list)
    table: CsvLog | None = None
    bar: ProgressBar | None = None
    signal_number: int = 0
    _failed: set[int] = dataclasses.field(default_factory=set)

    def tell(self, event: str, members: Sequence[Member], values: Sequence[Any]) -> None:
        """Call a method of every callback, for each member with its value."""
        for callback in self.callbacks:
            with self.tolerating(callback):
                if event == "log" and isinstance(callback, BatchCallback):
                    callback.log_batch(members, values)
                    continue
                for member, value in zip(members, values, strict=True):
                    getattr(callback, event)(member, value)

    @contextlib.contextmanager
    def tolerating(self, callback: Callback | None) -> Iterator[None]:
        """An optional log's first failure is reported. It is tried again with the next row."""
        try:
            yield
        except Exception as error:
            if not isinstance(callback, OptionalLog):
                raise
            if id(callback) not in self._failed:
                self._failed.add(id(callback))
                name = type(callback).__name__
                logger.warning("%s failed, so it will have a gap. The run goes on: %s", name, error)

    def close(self, callback: Callback) -> None:
        with self.tolerating(callback):
            callback.close()


@contextlib.contextmanager
def open_session(
    path: Path, config: Config, callbacks: Sequence[Callback], title: str, bar_steps: int
) -> Iterator[Session]:
    """Store the config, and open the logs and, unless its length is 0, the progress bar."""
    processes.gather(0)  # every process has read the folder before the first one changes it
    session = Session()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_deferring_signals(session))
        if processes.is_first():
            folder.replace_file(path / "config.yaml", to_yaml(config))
            session.table, events = (
                CsvLog(path / "metrics.csv"),
                TensorBoardLog(path / "tensorboard"),
            )
            session.callbacks += [_StaleSummary(), session.table, events, *callbacks]
            if bar_steps:
                session.bar = ProgressBar(title, bar_steps)
                session.callbacks.append(session.bar)
        for callback in session.callbacks:
            stack.callback(session.close, callback)
        with writing(path, AFTER_FULL_DISK):
            yield session
    if session.signal_number:  # it came after the last chunk
        raise Interrupted(session.signal_number)


class _StaleSummary(BatchCallback):
    """Removes the summary of a finished run once that run goes on."""

    def log_batch(self, members: Sequence[Member], rows: Sequence[Row]) -> None:
        (members[0].folder / "summary.json").unlink(missing_ok=True)


@contextlib.contextmanager
def _deferring_signals(session: Session) -> Iterator[None]:
    """Note Ctrl-C and SIGTERM, so that the loop can save first. A second one acts at once.

    A simulator that hangs would keep the loop from saving, so its call is given up: at the second
    signal, or a few seconds after the first.
    """
    main, watches = threading.get_ident(), contextlib.ExitStack()

    def note(number: int, _: object) -> None:
        session.signal_number = number
        signal.signal(number, insist)
        again = functools.partial(signal.pthread_kill, main, number)
        ended = watchdog.watch(lambda: watchdog.seconds_waiting(main) > _GRACE_SECONDS, again)
        watches.callback(ended.set)

    def restore(number: int, _: object) -> None:
        signal.signal(number, usual[number] or signal.SIG_DFL)

    def insist(number: int, _: object) -> None:
        if watchdog.seconds_waiting(main):
            watches.close()
            signal.signal(number, restore)  # so that one more signal spares the save
            raise SimulatorError("The simulator did not answer before the run was stopped.")
        restore(number, None)
        signal.raise_signal(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    usual: dict[int, Any] = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        watches.close()
        for number in usual:
            restore(number, None)


def write_summary(path: Path, results: dict[str, Any], devices: int) -> dict[str, Any]:
    summary = results | {"device": jax.devices()[0].device_kind, "devices": devices}
    folder.write_json(path / "summary.json", summary)
    return summary
