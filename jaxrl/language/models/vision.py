"""SmolVLM's frozen vision tower: SigLIP, a pixel shuffle and a projection (Marafioti et al. 2025).

It runs outside the language model's programs, once for each image, and is in no checkpoint.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrl.agents.products import Precision
from jaxrl.core import PyTree
from jaxrl.errors import UsageError
from jaxrl.language.models import images
from jaxrl.language.models.precision import matmul_precision, numbers, project, stored
from jaxrl.language.models.repository import Repository

# In a list of tokens, the place of an image's next embedding. No model can write it.
PICTURE = 2**30
IMAGE_TOKEN, _AROUND = "<image>", "<fake_token_around_image>"
_ROOT, _PROJECTION = "model.vision_model.", "model.connector.modality_projection.proj.weight"
_MOST_TILES_ACROSS = 6  # the tokenizer has a name for each
_CACHED_IMAGES = 256


class _Sizes(NamedTuple):
    """Under the names of config.json, with the defaults of transformers."""

    hidden_size: int = 1152
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 16
    image_size: int = 224
    patch_size: int = 32
    layer_norm_eps: float = 1e-6
    scale_factor: int = 2

    @property
    def side(self) -> int:
        return self.image_size // self.patch_size

    @property
    def block(self) -> dict[str, tuple[int, ...]]:
        """Each module's weight. Its bias has the first axis."""
        width, inner = self.hidden_size, self.intermediate_size
        attention = {f"self_attn.{x}_proj": (width, width) for x in ("q", "k", "v", "out")}
        rest = {"mlp.fc1": (inner, width), "mlp.fc2": (width, inner)}
        return {"layer_norm1": (width,), "layer_norm2": (width,), **attention, **rest}


