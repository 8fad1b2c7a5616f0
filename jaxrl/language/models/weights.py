"""Models from and to Hugging Face's files."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl.agents.products import Precision
from jaxrl.core import Policy, PyTree, Variables
from jaxrl.core.devices import sharding
from jaxrl.core.docstrings import plain_signature
from jaxrl.core.settings import Count, checked
from jaxrl.errors import UsageError, import_extra
from jaxrl.language.models.architecture import VISION_LAYOUT, Architecture
from jaxrl.language.models.chat import Chat
from jaxrl.language.models.model import LanguageModel, model_of
from jaxrl.language.models.precision import numbers, stored
from jaxrl.language.models.repository import TEMPLATE_FILES, TEXT_FILES, Repository
from jaxrl.language.models.vision import Vision

PathLike = str | os.PathLike


@checked()
def open_model(
    name: PathLike,
    *,
    dtype: Precision = "bfloat16",
    revision: str | None = None,
    chat_template: str | None = None,
    thinking: bool | None = None,
    image_size: Count | None = None,
) -> LanguageModel:
    """All of a model but its weights. The arguments are those of `load_model`."""
    repository = Repository.open(os.fspath(name), revision)
    config = repository.json("config.json")
    architecture, sees = Architecture.of(config), config["model_type"] == VISION_LAYOUT
    if image_size and not sees:
        raise UsageError(f"image_size is for a model with a vision tower, and {name} has none.")
    vision = Vision(repository, architecture.width, dtype, image_size) if sees else None
    chat = Chat(repository, chat_template, thinking, vision)
    return LanguageModel(repository, architecture, chat, dtype)


@plain_signature
def load_model(
    name: PathLike,
    *,
    dtype: Precision = "bfloat16",
    revision: str | None = None,
    chat_template: str | None = None,
    thinking: bool | None = None,
    image_size: Count | None = None,
    mesh: Mesh | None = None,
) -> Policy:
    """Load a Llama, Qwen2, Qwen3 or SmolVLM model.

    Args:
        name: its name on the Hugging Face hub, or a folder.
        dtype: the dtype of frozen weights and of matrix-multiply inputs. All else is float32.
        revision: a branch, tag or commit on the hub.
        chat_template: Jinja text, in place of the model's own.
        thinking: the template's `enable_thinking`, which Qwen3 has.
        image_size: the pixels of the longer edge that images are scaled to; by default the model's.
        mesh: split the weights over these devices as they load.

    Returns:
        The model as a policy, with its tokenizer and chat template.
    """
    options: Any = {"chat_template": chat_template, "thinking": thinking, "image_size": image_size}
    model = open_model(name, dtype=dtype, revision=revision, **options)
    return with_weights(model, mesh)


def with_weights(model: LanguageModel, mesh: Mesh | None = None) -> Policy:
    sizes, stored_name = model.architecture, model.architecture.stored_name
    with model.repository.tensors() as read:

        def placed(shape: tuple[int, ...], *names: str) -> jax.Array:
            arrays = [stored(read(name, shape), model.dtype) for name in names]
            stacked = np.stack(arrays) if ".layers." in names[0] else arrays[0]
            return sharding.spread(mesh, stacked)

        weights: PyTree = {
            module: placed(shape, f"{stored_name(module)}.weight")
            for module, shape in sizes.outer_shapes.items()
        }
        weights["layers"] = {
            module: {
                kind: placed(
                    shape, *(f"{stored_name(module, n)}.{kind}" for n in range(sizes.layers))
                )
                for kind, shape in shapes.items()
            }
            for module, shapes in sizes.block_shapes.items()
        }
    return Policy(model, Variables(frozen={"weights": weights}))


def save_model(policy: Policy, folder: PathLike, dtype: Precision | None = None) -> Path:
    """Write a folder that transformers and `load_model` open, with any adapter merged in.

    Args:
        policy: a model from `load_model`, or a trained policy.
        folder: where to write it.
        dtype: the weights' dtype; by default the model's. bfloat16 rounds small changes away, so
            pass `"float32"` to keep them.

    Returns:
        The folder.
    """
    model, decoder = model_of(policy), model_of(policy).decoder(policy.variables)
    dtype, folder = dtype or model.dtype, _output_folder(folder, model)
    stored_name = model.architecture.stored_name
    tensors = {
        f"{stored_name(module)}.weight": np.asarray(numbers(decoder.weights[module], dtype))
        for module in model.architecture.outer_shapes
    }
    for module, arrays in decoder.weights["layers"].items():
        for kind, stacked in arrays.items():
            whole = numbers(stacked)
            if kind == "weight" and (lora := decoder.adapter.get(module)):
                change = jnp.matmul(lora["lora_B"], lora["lora_A"], precision="highest")
                whole += decoder.block.adapter_scale * change
            for layer, array in enumerate(np.asarray(whole.astype(dtype))):
                tensors[f"{stored_name(module, layer)}.{kind}"] = array
    if model.chat.vision:
        tensors |= {
            name: x.astype(jnp.dtype(dtype)) for name, x in model.chat.vision.read().items()
        }
    _write_tensors(tensors, folder / "model.safetensors")
    for file in TEXT_FILES:
        if (model.repository.folder / file).exists():
            shutil.copyfile(model.repository.folder / file, folder / file)
    config = model.repository.json("config.json") | {"dtype": dtype, "torch_dtype": dtype}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    generation = model.repository.json("generation_config.json", needed=False)
    generation["eos_token_id"] = list(model.chat.stop_tokens) or None
    (folder / "generation_config.json").write_text(json.dumps(generation, indent=2))
    for name, template in model.chat.templates.items():
        (folder / TEMPLATE_FILES[name]).parent.mkdir(exist_ok=True)
        (folder / TEMPLATE_FILES[name]).write_text(template, "utf-8")
    return folder


def save_adapter(policy: Policy, folder: PathLike) -> Path:
    """Write the LoRA adapter alone, in PEFT's layout.

    Args:
        policy: a policy that was trained with LoRA.
        folder: where to write it.

    Returns:
        The folder.
    """
    model, adapter = model_of(policy), dict(policy.variables.params).get("adapter")
    if model.lora is None or adapter is None:
        raise UsageError("This model has no LoRA adapter: use save_model.")
    folder, stored_name = _output_folder(folder, model), model.architecture.stored_name
    tensors = {
        f"base_model.model.{stored_name(module, layer)}.{kind}.weight": array
        for module, arrays in adapter.items()
        for kind, stacked in arrays.items()
        for layer, array in enumerate(np.asarray(stacked))
    }
    _write_tensors(tensors, folder / "adapter_model.safetensors")
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.repository.name,
        "revision": model.repository.revision,
        "r": model.lora.rank,
        "lora_alpha": model.lora.alpha,
        "target_modules": sorted(adapter),
    }
    if model.chat.vision:  # whose layers have the same names
        config["target_modules"] = rf".*text_model.*\.({'|'.join(sorted(adapter))})"
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2))
    return folder


def _output_folder(folder: PathLike, model: LanguageModel) -> Path:
    path = Path(folder)
    if path.resolve() == model.repository.folder.resolve() or any(path.glob("model-*.safetensors")):
        raise UsageError(f"{path} holds the base model, or another. Name a new folder.")
    path.mkdir(parents=True, exist_ok=True)
    return path


def _write_tensors(tensors: dict[str, np.ndarray], path: Path) -> None:
    partial = path.with_suffix(".partial")
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    import_extra("safetensors.numpy", "language").save_file(contiguous, partial, {"format": "pt"})
    partial.replace(path)
