"""Write a data set in Minari's HDF5 format."""

import io
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.data.assembling import columns_of
from jaxrl.data.dataset import Dataset
from jaxrl.data.minari import DURATION, FORMAT, HDF5_FILE
from jaxrl.data.minari_spaces import describe
from jaxrl.data.reading import Source, minari_root
from jaxrl.errors import UsageError, import_extra, writing

_MINARI_VERSION = "0.5.0"  # the oldest with this layout; Minari opens only versions that it knows
_ID = re.compile(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v\d+")
_PEOPLE = ("author", "author_email")  # Minari takes each for a set, so text would become letters


def require_writable(folder: Source) -> Path:
    """Refuse what `write` would, so that it can be known before a long recording."""
    import_extra("h5py", "offline")
    path = Path(folder).expanduser()
    if os.path.isfile(path) or os.path.exists(path / "data"):
        raise UsageError(f"{path} holds data already. Name a new folder, or delete that one.")
    nearest = next(x for x in (path, *path.absolute().parents) if os.path.exists(x))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write to {path}: {nearest} is a file, or is read-only.")
    _id_of(path)
    return path


def write(data: Dataset, folder: Source, **metadata: Any) -> Path:
    """Write a data set in Minari's HDF5 format, whole or not at all.

    Args:
        data: the data set.
        folder: where to create `data/`. Minari finds it by id if this is
            `<MINARI_DATASETS_PATH>/<namespace>/<name>-v<number>`.
        **metadata: further JSON entries, such as `author`.

    Returns:
        The folder.
    """
    path = require_writable(folder)
    if not data.has_last_obs.all():
        raise UsageError(
            f"{data.source} lacks its episodes' last observations, which Minari needs."
        )
    for name in metadata.keys() & _PEOPLE:
        given = metadata[name]
        metadata[name] = [given] if isinstance(given, str) else sorted(given)
    content = io.BytesIO()  # HDF5 can crash the process if a write to disk fails
    with import_extra("h5py", "offline").File(content, "w") as file:
        _write_episodes(file, data)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
    with writing(path), tempfile.TemporaryDirectory(dir=path, prefix=".partial") as scratch:
        partial = Path(scratch, "data")
        partial.mkdir()
        (partial / HDF5_FILE).write_bytes(content.getbuffer())
        own = {
            "dataset_id": _id_of(path),
            "jaxrl_format": FORMAT,
            "minari_version": _MINARI_VERSION,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "total_episodes": data.episodes,
            "total_steps": data.steps,
            "dataset_size": round((partial / HDF5_FILE).stat().st_size / 1e6, 1),
            "observation_space": json.dumps(describe(data.observation_space)),
            "action_space": json.dumps(describe(data.action_space)),
        }
        (partial / "metadata.json").write_text(json.dumps(metadata | own, indent=1), "utf-8")
        partial.rename(path / "data")
    return path


def _write_episodes(file: Any, data: Dataset) -> None:
    columns, starts = columns_of(data), np.asarray(data.starts)
    timed = (columns.duration != 1).any()
    for number, terminated in enumerate(columns.terminated):
        begin, end = starts[number : number + 2]
        last = np.arange(begin, end) == end - 1
        group = file.create_group(f"episode_{number}")
        group.attrs.update(id=number, total_steps=end - begin)
        for name, tree, rows in (
            ("observations", columns.obs, slice(begin + number, end + number + 1)),
            ("actions", columns.action, slice(begin, end)),
            ("rewards", columns.reward, slice(begin, end)),
        ):
            for keys, x in jax.tree.leaves_with_path({name: tree}):
                path = jax.tree_util.keystr(keys, simple=True, separator="/")
                is_large = x[rows].nbytes > 2**16  # a small array's index outweighs the saving
                group.create_dataset(path, data=x[rows], compression="gzip" if is_large else None)
        group["terminations"], group["truncations"] = last & terminated, last & ~terminated
        if timed:
            group["/".join(DURATION)] = np.pad(columns.duration[begin:end], (1, 0))


def _id_of(folder: Path) -> str:
    root, folder = minari_root().resolve(), folder.resolve()
    if root not in folder.parents:
        name = re.sub(r"[^-\w]", "_", folder.name)
        return name if _ID.fullmatch(name) else f"{name}-v0"
    name = folder.relative_to(root).as_posix()
    if not _ID.fullmatch(name):  # one such folder stops Minari from listing any
        raise UsageError(
            f"{folder} is among Minari's data sets, but {name!r} is not an id. Use the form "
            "name-v0 or namespace/name-v0, with only letters, digits, - and _."
        )
    return name
