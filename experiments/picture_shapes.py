"""Teach SmolVLM to say where the red shape is in generated pictures, with GRPO and LoRA.

Accuracy is measured on pictures that training never shows.
"""

import argparse
import random
import re
from pathlib import Path

import jax
from accuracy_plot import report
from PIL import Image, ImageDraw

from jaxrl import language

SIDES = ("left", "right")
QUESTION = "Is the red shape on the left or on the right?"
TOKENS = 2


def picture(side: int, rng: random.Random) -> Image.Image:
    image = Image.new("RGB", (128, 128), "white")
    draw = ImageDraw.Draw(image)
    for half, colour in ((side, "red"), (1 - side, rng.choice(["blue", "green", "orange"]))):
        size = rng.randrange(16, 40)
        x, y = 64 * half + rng.randrange(64 - size), rng.randrange(128 - size)
        rng.choice([draw.ellipse, draw.rectangle])((x, y, x + size, y + size), colour)
    return image


def accuracy(reply: language.Reply) -> bool:
    """The reply's first word is the side."""
    return re.findall(r"[a-z]+", reply.text.lower())[:1] == [reply.task.answer]


def pictures(count: int, seed: str) -> language.TaskSet:
    rng = random.Random(seed)
    rows = [
        {"prompt": QUESTION, "image": picture(n % 2, rng), "answer": SIDES[n % 2]}
        for n in range(count)
    ]
    return language.TaskSet(language.read_tasks(rows), accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/picture_shapes"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    count, iterations = (2, 1) if args.quick else (16, args.iterations)

    model = language.load_model(args.model, image_size=512)  # one tile
    sizes = {"num_envs": 16, "group_size": 8, "rollout_length": TOKENS, "iterations": iterations}
    tuning = {"lora_rank": 8, "lora_alpha": 16, "learning_rate": 3e-4, "remat": False}
    learner = language.grpo(model, pictures(count, "training"), **sizes, **tuning)
    state, metrics = learner.train(jax.random.key(args.seed))

    summary, held_out = {}, pictures(count, "held out")
    for when, policy in (("before", model), ("after", learner.policy(state))):
        sampling = {"samples": 16, "greedy": False, "rollout_length": TOKENS}
        result = language.evaluate(policy, held_out, jax.random.key(0), **sampling)
        summary[f"accuracy_{when}"] = float(result.returns.mean())
    language.save_adapter(learner.policy(state), args.out / "adapter")
    report(args.out, "GRPO on pictures", metrics["accuracy"], summary)


if __name__ == "__main__":
    main()
