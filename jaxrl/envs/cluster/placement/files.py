"""The node list and pod list of Alibaba's GPU trace of 2023, and generated ones like them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.envs.cluster.nodes import MOST_NODES
from jaxrl.errors import UsageError, blaming
from jaxrl.tables.records import read_rows
from jaxrl.tables.text import quoted

WHOLE_GPU = 1000  # units
MOST_GPUS, MOST_MODELS, MOST_PODS = 16, 31, 1_000_000  # on a node; in a cluster; in a file
_MOST_CPU, _MOST_MEMORY = 1_000_000, 2**30
_NODE_COLUMNS = {"cpu_milli": _MOST_CPU, "memory_mib": _MOST_MEMORY, "gpu": MOST_GPUS}
_POD_COLUMNS = {
    **{"cpu_milli": _MOST_CPU, "memory_mib": _MOST_MEMORY},
    **{"num_gpu": MOST_GPUS, "gpu_milli": WHOLE_GPU},
}


class Listing(NamedTuple):
    """The rows of a file.

    Attributes:
        amounts: for nodes `[rows, 3]` CPU, memory and GPUs; for pods `[rows, 4]` CPU, memory, GPUs
            and the units on each.
        models: a node's GPU model, or those that a pod accepts, joined by `|`.
    """

    amounts: np.ndarray
    models: list[str]


def read_nodes(path: str | os.PathLike[str]) -> Listing:
    nodes = _read(path, _NODE_COLUMNS, "model", MOST_NODES)
    with blaming(os.fspath(path)):
        if not nodes.amounts[:, 2].any():
            raise UsageError("No node has a GPU.")
        if len(set(nodes.models)) > MOST_MODELS:
            raise UsageError(f"There are over {MOST_MODELS} GPU models, which is the limit.")
    return nodes


def read_pods(path: str | os.PathLike[str]) -> Listing:
    pods = _read(path, _POD_COLUMNS, "gpu_spec", MOST_PODS)
    if not pods.amounts[:, 2].any():
        raise UsageError(f"{os.fspath(path)}: No pod asks for a GPU.")
    return pods


def _read(path: Any, columns: Mapping[str, int], text_column: str, most_rows: int) -> Listing:
    amounts, models = [], list[str]()
    with blaming(os.fspath(path), ", "):
        for place, row in read_rows(Path(path).expanduser(), [*columns, text_column]):
            if lacking := [name for name in columns if name not in row]:
                raise UsageError(
                    f"There is no column {lacking[0]}. This file needs {', '.join(columns)}, and "
                    f"has {', '.join(map(quoted, list(row)[:12]))}. The nodes' file comes first."
                )
            if len(models) == most_rows:
                raise UsageError(f"The file is over the limit of {most_rows:,} rows.")
            with blaming(place):
                amounts.append([_whole(name, row[name], most) for name, most in columns.items()])
                _check_share(*amounts[-1][2:])
            models.append(str(row.get(text_column) or "").strip().upper())
        if not models:
            raise UsageError("The file has no rows.")
    return Listing(np.array(amounts, np.int32), models)


def _whole(name: str, cell: Any, most: int) -> int:
    # 12.000 may be twelve or twelve thousand, so only pandas' 12.0 passes.
    digits = str(cell).strip().removesuffix(".0").removesuffix(",0")
    if not (digits.isdecimal() and len(digits) < 12 and int(digits) <= most):
        raise UsageError(
            f"{name} is {quoted(str(cell))}, but must be a whole number from 0 to {most}, "
            "without thousands separators."
        )
    return int(digits)


def _check_share(gpus: int, units: int | None = None) -> None:
    if units is not None and ((gpus == 0) != (units == 0) or (gpus > 1 and units < WHOLE_GPU)):
        raise UsageError(
            f"num_gpu={gpus} does not go with gpu_milli={units}. A pod takes no GPU and 0 units, "
            f"a share of one GPU, or whole GPUs of {WHOLE_GPU} units each."
        )


def generated() -> tuple[Listing, Listing]:
    """48 nodes of three kinds, and 320 pods that would about fill them."""
    rng = np.random.default_rng(0)
    kinds = np.array([[96_000, 393_216, 8], [64_000, 262_144, 2], [48_000, 262_144, 4]], np.int32)
    kind = rng.choice(3, 48, p=[0.5, 0.3, 0.2])
    asked = [(0, 0), (1, 200), (1, 330), (1, 470), (1, 800), (1, 1000), (2, 1000), (8, 1000)]
    chances = [0.12, 0.08, 0.1, 0.12, 0.1, 0.44, 0.03, 0.01]
    gpus, units = np.array(asked)[rng.choice(len(asked), 320, p=chances)].T
    cores = np.maximum(gpus * units // 250, 2) * rng.choice([1, 2, 3, 4], 320)
    cores = np.minimum(cores, 88)
    pods = np.stack([1000 * cores, 4096 * cores, gpus, units], 1, dtype=np.int32)
    specs = np.where((gpus == 1) & (rng.random(320) < 0.1), "B|C", "")
    return Listing(kinds[kind], ["ABC"[x] for x in kind]), Listing(pods, specs.tolist())
