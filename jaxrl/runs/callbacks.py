"""The protocol through which logs leave a run, and the two logs that every folder gets."""

import csv
import io
import math
import os
import re
import struct
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from jaxrl.runs.folder import replace_file
from jaxrl.runs.member import Member

Row = dict[str, float]


class Callback:
    """Subclass this to send a run's logs elsewhere. Each member is one ordered stream."""

    def start(self, member: Member, steps: int) -> None:
        """Training starts, or resumes, after `steps`. Any rows beyond them will come again."""

    def log(self, member: Member, row: Row) -> None:
        """One row: `steps`, `iterations` and the metrics. Those without a value are left out."""

    def finish(self, member: Member, result: dict[str, Any]) -> None:
        """Training is complete; `result` is the member's entry in `summary.json`."""

    def close(self) -> None:
        """Nothing more will come from this process, whether or not training is complete."""


def read_rows(path: Path) -> list[dict[str, str]]:
    """The rows of a `metrics.csv`, less a last one that a kill cut short."""
    text = path.read_text("utf-8") if path.exists() else ""
    return list(csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1])))


class CsvLog(Callback):
    """`metrics.csv`, with a row per member and logged step."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns = dict.fromkeys(["member", "seed", "steps", "iterations"])
        self._cuts: dict[str, int] = {}
        self._logged = {row["member"]: int(row["steps"]) for row in self._rewrite()}

    def start(self, member: Member, steps: int) -> None:
        if self._logged.get(str(member.index), 0) > steps:
            self._cuts[str(member.index)] = steps

    def log(self, member: Member, row: Row) -> None:
        settings = {name: as_text(value) for name, value in member.settings.items()}
        if "steps" in settings:
            settings["setting/steps"] = settings.pop("steps")
        cells = {"member": member.index, "seed": member.seed} | settings | row
        cells = {as_text(name): value for name, value in cells.items()}
        if self._cuts or cells.keys() - self._columns:
            self._columns |= dict.fromkeys(cells)
            self._rewrite()
        with self._path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self._columns, lineterminator="\n").writerow(cells)

    def _rewrite(self) -> list[dict[str, str]]:
        rows = read_rows(self._path)
        self._columns = dict.fromkeys([*(rows[0] if rows else ()), *self._columns])
        rows = [r for r in rows if int(r["steps"]) <= self._cuts.get(r["member"], math.inf)]
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        replace_file(self._path, text.getvalue())
        self._cuts.clear()
        return rows


def as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


class TensorBoardLog(Callback):
    """An event file per member.

    The records are framed here because a `SummaryWriter` holds a thread and an open file, too
    many for a large sweep, and cannot drop the rows that a resumed run repeats.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, member: Member) -> Path:
        name = re.sub(r"[^\w.=,+-]+", "_", f"{member.index}_{member.label}")[:200]
        return self._folder / name / "events.out.tfevents.jaxrl"

    def start(self, member: Member, steps: int) -> None:
        path = self._path(member)
        path.parent.mkdir(parents=True, exist_ok=True)
        data, kept = path.read_bytes() if path.exists() else b"", 0
        while kept + 12 <= len(data):
            end = kept + 16 + struct.unpack_from("<Q", data, kept)[0]
            if end > len(data) or Event.FromString(data[kept + 12 : end - 4]).step > steps:
                break
            kept = end
        if kept < len(data):
            os.truncate(path, kept)
        if not kept:
            self._append(member, Event(wall_time=time.time(), file_version="brain.Event:2"))

    def log(self, member: Member, row: Row) -> None:
        event = Event(wall_time=time.time(), step=row["steps"])
        for name in row.keys() - {"steps", "iterations"}:
            event.summary.value.add(tag=name, simple_value=row[name])
        self._append(member, event)

    def _append(self, member: Member, event: Any) -> None:
        data = event.SerializeToString()
        with self._path(member).open("ab") as file:
            parts = struct.pack("<Q", len(data)), data
            file.write(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))
