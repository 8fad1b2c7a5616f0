from .analysis.collecting import collect as collect
from .analysis.comparing import compare as compare
from .analysis.plotting import plot as plot
from .analysis.rendering import render as render
from .cluster.scheduling import schedule as schedule
from .engine.session import Interrupted as Interrupted
from .exporting.graphs import export as export
from .kinds.teaching.kind import assess as assess
from .kinds.teaching.plots import plot_assessment as plot_assessment
from .loading import load as load
from .logs.callbacks import Callback as Callback
from .logs.member import Member as Member
from .logs.trackers import MlflowLog as MlflowLog, WandbLog as WandbLog
from .storage.folder import Run as Run
from .sweeps.starting import sweep as sweep
from .sweeps.sweeping import Sweep as Sweep
from .training import run as run
