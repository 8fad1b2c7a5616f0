"""No number that is not finite goes to a simulator, or comes from one."""

import numpy as np

from jaxrl.core import PyTree
from jaxrl.errors import SimulatorError


def _is_finite(tree: PyTree) -> bool:
    if isinstance(tree, dict):
        return all(map(_is_finite, tree.values()))
    return tree.dtype.kind != "f" or np.count_nonzero(np.isfinite(tree)) == tree.size


def require_finite_action(action: PyTree) -> None:
    if not _is_finite(action):
        raise SimulatorError(
            "Training diverged: the policy's action is NaN or infinite, so the simulator was "
            "not given it. Try a lower learning_rate."
        )


def require_finite(method: str, **values: PyTree) -> None:
    for name, value in values.items():
        if not _is_finite(value):
            raise SimulatorError(f"The simulator's {method} gave a NaN or infinite {name}.")
