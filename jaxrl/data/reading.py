"""Find a data set, and read it in whichever format it has."""

import os
import zlib
from pathlib import Path

from jaxrl.core.settings import Count, checked
from jaxrl.data import files
from jaxrl.data.assembling import join
from jaxrl.data.d4rl import read_d4rl
from jaxrl.data.dataset import Dataset
from jaxrl.data.minari import HDF5_FILE, read_minari
from jaxrl.errors import UsageError

Source = str | os.PathLike[str]
_BLOCK = 2**20


def minari_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()


def locate(source: Source) -> Path:
    """A D4RL file, or the folder with a Minari data set's `metadata.json`."""
    path = Path(source).expanduser()
    path = path if os.path.exists(path) else minari_root() / path
    if not os.path.exists(path):
        raise UsageError(
            f"There is no data set {source}, as a path or as a Minari id in {minari_root()}. "
            "`minari download ID` fetches one, and `jaxrl collect` records one."
        )
    if path.is_file():
        return path.parent if path.name in ("metadata.json", HDF5_FILE) else path
    for folder in (path / "data", path):
        if (folder / "metadata.json").is_file():
            return folder
    inside = sorted(path.glob("*/data/metadata.json")) + sorted(path.glob("*/*/data/metadata.json"))
    hint = f" Did you mean {inside[0].parents[1]}?" if inside else ""
    raise UsageError(f"{path} is not a Minari data set: data/metadata.json is missing.{hint}")


@checked()
def read(
    source: Source | tuple[Source, ...] | list[Source], *, max_steps: Count | None = None
) -> Dataset:
    """Load a data set onto the device, or several joined.

    Args:
        source: a Minari folder (HDF5, Arrow or Parquet), its id under `MINARI_DATASETS_PATH`, or a
            D4RL file.
        max_steps: the episodes' step limit, for a D4RL file that does not show where they end.

    Returns:
        The data set.
    """
    if isinstance(source, tuple | list):
        return join(*(read(each, max_steps=max_steps) for each in source))
    path = locate(source)
    return read_minari(path) if path.is_dir() else read_d4rl(path, max_steps)


def checksum(sources: list[Source]) -> str:
    """Text that changes with the bytes of the data sets' files."""
    total = 0
    for found in map(locate, sources):
        for path in sorted(found.rglob("*")) if found.is_dir() else [found]:
            if path.is_file() and not path.name.startswith("."):
                with files.blaming(path), path.open("rb") as file:
                    while block := file.read(_BLOCK):
                        total = zlib.crc32(block, total)
    return f"crc32-{total:08x}"
