"""What an accelerator is given computes what a CPU does, in little memory."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import language
from jaxrl.core.devices import tuning
from jaxrl.language.models import attention, decoding, sampling
from jaxrl.language.models.attention import KeyValues
from jaxrl.language.models.model import Lora, configured, trainable
from jaxrl.language.models.next_token import Sampling
from tests.language import tiny
from tests.probes import close

PROMPTS = sampling.left_padded([[7, 8, 9, 10, 11], [5, 6]])


def lowered(policy, platform, key):
    limits = np.full((2, 3), 12, np.int32)
    traced = sampling._sample.trace(policy, PROMPTS, limits, key, 12, (), False)
    return traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "lora", "most_bytes"),
    [("float32", Lora(2, 2.0), 2**32), ("bfloat16", None, 2**32), ("bfloat16", Lora(2, 2.0), 0)],
)
def test_an_accelerator_draws_the_same_replies(dtype, lora, most_bytes, monkeypatch, key):
    def replies():
        policy = language.load_model(tiny.folder(), dtype=dtype)  # a new one is traced anew
        policy = configured(policy, lora=lora, sampling=Sampling(top_p=0.8))
        variables = trainable(policy, key)
        moved = variables._replace(params=jax.tree.map(lambda x: x + 0.01, variables.params))
        limits, stops = [12, 12, 1, 12, 9, 10], tuple(range(0, 128, 32))
        return sampling.sample(policy._replace(variables=moved), PROMPTS, limits, key, 12, stops)

    expected = replies()
    monkeypatch.setattr(decoding, "_MOST_UNSTACKED_BYTES", most_bytes)
    assert {1, 12} < {len(reply.tokens) for reply in expected}
    with tuning.using(tuning.ACCELERATOR):
        drawn = replies()
    for got, reply in zip(drawn, expected, strict=True):
        assert got.tokens == reply.tokens
        close(got.log_probs, reply.log_probs, 1e-5 if dtype == "float32" else 0.02)


def test_the_cache_is_bfloat16_and_held_as_bits_only_on_a_cpu(key):
    policy = tiny.model(dtype="bfloat16")
    sizes = policy.agent.architecture
    cache = rf"tensor<\d+x2x3x{sizes.key_heads}x12x{sizes.head_width}x(\w+)>"
    for platform, dtype in {"cpu": "ui16", "cuda": "bf16", "tpu": "bf16"}.items():
        assert set(re.findall(cache, lowered(policy, platform, key))) == {dtype}


@pytest.mark.parametrize(("dtype", "precision"), [("float32", "HIGHEST"), ("bfloat16", "DEFAULT")])
def test_only_a_float32_model_asks_for_full_precision(dtype, precision, key):
    policy = configured(tiny.model(dtype=dtype), lora=Lora(2, 2.0))
    text = lowered(policy._replace(variables=trainable(policy, key)), "cuda", key)
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert {"HIGHEST" if "HIGHEST" in line else "DEFAULT" for line in products} == {precision}
    assert not any("algorithm" in line for line in products)  # older cards lack some


def test_attention_comes_in_blocks_with_the_same_gradient(monkeypatch, key):
    query = jax.random.normal(key, (2, 201, 4, 6))
    seen = KeyValues(*jax.random.normal(jax.random.fold_in(key, 1), (2, 2, 208, 2, 6)))
    real = jnp.arange(208) >= jnp.array([[0], [5]])

    def gradient():
        def loss(query, seen):
            return jnp.sin(attention.over_sequences(query, seen, real, "float32")).sum()

        compiled = jax.jit(jax.grad(loss, (0, 1))).lower(query, seen).compile()
        return compiled(query, seen), compiled.memory_analysis().temp_size_in_bytes

    whole, _ = gradient()
    monkeypatch.setattr(attention, "_MOST_SCORES", 2 * 4 * 8 * 208)
    blocked, held = gradient()
    jax.tree.map(lambda a, b: close(a, b, 1e-4), blocked, whole)
    assert held < 4 * 2 * 4 * 201 * 208 / 2
