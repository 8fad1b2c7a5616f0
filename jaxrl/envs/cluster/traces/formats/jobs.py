"""What every parser finds in a job log."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.tables.text import Style

JOB_LOG = Style(longest_line=2**16, most_lines=10_000_000, is_log=True)
SAME_JOB = "another record of the same job"  # a cause of dropping


class Jobs(NamedTuple):
    """A file's `[jobs]` columns before cleaning, with -1 for unknown, and its cluster if stated.

    Attributes:
        dropped: the records that the parser left out, by cause.
        doubts: a warning for each thing that could have been read in another way.
        details, unread, epoch: as in `Trace`.
    """

    ids: np.ndarray | None
    submit: np.ndarray
    run: np.ndarray
    size: np.ndarray
    estimate: np.ndarray | None
    processors: int | None = None
    nodes: int | None = None
    dropped: Mapping[str, int] = {}
    doubts: Sequence[str] = ()
    details: Mapping[str, np.ndarray] = {}
    unread: Mapping[str, str] = {}
    epoch: int | None = None
