"""What transformers makes of a model. It runs in that library's own virtual environment.

transformers_side.py tiny FOLDER                      write small random models and their logits
transformers_side.py tiny_vision FOLDER               the same for SmolVLM's layout
transformers_side.py answer MODEL ADAPTER|- CHATS OUT   tokens, logits and greedy text, as .npz
"""

import json
import sys
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

SIZES = {
    "vocab_size": 128,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
    "eos_token_id": 2,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LAYOUTS = {
    "llama": {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 16},
}


def saved(model: torch.nn.Module, folder: Path) -> None:
    for weight in model.parameters():
        if weight.ndim == 1:  # norms start at 1 and biases at 0, which would hide mistakes
            weight += 0.2 * torch.randn_like(weight)
    model.to(torch.bfloat16).save_pretrained(folder)


def tiny_vision(parent: str) -> None:
    torch.manual_seed(0)
    folder, loader = Path(parent, "idefics3"), transformers.AutoModelForImageTextToText
    tower = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    tower |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4, "initializer_range": 0.2}
    text = SIZES | {"model_type": "llama", "pad_token_id": 0}
    parts = {"vision_config": tower, "text_config": text, "image_token_id": 3, "pad_token_id": 0}
    saved(loader.from_config(transformers.Idefics3Config(**parts, initializer_range=0.2)), folder)
    sizes = {"size": {"longest_edge": 48}, "max_image_size": {"longest_edge": 16}}
    processor = transformers.Idefics3ImageProcessorPil(**sizes)
    processor.save_pretrained(folder)
    image = np.random.default_rng(0).integers(256, size=(20, 37, 3), dtype=np.uint8)
    pixels = processor([image], return_tensors="pt")["pixel_values"]
    tokens = torch.randint(4, 128, (1, 6 * pixels.shape[1]))
    tokens.view(-1, 6)[:, 1:5] = 3
    logits = loader.from_pretrained(folder, dtype="float32")(tokens, pixel_values=pixels).logits[0]
    np.savez(folder / "outputs.npz", tokens=tokens[0], logits=logits, image=image)


def tiny(folder: str) -> None:
    for layout, own in LAYOUTS.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(layout, **SIZES, **own)
        saved(transformers.AutoModelForCausalLM.from_config(config), Path(folder, layout))
        model = transformers.AutoModelForCausalLM.from_pretrained(
            Path(folder, layout), dtype="float32"
        )
        tokens = torch.randint(3, 128, (1, 24))
        greedy = model.generate(tokens, max_new_tokens=12, do_sample=False)[0, 24:]
        logits = model(tokens).logits[0]
        np.savez(
            Path(folder, layout, "outputs.npz"), tokens=tokens[0], logits=logits, greedy=greedy
        )


def answer(name: str, adapter: str, chats: str, out: str) -> None:
    sees = transformers.AutoConfig.from_pretrained(name).model_type == "idefics3"
    tokenizer = (
        transformers.AutoProcessor if sees else transformers.AutoTokenizer
    ).from_pretrained(name)
    loader = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(name, dtype="float32")
    if adapter != "-":
        model = peft.PeftModel.from_pretrained(model, adapter)
    results = {}
    for number, chat in enumerate(json.loads(Path(chats).read_text())):
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        tokens = inputs["input_ids"][0]
        greedy = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0, len(tokens) :]
        results[f"tokens_{number}"], results[f"logits_{number}"] = tokens, model(**inputs).logits[0]
        results[f"text_{number}"] = tokenizer.decode(greedy, skip_special_tokens=True)
    np.savez(out, **results)


if __name__ == "__main__":
    with torch.no_grad():
        {"tiny": tiny, "tiny_vision": tiny_vision, "answer": answer}[sys.argv[1]](*sys.argv[2:])
