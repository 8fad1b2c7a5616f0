"""A model's files, in a folder or on the Hugging Face hub. Only data is read, never code."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UsageError, import_extra

TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}
TEXT_FILES = (
    *("config.json", "generation_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("preprocessor_config.json", "processor_config.json"),
)
PROCESSOR_TEMPLATE = "chat_template.json"


@dataclasses.dataclass(frozen=True)
class Repository:
    """`revision` is the hub's commit, or None for a folder."""

    name: str
    folder: Path
    revision: str | None

    @staticmethod
    def open(name: str, revision: str | None = None) -> "Repository":
        """Fetches the small files alone, so that mistakes show before the weights arrive."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            return Repository(str(folder.resolve()), folder.resolve(), None)
        if folder.exists() or folder.is_absolute() or name.startswith("."):
            raise UsageError(f"{name} is not a folder. Name the one that holds config.json.")
        folder = _download(
            name, revision, [*TEXT_FILES, *TEMPLATE_FILES.values(), PROCESSOR_TEMPLATE]
        )
        return Repository(name, folder, folder.name)

    def weight_files(self) -> list[Path]:
        if self.revision is not None:
            _download(self.name, self.revision, ["model*.safetensors"])
        files = sorted(self.folder.glob("model*.safetensors"))
        if not files:
            raise UsageError(
                f"{self.name} has no model.safetensors. Pickled weights, such as "
                "pytorch_model.bin, are never opened: convert them to safetensors."
            )
        return files

    @contextlib.contextmanager
    def tensors(self) -> Iterator[Callable[[str, tuple[int, ...]], np.ndarray]]:
        """Gives a function that reads an array by its name, and checks its shape."""
        safetensors = import_extra("safetensors", "language")
        homes: dict[str, Any] = {}

        def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
            if name not in homes:
                raise UsageError(f"The weights of {self.name} lack {name}. Is a file missing?")
            tensor = homes[name].get_tensor(name)
            if tensor.shape != shape:
                raise UsageError(
                    f"{name} has shape {tensor.shape}, but config.json implies {shape}."
                )
            return tensor

        with contextlib.ExitStack() as stack:
            for path in self.weight_files():
                try:
                    file = stack.enter_context(safetensors.safe_open(path, "numpy"))
                except safetensors.SafetensorError as error:
                    raise UsageError(f"{path} is damaged or cut short ({error}).") from error
                homes |= dict.fromkeys(file.keys(), file)
            yield read

    def json(self, file: str, *, needed: bool = True) -> dict[str, Any]:
        if not needed and not (self.folder / file).exists():
            return {}
        try:
            content = json.loads((self.folder / file).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"Cannot read {file} of {self.name}: {error}.") from error
        if not isinstance(content, dict):
            raise UsageError(f"{file} of {self.name} must hold a JSON object.")
        return content


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    hub = import_extra("huggingface_hub", "language")
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UsageError(f"{name} is not a folder, and the hub did not give it: {cause}") from error
