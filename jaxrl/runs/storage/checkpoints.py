"""Orbax checkpoints, as flat dicts of host arrays, so that they open on any devices.

Each is a folder named for its step count. Arrays are stored under their paths in the tree, with a
checksum each; nothing is pickled. Packed arrays are stored as the trees that they stand for, so
the format does not depend on how a state is laid out in memory.
"""

import contextlib
import dataclasses
import importlib
import logging
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxrl.core import PyTree
from jaxrl.core.devices.packing import packed_like, unpacked
from jaxrl.errors import UsageError, logger

Notes = dict[str, Any]
AFTER_FULL_DISK = (
    "Earlier checkpoints are intact: free some space, then run the same command to continue."
)
# In a template, stands for an array of bytes of any length.
ANY_BYTES = np.zeros(1, np.uint8)
_CHUNK_BYTES = 2**24  # TensorStore holds an encoded copy of each chunk that it is writing


class MismatchError(UsageError):
    """A checkpoint is sound, but holds other arrays than those asked for."""


class _DamagedError(Exception):
    pass


class _Uncopied(np.ndarray):
    """Orbax copies each array in case it changes during a save. Here the caller waits."""

    def __deepcopy__(self, memo: Any) -> Any:
        return np.asarray(self)


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def steps(self) -> list[int]:
        """The step counts that have a checkpoint, newest first."""
        found = [path.name for path in self.folder.glob("*")]
        return sorted((int(name) for name in found if name.isdecimal()), reverse=True)

    def save(self, steps: int, tree: PyTree, notes: Notes, keep: int, again: bool = False) -> None:
        """Add a checkpoint whole or not at all, and only then drop the oldest.

        With `again`, it takes the place of a sound one of the same steps.
        """
        arrays = {
            name: np.asarray(leaf) for name, leaf in _named(unpacked(tree)).items() if leaf.size
        }
        checksums = {name: _checksum(array) for name, array in arrays.items()}
        partial = self.folder.absolute() / "partial"
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            metadata = {"checksums": checksums, "notes": notes}
            with _without_logged_tracebacks():
                _checkpointer().save(
                    partial / "new", _save_request(arrays), custom_metadata=metadata
                )
            if again:
                (self.folder / str(steps)).rename(partial / "replaced")
            # Any that are not older were passed over as damaged; they are set aside, not deleted.
            for stale in [n for n in self.steps() if n >= steps]:
                shutil.rmtree(self.folder / f"damaged-{stale}", ignore_errors=True)
                (self.folder / str(stale)).rename(self.folder / f"damaged-{stale}")
            (partial / "new").rename(self.folder / str(steps))
            for old in self.steps()[keep:]:
                (self.folder / str(old)).rename(partial / str(old))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).split(" [")[0]
            raise OSError(
                f"Could not save a checkpoint in {self.folder} ({cause}). {AFTER_FULL_DISK}"
            ) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def is_sound(self, steps: int) -> bool:
        path = self.folder.absolute() / str(steps)
        try:
            checksums, _ = _read_index(path)
            _read_arrays(path, checksums)
        except _DamagedError:
            return False
        return True

    def restore(self, template: PyTree, under: str = "") -> tuple[PyTree, Notes]:
        """The newest sound checkpoint. With `under`, only the subtree at that dotted path."""
        for steps in self.steps():
            try:
                tree, notes = _read(self.folder.absolute() / str(steps), unpacked(template), under)
                return packed_like(template, tree), notes
            except _DamagedError as error:
                logger.warning(
                    "The checkpoint %s is damaged (%s); falling back to the one before.",
                    self.folder / str(steps),
                    error,
                )
        if self.steps():
            raise UsageError(
                f"Every checkpoint in {self.folder} is damaged. Restore the folder from a backup, "
                "or move it away to start again."
            )
        raise UsageError(f"{self.folder} holds no checkpoint yet.")


def import_orbax() -> ModuleType:
    """That is slow, so a run does it while its programs compile."""
    return importlib.import_module("orbax.checkpoint")


def _checkpointer() -> Any:
    ocp = import_orbax()
    # Each process reads for itself and one writes for all, so Orbax must not wait for the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _save_request(arrays: dict[str, np.ndarray]) -> Any:
    ocp = import_orbax()
    return ocp.args.PyTreeSave(
        {name: array.view(_Uncopied) for name, array in arrays.items()},
        dict.fromkeys(arrays, ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES)),
        ocdbt_target_data_file_size=_CHUNK_BYTES,
    )


@contextlib.contextmanager
def _without_logged_tracebacks() -> Iterator[None]:
    """Orbax logs a failed write's traceback and then raises it, which would bury our message."""

    def keep(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logging.getLogger("absl").addFilter(keep)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(keep)


def _named(tree: PyTree) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


@contextlib.contextmanager
def _as_damage(part: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # Orbax raises many kinds for a file that is cut short or missing
        raise _DamagedError(f"its {part} cannot be read") from error


def _read_index(path: Path) -> tuple[dict[str, int], Notes]:
    with _as_damage("index"):
        metadata = _checkpointer().metadata(path).custom_metadata
        return metadata["checksums"], metadata["notes"]


def _read_arrays(path: Path, checksums: dict[str, int]) -> dict[str, np.ndarray]:
    ocp = import_orbax()
    as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in checksums}
    request = ocp.args.PyTreeRestore(dict.fromkeys(checksums, 0), as_numpy, partial_restore=True)
    with _as_damage("arrays"):
        arrays = _checkpointer().restore(path, request) if checksums else {}
    if wrong := [name for name in checksums if _checksum(arrays[name]) != checksums[name]]:
        raise _DamagedError(f"{wrong[0]} fails its checksum")
    return arrays


def _read(path: Path, template: PyTree, under: str) -> tuple[PyTree, Notes]:
    checksums, notes = _read_index(path)
    wanted = _named({under: template} if under else template)
    stored = [name for name, leaf in wanted.items() if leaf.size]
    present = {name for name in checksums if f"{name}.".startswith(f"{under}." if under else "")}
    moved = _moved_statistics(set(stored), present)
    present = present - set(moved.values()) | set(moved)
    # The sums since the last row follow the metrics, which a release may add to or rename.
    if odd := {x for x in present ^ set(stored) if not x.startswith("progress.tallies.")}:
        verb = "has an unexpected" if min(odd) in present else "has no"
        raise MismatchError(f"{path} {verb} {min(odd)}: it was saved with another agent.")
    sources = {name: moved.get(name, name) for name in stored if name in present}
    found = _read_arrays(path, {source: checksums[source] for source in sources.values()})
    arrays = {name: found[source] for name, source in sources.items()}
    leaves = [_as_leaf(path, name, arrays.get(name), like) for name, like in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves), notes


def _moved_statistics(wanted: set[str], present: set[str]) -> dict[str, str]:
    """Release 0.1.0 kept a Flax module's `batch_stats` under `frozen`, and not under `stats`."""
    new, old = (
        sorted(name for name in names if ".batch_stats." in name)
        for names in (wanted - present, present - wanted)
    )
    return dict(zip(new, old, strict=True)) if len(new) == len(old) else {}


def _as_leaf(path: Path, name: str, array: np.ndarray | None, like: Any) -> Any:
    if array is None:  # a new metric, or an empty array, which Orbax cannot hold
        return np.zeros(like.shape, like.dtype)
    leaf = np.asarray(array, like.dtype)
    if like is not ANY_BYTES and leaf.shape != like.shape:
        raise MismatchError(
            f"{name} has shape {leaf.shape} in {path}, but {like.shape} is needed: "
            "it was saved with another agent or env."
        )
    return leaf
