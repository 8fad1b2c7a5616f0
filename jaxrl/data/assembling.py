"""Make a data set from arrays on the host. Every source is checked and placed through here."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxrl.core import Env, PyTree, Trajectory, trees
from jaxrl.core.devices.memory import host_memory, total_memory
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Space
from jaxrl.data.dataset import Dataset
from jaxrl.data.fitting import leaves_of, mismatch, widest
from jaxrl.errors import UsageError

_BYTES_BESIDE = 16  # a step's reward, duration, return so far and episode
_MOST_ROWS = 2**31 - 1


class Columns(NamedTuple):
    """The arrays of a `Dataset` that the others follow from, with `[E]` episode `lengths`."""

    obs: PyTree
    action: PyTree
    reward: np.ndarray
    duration: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    has_last_obs: np.ndarray


def row_bytes(space: Space) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in leaves_of(space, "").values())


def require_room(source: str, rows: int, bytes_per_row: int) -> None:
    size = rows * (bytes_per_row + _BYTES_BESIDE)
    # While it loads, the host holds the data three times: in parts, joined, and for the device.
    room = min(host_memory() // 3, int(0.8 * total_memory()))
    if size > room or rows > _MOST_ROWS:
        raise UsageError(
            f"{source} is too large for memory: its {rows:,} rows take {size / 2**30:,.1f} GiB, "
            f"and there is room for {room / 2**30:,.1f} GiB and 2³¹ rows. Use fewer episodes."
        )


def concatenated(parts: list[Columns]) -> Columns:
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def with_last_obs(obs: np.ndarray, last: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`[N + E, ...]` from `[N, ...]`, and what follows each of the `[E]` steps `ends`."""
    return np.insert(obs, ends + 1, last, axis=0)


def assemble(source: str, columns: Columns, observation: Space, action: Space) -> Dataset:
    lengths = columns.lengths
    if not lengths.sum():
        raise UsageError(f"{source} holds no steps.")
    starts = np.concatenate([[0], np.cumsum(lengths)])
    episode = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    obs = _as_declared(source, "observations", columns.obs, observation, lengths + 1)
    actions = _as_declared(source, "actions", columns.action, action, lengths)
    reward = _as_declared(source, "rewards", columns.reward, Box(-np.inf, np.inf, ()), lengths)
    duration = _as_declared(source, "durations", columns.duration, Box(0, np.inf, ()), lengths)
    if isinstance(obs, dict) and "action_mask" in obs and isinstance(action, Discrete):
        _require_legal(source, obs["action_mask"], actions, episode, lengths)
    total = np.cumsum(reward, dtype=np.float64)
    earned = (total - (total - reward)[starts[:-1]][episode]).astype(np.float32)
    ends = columns.terminated.astype(bool), columns.has_last_obs
    with jax.ensure_compile_time_eval():
        steps = jax.device_put((obs, actions, reward, duration, earned, episode))
        episodes = jax.device_put((starts.astype(np.int32), *ends))
    return Dataset(*steps, *episodes, observation, action, source)  # type: ignore[call-arg]


def _as_declared(source: str, name: str, tree: PyTree, space: Space, lengths: np.ndarray) -> PyTree:
    arrays, structure = jax.tree.flatten(tree)
    checked = []
    for x, (label, part) in zip(arrays, leaves_of(space, name).items(), strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            cast = x.astype(part.dtype, copy=False)
        if part.dtype.kind == "f":
            wrong, fault = ~np.isfinite(cast), "a NaN or an infinite number"
        else:
            wrong, fault = cast != x, f"a value that is not in {part}"
        if isinstance(part, Discrete | MultiDiscrete):
            wrong |= (cast < 0) | (cast >= (part.n if isinstance(part, Discrete) else part.nvec))
        if wrong.any():
            row = int(wrong.reshape(len(x), -1).any(1).argmax())
            raise UsageError(f"{source}: {label} has {fault} at {_place(row, lengths)}.")
        checked.append(cast)
    return jax.tree.unflatten(structure, checked)


def _require_legal(
    source: str, masks: np.ndarray, action: np.ndarray, episode: np.ndarray, lengths: np.ndarray
) -> None:
    """A policy gives a forbidden action no probability, so its loss would be infinite."""
    if masks.ndim != 2 or action.max() >= masks.shape[1]:
        raise UsageError(f"{source}: observations/action_mask lacks an entry for each action.")
    rows = np.arange(len(action)) + episode
    forbidden = (masks[rows, action] == 0) & masks[rows].any(1)
    if forbidden.any():
        place = _place(int(forbidden.argmax()), lengths)
        raise UsageError(f"{source}: action_mask forbids the action at {place}.")


def _place(row: int, lengths: np.ndarray) -> str:
    episode = int(np.searchsorted(np.cumsum(lengths), row, "right"))
    return f"step {row - lengths[:episode].sum()} of episode {episode}"


def columns_of(data: Dataset) -> Columns:
    steps = data.obs, data.action, data.reward, data.duration
    return Columns(*jax.device_get((*steps, data.lengths, data.terminated, data.has_last_obs)))


def from_trajectory(env: Env, trajectory: Trajectory) -> Dataset:
    """Make a data set from recorded episodes. This cannot be jitted.

    Args:
        env: the env that they were played in.
        trajectory: as `jaxrl.record` gives it. An episode that is still under way at the last step
            counts as truncated.

    Returns:
        A data set of the steps that are not padding.
    """
    rows = jax.device_get(trajectory._replace(info={}, extras={}, carry=()))
    live = rows.live.T
    goes_on = np.pad(live[:, 1:], ((0, 0), (0, 1))) & ~rows.done.T
    ends = np.flatnonzero(~goes_on[live])
    rows = jax.tree.map(lambda x: x.swapaxes(0, 1)[live], rows)
    obs = jax.tree.map(lambda x, y: with_last_obs(x, y[ends], ends), rows.obs, rows.next_obs)
    episodes = np.diff(ends, prepend=-1), rows.terminated[ends], np.ones(len(ends), bool)
    columns = Columns(obs, rows.action, rows.reward, rows.duration, *episodes)
    return assemble("the recording", columns, env.observation_space, env.action_space)


def join(*parts: Dataset) -> Dataset:
    """Concatenate data sets. This cannot be jitted.

    Args:
        *parts: data sets whose spaces agree.

    Returns:
        A data set with all their episodes, in order.
    """
    if not parts:
        raise UsageError("join() needs at least one data set.")
    if len(parts) == 1:
        return parts[0]
    first, source = parts[0], " + ".join(dict.fromkeys(part.source for part in parts))
    observation = widest([part.observation_space for part in parts])
    action = widest([part.action_space for part in parts])
    for part in parts:
        if problem := mismatch(part, observation, action, first.source):
            raise UsageError(f"{part.source} cannot be joined: {problem}.")
    rows = sum(part.steps + part.episodes for part in parts)
    require_room(source, rows, row_bytes(observation) + row_bytes(action))
    columns = [columns_of(part) for part in parts]
    shaped = [
        x._replace(obs=in_shape(x.obs, observation), action=in_shape(x.action, action))
        for x in columns
    ]
    return assemble(source, concatenated(shaped), observation, action)


def in_shape(tree: PyTree, space: Space, axes: int = 1) -> PyTree:
    """Arrays that fit a space, with exactly its shapes and dtypes after their leading `axes`."""
    return trees.shaped_like(tree, jax.eval_shape(space.zeros), axes)
