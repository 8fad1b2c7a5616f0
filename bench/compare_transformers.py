"""Check a model against transformers in float32: as loaded, and as saved after training."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import peers
from PIL import Image, ImageDraw

import jaxrl
from jaxrl import language
from jaxrl.language.models.chat import images_of

CHATS = [
    [{"role": "user", "content": "What is 17 + 25?"}],
    [
        {"role": "system", "content": "Réponds en français."},
        {"role": "user", "content": "Name a colour.  Thanks! 🙂"},
        {"role": "assistant", "content": "Bleu."},
        {"role": "user", "content": "And 2,024 more?\n\tdef f(x): return x"},
    ],
]


def chats_for(policy: jaxrl.Policy, folder: Path) -> list[Any]:
    """A model that sees is shown a wide picture, which it cuts into four tiles and a whole."""
    if not policy.agent.chat.vision:
        return CHATS
    picture = Image.new("RGB", (500, 110), "white")
    ImageDraw.Draw(picture).ellipse((40, 10, 130, 100), "red")
    picture.save(path := folder / "circle.png")
    parts = [{"type": "image", "path": str(path)}, {"type": "text", "text": "What is this?"}]
    return [[{"role": "user", "content": parts}]]


def compare(label: str, policy: jaxrl.Policy, model: object, adapter: object, folder: Path) -> None:
    chats = chats_for(policy, folder)
    (folder / "chats.json").write_text(json.dumps(chats))
    files = folder / "chats.json", folder / "theirs.npz"
    side = Path(__file__).parent / "transformers_side.py"
    subprocess.run([peers.hugging_face(), side, "answer", model, adapter, *files], check=True)
    theirs, texts = np.load(files[1]), language.generate(policy, chats, reply_length=24)
    for number, chat in enumerate(chats):
        tokens = policy.agent.chat.opening(chat)
        same_tokens = (
            policy.agent.chat.encode(policy.agent.chat.decode(tokens))
            == theirs[f"tokens_{number}"].tolist()
        )
        logits = language.logits(policy, tokens, images_of(chat))
        gap = np.abs(logits - theirs[f"logits_{number}"]).max()
        same_text = texts[number] == theirs[f"text_{number}"]
        print(f"{label}, chat {number}: {same_tokens=}, {same_text=}, logits within {gap:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args = parser.parse_args()

    base = language.load_model(args.model, dtype="float32")
    examples = language.TaskSet(language.read_tasks([{"prompt": CHATS[0], "answer": "Seven."}]))
    learner = language.sft(
        base, examples, iterations=3, num_envs=1, lora_rank=4, lora_alpha=8, learning_rate=1e-3
    )
    trained = learner.policy(learner.train(jax.random.key(0))[0])
    tokens = base.agent.chat.opening(CHATS[0])
    moved = np.abs(language.logits(trained, tokens) - language.logits(base, tokens)).max()
    print(f"Training moved the logits by {moved:.1f}.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compare("base", base, args.model, "-", folder)
        compare("merged", trained, language.save_model(trained, folder / "model"), "-", folder)
        adapter = language.save_adapter(trained, folder / "adapter")
        compare("adapter", trained, args.model, adapter, folder)


if __name__ == "__main__":
    main()
