"""The host: runs and sweeps in folders, and what can be made of them afterwards."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl.runs.callbacks import Callback
from jaxrl.runs.collecting import collect
from jaxrl.runs.comparing import compare
from jaxrl.runs.exporting import export
from jaxrl.runs.hosting import Interrupted
from jaxrl.runs.loading import assess, load
from jaxrl.runs.member import Member
from jaxrl.runs.rendering import render
from jaxrl.runs.scheduling import schedule
from jaxrl.runs.sweeping import Sweep, sweep
from jaxrl.runs.trackers import MlflowLog, WandbLog
from jaxrl.runs.training import Run, run

if TYPE_CHECKING:
    from jaxrl.runs.assessment_plots import plot_assessment
    from jaxrl.runs.plotting import plot

__all__ = [
    "Callback",
    "Interrupted",
    "Member",
    "MlflowLog",
    "Run",
    "Sweep",
    "WandbLog",
    "assess",
    "collect",
    "compare",
    "export",
    "load",
    "plot",
    "plot_assessment",
    "render",
    "run",
    "schedule",
    "sweep",
]
_PLOTS = {"plot": "plotting", "plot_assessment": "assessment_plots"}


def __getattr__(name: str) -> Any:
    if name in _PLOTS:  # training does not wait for matplotlib
        return getattr(importlib.import_module(f"jaxrl.runs.{_PLOTS[name]}"), name)
    raise AttributeError(f"module 'jaxrl.runs' has no attribute {name!r}")
