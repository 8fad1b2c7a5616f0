"""The host: configs, the chunked loop, checkpoints and logs."""

from jaxrl.runs.callbacks import Callback
from jaxrl.runs.loading import load
from jaxrl.runs.loop import Interrupted
from jaxrl.runs.member import Member
from jaxrl.runs.training import Run, run

__all__ = ["Callback", "Interrupted", "Member", "Run", "load", "run"]
