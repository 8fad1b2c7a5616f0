"""Teach a 135M-parameter chat model to add, with GRPO and LoRA, in a minute or two on a CPU.

Accuracy is measured on 64 sums that training never shows.
"""

import argparse
import re
from pathlib import Path

import jax
from accuracy_plot import report

from jaxrl import language

# The model's own template would add a system turn.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOKENS = 4


def accuracy(reply: language.Reply) -> bool:
    """The first thing in the reply is the right integer."""
    given = re.match(r"\s*(\d+)", reply.text)
    return given is not None and int(given[1]) == reply.task.answer


def sums(*, held_out: bool) -> language.TaskSet:
    rows = [
        {"prompt": f"What is {a} + {b}?", "answer": a + b}
        for a in range(20)
        for b in range(20)
        if ((a + 1) * (b + 1) % 5 == 1) == held_out
    ]
    return language.TaskSet(language.read_tasks(rows), accuracy, prefix="The answer is")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/language_addition"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()

    model = language.load_model(args.model, chat_template=CHATML)
    learner = language.grpo(
        model,
        sums(held_out=False),
        iterations=1 if args.quick else 20,
        num_envs=32,
        group_size=8,
        rollout_length=TOKENS,
        lora_rank=8,
        lora_alpha=16,
        learning_rate=2e-4,
        weight_decay=0,
        remat=False,
    )
    train_key, eval_key = jax.random.split(jax.random.key(args.seed))
    state, metrics = learner.train(train_key)

    summary = {}
    for when, policy in (("before", model), ("after", learner.policy(state))):
        samples = 1 if args.quick else 6
        result = language.evaluate(
            policy,
            sums(held_out=True),
            eval_key,
            samples=samples,
            greedy=False,
            rollout_length=TOKENS,
            batch_size=96,
        )
        summary[f"accuracy_{when}"] = float(result.returns.mean())

    language.save_adapter(learner.policy(state), args.out / "adapter")
    report(args.out, "GRPO on addition", metrics["accuracy"], summary)


if __name__ == "__main__":
    main()
