"""Place the same pods under several policies, as Weng et al. (2023) do."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.settings import Count, checked
from jaxrl.envs import cluster
from jaxrl.envs.cluster.placement.env import Percent, Placement, PlacementState, pod_placement
from jaxrl.envs.cluster.placement.files import WHOLE_GPU
from jaxrl.errors import UsageError
from jaxrl.runs import statistics
from jaxrl.runs.cluster import files, schedulers
from jaxrl.runs.cluster.scheduling import last_states
from jaxrl.runs.config.options import Seed
from jaxrl.runs.storage import folder

_RESULT = "placement.json"
_EPISODES = 10
_MOST_PODS_KEPT = 10**8


@checked()
def place(
    nodes: str | os.PathLike[Any] | None = None,
    pods: str | os.PathLike[Any] | None = None,
    policies: Any = None,
    *,
    episodes: Count | None = None,
    load_percent: Percent = 130,
    in_order: bool = False,
    seed: Seed = 1,
    best: bool = False,
    out: str | os.PathLike[Any] | None = None,
) -> dict[str, Any]:
    """`jaxrl place` from Python: every policy meets the same pods and the same order of nodes.

    Args:
        nodes: a CSV file in the layout of Alibaba's trace; by default a small generated cluster.
        pods: likewise.
        policies: a list of heuristics' names and run folders, or a dict from labels to those,
            agents or policies. By default, the six heuristics.
        episodes: the number of orders of arrival; by default ten.
        load_percent: pods arrive until they ask for this much of the cluster's GPUs.
        in_order: offer the file's pods once instead, with pods and nodes in the files' order.
        seed: chooses the orders of arrival.
        best: use each run's best weights rather than its last.
        out: a folder for `placement.json` and `allocation.png`.

    Returns:
        What `--json` prints, with each policy's `allocation` and other metrics under `policies`.
    """
    settings: Any = {"nodes": nodes, "pods": pods}
    settings |= {"load_percent": load_percent, "in_order": in_order}
    env, episodes = pod_placement(**settings), episodes or (1 if in_order else _EPISODES)
    if episodes * env.max_steps > _MOST_PODS_KEPT:
        raise UsageError(f"{episodes:,} episodes are over the limit of {_MOST_PODS_KEPT:,} pods.")
    if out is not None:
        files.check_folder(Path(out), [env.nodes, env.pods], _RESULT)
    entries = schedulers.labelled(policies) or cluster.heuristics(env)
    runs = schedulers.runs_among(entries, "cluster/placement")
    settings |= {"nodes": env.nodes, "pods": env.pods}
    played = {
        label: [_episode(env, state) for state in last_states(own, policy, seed, episodes)]
        for label, (own, policy) in schedulers.prepared(entries, runs, env, settings, best).items()
    }
    result = settings | {"episodes": episodes, "gpus": env.capacity // WHOLE_GPU}
    baseline = next(iter(played.values()))
    result["policies"] = {label: _figures(own, baseline) for label, own in played.items()}
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
        folder.write_json(Path(out, _RESULT), result)
        _plot(Path(out, "allocation.png"), result)
    return result


def allocation_curve(arrived: np.ndarray, allocated: np.ndarray, last: int) -> np.ndarray:
    """At each whole per cent up to `last`, the mean of `allocated` where `arrived` rounds to it.

    Where no pod's arrival does, the neighbouring per cents count, and failing those a line.
    """
    near = np.rint(arrived).astype(int)
    counts, sums = (np.bincount(near, x, last + 2) for x in (None, allocated))
    counts, sums = (
        np.where(counts > 0, x, np.convolve(x, [1, 0, 1], "same")) for x in (counts, sums)
    )
    known = np.flatnonzero(counts)
    return np.interp(np.arange(last + 1), known, sums[known] / counts[known])


def _episode(env: Placement, state: PlacementState) -> dict[str, Any]:
    _, gpus, units = np.asarray(env.workload.pods)[state.arrivals[: state.length], :3].T
    placed, demand = state.placed[: state.length], gpus * units.astype(int)
    arrived, allocated = (100 * np.cumsum(x) / env.capacity for x in (demand, demand * placed))
    last = round(arrived[-1]) if env.in_order else env.load_percent
    curve = allocation_curve(arrived, allocated, last)
    return {
        "allocation": allocated[-1] if env.in_order else curve[-1],
        "curve": curve,
        "placed": int(placed.sum()),
        "allocated_units": int(demand[placed].sum()),
        "sizes": np.where(units < WHOLE_GPU, gpus / 2, gpus),
        "dropped": ~placed,
    }


def _figures(episodes: list[dict[str, Any]], baseline: list[dict[str, Any]]) -> dict[str, Any]:
    def mean(name: str) -> Any:
        return episodes[0][name] if len(episodes) == 1 else np.mean([x[name] for x in episodes], 0)

    def interval(values: np.ndarray) -> list[float]:
        return statistics.bootstrap_interval(values, statistics.mean).tolist()

    own, others = (np.array([x["allocation"] for x in each]) for each in (episodes, baseline))
    sizes, dropped = (np.concatenate([x[name] for x in episodes]) for name in ("sizes", "dropped"))
    curve, names = mean("curve").tolist(), {0: "no GPU", 0.5: "part of a GPU", 1: "1 GPU"}
    return {
        "allocation": float(own.mean()),
        "allocation_interval": interval(own),
        "allocation_difference": float(np.mean(own - others)),
        "allocation_difference_interval": interval(own - others),
        "allocation_at_100": curve[100] if len(curve) > 100 else None,
        **{name: np.asarray(mean(name)).item() for name in ("placed", "allocated_units")},
        "dropped_percent": {
            names.get(size, f"{size:.0f} GPUs"): 100 * float(dropped[sizes == size].mean())
            for size in np.unique(sizes).tolist()
        },
        "allocation_by_episode": own.tolist(),
        "curve": curve,
    }


def _plot(path: Path, result: dict[str, Any]) -> None:
    from jaxrl.runs.storage.figures import drawing  # only files wait for matplotlib

    with drawing((9, 3.8), path) as figure:
        whole, gap = figure.subplots(1, 2)
        for label, own in result["policies"].items():
            curve = np.array(own["curve"])
            arrived = np.arange(len(curve))
            whole.plot(arrived, curve, label=label)
            near_full = arrived >= 0.75 * min(len(curve) - 1, 100)
            gap.plot(arrived[near_full], 100 - curve[near_full])
        whole.set(xlabel="GPUs asked for, % of capacity", ylabel="GPUs allocated, %")
        gap.set(xlabel="GPUs asked for, % of capacity", ylabel="GPUs left idle, %", ylim=(0, None))
        name = Path(result["pods"] or "Generated pods").name
        figure.suptitle(f"{name}, {result['gpus']:,} GPUs, mean of {result['episodes']} episodes")
        figure.legend(loc="outside right center", frameon=False)
