"""Policies from run folders."""

import os
from pathlib import Path
from typing import Any

from jaxrl.core import Policy
from jaxrl.runs.kinds.kind import Saved
from jaxrl.runs.kinds.registry import kind_at


def load(
    folder: str | os.PathLike[str], *, member: int | None = None, best: bool = False, **objects: Any
) -> Policy:
    """Load a run's policy from its newest sound checkpoint, on whatever devices there are.

    Args:
        folder: a run's or a sweep's folder.
        member: for a sweep, which one; by default the best member of the best trial. The path
            `<sweep>/3` means the same as `member=3`.
        best: take the weights that did best in the run's evaluations, rather than the last.
        **objects: `learner=`, `agent=`, `env=` or `design=` again, if the run was given one as a
            Python object. For a sequence, `task=` numbers the task, from 1; by default the last.

    Returns:
        The policy.
    """
    return kind_at(Path(folder)).load_policy(Saved(Path(folder), member, best, objects))