class Vision:
    """Turns images into embeddings of the language model's `width`."""

    def __init__(
        self, repository: Repository, width: int, dtype: Precision, edge: int | None
    ) -> None:
        config, processor = map(repository.json, ("config.json", "preprocessor_config.json"))
        given = config.get("vision_config", {}) | {"scale_factor": config.get("scale_factor", 2)}
        self._sizes = _Sizes(**{name: given[name] for name in _Sizes._fields if name in given})
        self._repository, self._width, self._dtype = repository, width, dtype
        self.token: int = config.get("image_token_id", 128_257)
        tile = self._sizes.image_size
        is_split = processor.get("do_image_splitting", True)
        self.edge = edge or (processor.get("size", {}).get("longest_edge") if is_split else tile)
        if not self.edge or self.edge > _MOST_TILES_ACROSS * tile:
            raise UsageError(f"Give an image_size of at most {_MOST_TILES_ACROSS * tile} pixels.")
        self._mean, self._std = (
            np.float32(processor.get(x, 0.5)) for x in ("image_mean", "image_std")
        )
        self.embeddings = functools.lru_cache(_CACHED_IMAGES)(self._embeddings)

    def markup(self, image: str) -> str:
        """The text that stands for an image, with an `IMAGE_TOKEN` for each of its embeddings."""
        columns, rows = images.grid(image, self.edge, self._sizes.image_size)
        tile = IMAGE_TOKEN * (self._sizes.side // self._sizes.scale_factor) ** 2
        lines = [
            "".join(f"{_AROUND}<row_{row + 1}_col_{x + 1}>{tile}" for x in range(columns)) + "\n"
            for row in range(rows)
        ]
        parts = "".join(lines) + "\n" if rows * columns > 1 else ""
        return f"{parts}{_AROUND}<global-img>{tile}{_AROUND}"

    def table(self, sequences: Sequence[Sequence[str]]) -> np.ndarray:
        """`[sequences, rows, width]`, padded to a power of two so that compilations are few."""
        nothing = np.zeros((0, self._width), np.float32)
        own = [np.concatenate([nothing, *map(self.embeddings, x)]) for x in sequences]
        rows = 1 << (max(map(len, own)) - 1).bit_length()
        return np.stack([np.pad(x, ((0, rows - len(x)), (0, 0))) for x in own])

    def _embeddings(self, image: str) -> np.ndarray:
        tiles = images.tiles(image, self.edge, self._sizes.image_size)
        pixels = ((x / np.float32(255) - self._mean) / self._std for x in tiles)
        return np.concatenate([_embed(self._weights, x, self._sizes, self._dtype) for x in pixels])

    def read(self) -> dict[str, np.ndarray]:
        """The tower's arrays, by their names in Hugging Face's files."""
        sizes, width = self._sizes, self._sizes.hidden_size
        modules: PyTree = {
            "embeddings.patch_embedding": (width, 3, sizes.patch_size, sizes.patch_size)
        }
        modules |= {"post_layernorm": (width,)}
        for layer in range(sizes.num_hidden_layers):
            modules |= {f"encoder.layers.{layer}.{x}": shape for x, shape in sizes.block.items()}
        shapes: PyTree = {f"{_ROOT}{name}.weight": shape for name, shape in modules.items()}
        shapes |= {f"{_ROOT}{name}.bias": shape[:1] for name, shape in modules.items()}
        shapes[f"{_ROOT}embeddings.position_embedding.weight"] = sizes.side**2, width
        shapes[_PROJECTION] = self._width, width * sizes.scale_factor**2
        with self._repository.tensors() as read:
            return {name: read(name, shape) for name, shape in shapes.items()}

    @functools.cached_property
    def _weights(self) -> PyTree:
        flat = {name.removeprefix(_ROOT): stored(x, self._dtype) for name, x in self.read().items()}
        layers = range(self._sizes.num_hidden_layers)
        names = [f"{module}.{kind}" for module in self._sizes.block for kind in ("weight", "bias")]
        stacks = {x: np.stack([flat.pop(f"encoder.layers.{n}.{x}") for n in layers]) for x in names}
        return jax.device_put(flat | {"layers": stacks})


@functools.partial(jax.jit, static_argnums=(2, 3))
def _embed(weights: PyTree, pixels: Array, sizes: _Sizes, dtype: Precision) -> Array:
    """From one `[pixels, pixels, 3]` tile to `[(side / scale)², width]`."""

    def linear(own: PyTree, name: str, x: Array) -> Array:
        weight = own[f"{name}.weight"]
        return project(x, weight.reshape(len(weight), -1), dtype) + numbers(own[f"{name}.bias"])

    def norm(own: PyTree, name: str, x: Array) -> Array:
        x = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=sizes.layer_norm_eps)
        return x * numbers(own[f"{name}.weight"]) + numbers(own[f"{name}.bias"])

    def block(x: Array, own: PyTree) -> tuple[Array, None]:
        y, heads = norm(own, "layer_norm1", x), (len(x), sizes.num_attention_heads, -1)
        query, key, value = (linear(own, f"self_attn.{n}_proj", y).reshape(heads) for n in "qkv")
        with jax.default_matmul_precision(matmul_precision(dtype)):
            mixed = jax.nn.dot_product_attention(query, key, value, implementation="xla")
        x += linear(own, "self_attn.out_proj", mixed.reshape(x.shape))
        inner = jax.nn.gelu(linear(own, "mlp.fc1", norm(own, "layer_norm2", x)))
        return x + linear(own, "mlp.fc2", inner), None

    side, patch, scale = sizes.side, sizes.patch_size, sizes.scale_factor
    patches = pixels[: side * patch, : side * patch].reshape(side, patch, side, patch, 3)
    patches = patches.transpose(0, 2, 4, 1, 3).reshape(side**2, -1)
    x = linear(weights, "embeddings.patch_embedding", patches)
    x += numbers(weights["embeddings.position_embedding.weight"])
    x = norm(weights, "post_layernorm", jax.lax.scan(block, x, weights["layers"])[0])
    squares = x.reshape(side // scale, scale, side // scale, -1).swapaxes(1, 2)
    return project(squares.reshape((side // scale) ** 2, -1), weights[_PROJECTION], dtype)
