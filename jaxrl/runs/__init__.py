"""The host: runs and sweeps in folders, and what can be made of them afterwards."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl.runs.callbacks import Callback
from jaxrl.runs.comparing import compare
from jaxrl.runs.exporting import export
from jaxrl.runs.hosting import Interrupted
from jaxrl.runs.loading import load
from jaxrl.runs.member import Member
from jaxrl.runs.rendering import render
from jaxrl.runs.scheduling import schedule
from jaxrl.runs.sweeping import Sweep, sweep
from jaxrl.runs.trackers import MlflowLog, WandbLog
from jaxrl.runs.training import Run, run

if TYPE_CHECKING:
    from jaxrl.runs.plotting import plot

__all__ = [
    "Callback",
    "Interrupted",
    "Member",
    "MlflowLog",
    "Run",
    "Sweep",
    "WandbLog",
    "compare",
    "export",
    "load",
    "plot",
    "render",
    "run",
    "schedule",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name == "plot":  # training does not wait for matplotlib
        return importlib.import_module("jaxrl.runs.plotting").plot
    raise AttributeError(f"module 'jaxrl.runs' has no attribute {name!r}")
