"""The files of `jaxrl schedule`."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.envs.cluster import Schedule
from jaxrl.envs.cluster.traces.building import Inputs
from jaxrl.errors import UsageError
from jaxrl.runs.logs.callbacks import as_text
from jaxrl.runs.storage import folder

_JOBS = "schedule.csv"


def check_folder(out: Path, inputs: Iterable[str | None], written: str = _JOBS) -> None:
    """Before the work, so that a mistake wastes no time."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. Give a folder, which gets {written} and the plots.")
    if any(path and (out / written).resolve() == Path(path).resolve() for path in inputs):
        raise UsageError(
            f"Writing to {out} would replace the trace itself, or another input. Give another "
            "folder."
        )


def write(
    out: Path,
    result: dict[str, Any],
    schedules: Mapping[str, Sequence[Schedule]],
    logged: Sequence[Schedule],
    inputs: Inputs | None,
) -> None:
    from jaxrl.runs.cluster import plots  # a replay without files does not wait for matplotlib

    out.mkdir(parents=True, exist_ok=True)
    folder.write_json(out / "schedule.json", result)
    with (out / _JOBS).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for policy, (label, windows) in enumerate(schedules.items()):
            for number, window in enumerate(windows):
                columns = _columns(window, inputs)
                if policy == number == 0:
                    writer.writerow(["policy", "window", *columns])
                rows = zip(*columns.values(), strict=True)
                writer.writerows((as_text(label), number, *row) for row in rows)
    shown = {**({"recorded": logged} if logged else {}), **schedules}
    plots.save(out, result, {label: windows[0] for label, windows in shown.items()})
    if inputs is not None:
        plots.save_waits(out / "waits.png", inputs.jobs, shown)


def _columns(window: Schedule, inputs: Inputs | None) -> dict[str, Iterable[Any]]:
    def if_started(values: np.ndarray) -> np.ndarray:
        return np.where(window.started, values.astype(object), "")

    def texts(values: np.ndarray) -> Iterable[Any]:
        return map(as_text, values.tolist())

    columns = {
        "job": texts(window.job if inputs is None else inputs.jobs.ids[window.job]),
        "submit": window.submit,
        "start": if_started(window.start),
        "end": if_started(window.start + window.run),
        "wait": window.wait,
        "run": window.run,
        "bsld": window.slowdown.round(4),
    }
    if inputs is None:
        columns["share"] = window.share.astype(float).round(4)
        return columns | ({} if window.machine is None else {"machine": if_started(window.machine)})
    jobs = inputs.jobs
    columns |= {"size": jobs.size[window.job], "estimate": jobs.estimate[window.job]}
    if inputs.site is None or window.machine is None:
        return columns
    named = [name for name in ("user", "partition") if name in jobs.details]
    columns |= {name: texts(jobs.details[name][window.job]) for name in named}
    return columns | {"node": texts(np.array([x.name for x in inputs.site.nodes])[window.machine])}
