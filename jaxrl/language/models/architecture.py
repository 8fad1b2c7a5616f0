"""The sizes and options of a decoder, from a Hugging Face `config.json`."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxrl.core.settings import Count, coerce
from jaxrl.errors import UsageError

_LAYOUTS = ("llama", "qwen2", "qwen3")
VISION_LAYOUT = "idefics3"  # SmolVLM's: one of those, behind a vision tower
ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
FEED_FORWARD = ("gate_proj", "up_proj", "down_proj")


@dataclasses.dataclass(frozen=True)
class Architecture:
    vocabulary: int
    width: int
    inner_width: int
    layers: int
    heads: int
    key_heads: int
    head_width: int
    positions: int
    norm_epsilon: float
    frequencies: tuple[float, ...]  # of the rotary embedding
    tied: bool
    biased: tuple[str, ...]  # the projections that have a bias
    norms_heads: bool
    root: str = "model"  # of the arrays' names in Hugging Face's files

    @staticmethod
    def of(config: dict[str, Any]) -> "Architecture":
        if config.get("model_type") == VISION_LAYOUT:
            own = {
                name: config.get(name) for name in ("tie_word_embeddings", "quantization_config")
            }
            text = Architecture.of({"model_type": "llama"} | config.get("text_config", {}) | own)
            return dataclasses.replace(text, root="model.text_model")
        _refuse_unsupported(config)

        def count(name: str, usual: int | None = None) -> int:
            return coerce(f"config.json's {name}", config.get(name) or usual, Count)

        layout, heads = config["model_type"], count("num_attention_heads")
        head_width = count("head_dim", 128 if layout == "qwen3" else count("hidden_size") // heads)
        biased = (
            ATTENTION[:3] if layout == "qwen2" else ATTENTION * bool(config.get("attention_bias"))
        )
        return Architecture(
            vocabulary=count("vocab_size"),
            width=count("hidden_size"),
            inner_width=count("intermediate_size"),
            layers=count("num_hidden_layers"),
            heads=heads,
            key_heads=count("num_key_value_heads", heads),
            head_width=head_width,
            positions=count("max_position_embeddings", 2048),
            norm_epsilon=config.get("rms_norm_eps", 1e-6),
            frequencies=tuple(_frequencies(config, head_width).tolist()),
            tied=config.get("tie_word_embeddings", False),
            biased=biased + FEED_FORWARD * bool(config.get("mlp_bias")),
            norms_heads=layout == "qwen3",
        )

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """Each linear layer of a block, as `(outputs, inputs)`."""
        queries, keys = self.heads * self.head_width, self.key_heads * self.head_width
        outputs = queries, keys, keys, self.width, self.inner_width, self.inner_width, self.width
        inputs = *[self.width] * 3, queries, self.width, self.width, self.inner_width
        return dict(zip(ATTENTION + FEED_FORWARD, zip(outputs, inputs, strict=True), strict=True))

    @property
    def block_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """The arrays of one block, by module and by Hugging Face's name."""
        shapes: dict[str, dict[str, tuple[int, ...]]] = {
            name: {"weight": shape, **({"bias": shape[:1]} if name in self.biased else {})}
            for name, shape in self.projections.items()
        }
        norms = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], self.width)
        norms |= dict.fromkeys(["q_norm", "k_norm"] * self.norms_heads, self.head_width)
        return shapes | {name: {"weight": (size,)} for name, size in norms.items()}

    @property
    def outer_shapes(self) -> dict[str, tuple[int, ...]]:
        table = self.vocabulary, self.width
        shapes = {"embed_tokens": table, "norm": (self.width,)}
        return shapes if self.tied else shapes | {"lm_head": table}

    def stored_name(self, module: str, layer: int | None = None) -> str:
        """Where a module's arrays are in Hugging Face's files, up to `.weight`."""
        if layer is None:
            return module if module == "lm_head" else f"{self.root}.{module}"
        parent = "mlp." if module in FEED_FORWARD else "" if "layernorm" in module else "self_attn."
        return f"{self.root}.layers.{layer}.{parent}{module}"


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    usual = {"rope_theta": config.get("rope_theta", 1e4), "rope_type": given.get("type", "default")}
    return usual | given


def _refuse_unsupported(config: dict[str, Any]) -> None:
    if config.get("model_type") not in _LAYOUTS:
        raise UsageError(
            f"The architecture {config.get('model_type')!r} is not supported. "
            f"The model_type in config.json must be one of {', '.join(_LAYOUTS)} "
            f"or {VISION_LAYOUT}."
        )
    rope_type, activation = _rope(config)["rope_type"], config.get("hidden_act", "silu")
    for present, feature in (
        (activation != "silu", f"the activation {activation!r}"),
        (rope_type not in ("default", "linear", "llama3"), f"the rope type {rope_type!r}"),
        (config.get("use_sliding_window"), "sliding-window attention"),
        (config.get("quantization_config"), "quantised weights"),
    ):
        if present:
            raise UsageError(f"This model uses {feature}, which is not supported.")


def _frequencies(config: dict[str, Any], head_width: int) -> np.ndarray:
    rope = _rope(config)
    plain = float(rope["rope_theta"]) ** -(np.arange(0, head_width, 2) / head_width)
    if rope["rope_type"] == "default":
        return plain
    if rope["rope_type"] == "linear":
        return plain / rope["factor"]
    # Llama 3 slows the waves that turn few times within its first context, and keeps the quick.
    turns = rope["original_max_position_embeddings"] * plain / (2 * math.pi)
    bounds = rope["low_freq_factor"], rope["high_freq_factor"]
    return plain * np.interp(turns, bounds, (1 / rope["factor"], 1))
