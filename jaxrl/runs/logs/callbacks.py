"""The protocol through which logs leave a run, and the `metrics.csv` that every folder gets."""

import csv
import io
import itertools
import math
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.errors import logger
from jaxrl.runs.logs.member import Member
from jaxrl.runs.storage.folder import replace_file
from jaxrl.runs.storage.metrics_file import salvage

Row = dict[str, float]


class Callback:
    """Subclass this to send a run's logs elsewhere. Each member is one ordered stream."""

    def start(self, member: Member, steps: int) -> None:
        """Called when training starts or resumes.

        Args:
            member: the run, or the sweep's member.
            steps: the steps taken so far. Any rows beyond them will come again.
        """

    def log(self, member: Member, row: Row) -> None:
        """Called for each row of metrics.

        Args:
            member: the run, or the sweep's member.
            row: `steps`, `iterations` and the metrics. Those without a value are left out.
        """

    def finish(self, member: Member, result: dict[str, Any]) -> None:
        """Called when training is complete.

        Args:
            member: the run, or the sweep's member.
            result: its entry in `summary.json`.
        """

    def close(self) -> None:
        """Nothing more will come from this process, whether or not training is complete."""


class OptionalLog(Callback):
    """One of jaxrl's own logs. If it fails, that is reported and the run goes on."""


class BatchCallback(OptionalLog):
    """Takes the rows of all the members that train together at once, which costs far less."""

    def log(self, member: Member, row: Row) -> None:
        self.log_batch([member], [row])

    def log_batch(self, members: Sequence[Member], rows: Sequence[Row]) -> None:
        """A row for each member, all at the same step."""


class CsvLog(BatchCallback):
    """`metrics.csv`, with a row per member and logged step."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns = dict.fromkeys(["member", "seed", "steps", "iterations"])
        self._cuts: dict[str, int] = {}
        self._labels: dict[int, dict[str, Any]] = {}
        self._is_tidy = False
        self.logged: dict[str, int] = {}  # each member's last step, when this process began

    def start(self, member: Member, steps: int) -> None:
        if not self._is_tidy:
            self.logged = {row["member"]: int(row["steps"]) for row in self._rewrite()}
        if self.logged.get(str(member.index), 0) > steps:
            self._cuts[str(member.index)] = steps

    def log_batch(self, members: Sequence[Member], rows: Sequence[Row]) -> None:
        metrics = dict.fromkeys(itertools.chain(*rows))
        clashes = [x for x in members[0].settings if x in metrics and self._column_of(x) == x]
        if clashes or not self._is_tidy:
            self._rewrite({name: f"setting/{name}" for name in clashes})
            self._labels.clear()
        lines = [self._label(member) | row for member, row in zip(members, rows, strict=True)]
        names = {as_text(name): name for name in dict.fromkeys(itertools.chain(*lines))}
        if self._cuts or names.keys() - self._columns:
            self._columns |= dict.fromkeys(names)
            self._rewrite()
        order = [names.get(column, column) for column in self._columns]
        self._is_tidy = False  # a write that fails may leave half a line
        with self._path.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(map(x.get, order) for x in lines)
        self._is_tidy = True

    def _column_of(self, setting: str) -> str:
        """A swept setting has its own name, unless a metric has that too."""
        is_taken = setting == "steps" or f"setting/{setting}" in self._columns
        return f"setting/{setting}" if is_taken else setting

    def _label(self, member: Member) -> dict[str, Any]:
        if member.index not in self._labels:
            settings = {self._column_of(k): as_text(x) for k, x in member.settings.items()}
            self._labels[member.index] = {"member": member.index, "seed": member.seed} | settings
        return self._labels[member.index]

    def _rewrite(self, renamed: Mapping[str, str] = {}) -> list[dict[str, str]]:
        rows, unreadable = salvage(self._path)
        if unreadable:
            kept = shutil.copyfile(
                self._path, self._path.with_suffix(f".damaged-{time.time():.0f}")
            )
            logger.warning(
                "%s has a gap: %d of its lines cannot be read. %s is the file as it was.",
                *(self._path, unreadable, kept.name),
            )
        columns = [*(rows[0] if rows else ()), *self._columns, *renamed]
        self._columns = dict.fromkeys(renamed.get(name, name) for name in columns)
        rows = [r for r in rows if int(r["steps"]) <= self._cuts.get(r["member"], math.inf)]
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({renamed.get(name, name): x for name, x in row.items()} for row in rows)
        replace_file(self._path, text.getvalue())
        self._cuts.clear()
        self._is_tidy = True
        return rows


def as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
