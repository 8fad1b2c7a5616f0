"""Train an agent that knows nothing of jaxrl, through `jaxrl serve`.

The model must pass an item's name to a tool, and then report the number that the tool gives.
Accuracy is measured on items that training never shows.
"""

import argparse
import concurrent.futures
import contextlib
import itertools
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import openai
from accuracy_plot import report

CHATML = (  # the model's own template would add a system turn
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ITEMS = re.findall(
    r"\w+",
    "apples pears lemons eggs nails screws books pens cups plates chairs lamps shoes hats socks "
    "coats boxes ropes keys coins towels spoons forks knives bricks tiles pipes wires maps clocks "
    "drums bells rings belts bags jars seeds beans nuts toys",
)
TASKS, SAMPLES = 2, 8


def episode(client: openai.OpenAI, item: str, seed: int) -> tuple[list[str], dict[str, float]]:
    """The agent. Its tool searches the stock for the words of the model's first reply."""
    stock = {item: random.Random(f"{item} {seed // SAMPLES}").randrange(10, 100)}
    question = f"Search the stock for {item}. What is the search word?"
    messages = [{"role": "user", "content": question}]
    first = client.chat.completions.create(model="", messages=messages, max_tokens=6, seed=seed)
    words = re.findall(r"[a-z]+", first.choices[0].message.content.lower())
    found = next((stock[word] for word in words if word in stock), "none")
    result = {"role": "tool", "content": f"The count is {found}. What is the count?"}
    messages += [first.choices[0].message, result]
    second = client.chat.completions.create(model="", messages=messages, max_tokens=7, seed=seed)
    is_right = re.findall(r"\d+", second.choices[0].message.content)[:1] == [str(stock[item])]
    return [first.id, second.id], {"looked_up": found != "none", "accuracy": is_right}


def train(client: openai.OpenAI, items: list[str], iterations: int, seed: int) -> list[float]:
    """Each batch's accuracy."""
    curve = []
    server, rng = client.with_options(base_url=client.base_url.join("/")), random.Random(seed)

    def rewarded(item: str, seed: int) -> float:
        ids, parts = episode(client, item, seed)
        feedback = {"msg_ids": ids, "reward": sum(parts.values()), "task_id": item}
        server.post("/feedback", body=feedback, cast_to=object)
        return parts["accuracy"]

    for iteration in range(1, iterations + 1):
        chosen = [item for item in rng.sample(items, TASKS) for _ in range(SAMPLES)]
        first = rng.randrange(10**6) * len(chosen)
        with concurrent.futures.ThreadPoolExecutor(len(chosen)) as pool:
            curve.append(statistics.mean(pool.map(rewarded, chosen, itertools.count(first))))
        server.post("/commit", cast_to=object)
        print(f"Iteration {iteration}: accuracy {curve[-1]:.2f}", flush=True)
        deadline = time.monotonic() + 1800
        while server.get("/health", cast_to=object)["version"] < iteration:
            if time.monotonic() > deadline:
                sys.exit("The trainer has published no new weights.")
            time.sleep(0.2)
    return curve


def accuracy(client: openai.OpenAI, items: list[str], samples: int) -> float:
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        played = list(pool.map(lambda x: episode(client, x[1], x[0]), enumerate(items * samples)))
    return sum(parts["accuracy"] for _, parts in played) / len(played)


@contextlib.contextmanager
def jaxrl(*words: object, **pipes: int) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", "jaxrl", *map(str, words)]
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/tool_agent"), help="a new folder")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--iterations", type=int, default=12)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    if (args.out / "run").exists():
        parser.error(f"{args.out} holds a run already. Name another --out.")

    iterations, samples = (1, 1) if args.quick else (args.iterations, 8)
    settings = {"model": args.model, "model.chat_template": json.dumps(CHATML), "buffer": "sql"}
    settings |= {"iterations": iterations, "num_envs": TASKS * SAMPLES, "group_size": SAMPLES}
    settings |= {"rollout_length": 128, "lora_rank": 8, "lora_alpha": 16, "learning_rate": 5e-4}
    words = [f"{name}={value}" for name, value in settings.items()]
    run, held_out = args.out / "run", ITEMS[::5]
    with jaxrl("train", "grpo", *words, "--seed", args.seed, "--out", run, "--quiet") as trainer:
        while not (run / "buffer.db").exists():
            if trainer.poll() is not None:
                sys.exit(trainer.returncode)
            time.sleep(0.2)
        with jaxrl("serve", run, "--port=0", stderr=subprocess.PIPE) as server:
            url = next(x[0] for line in server.stderr if (x := re.search(r"http://\S+/v1", line)))
            client = openai.OpenAI(base_url=url, api_key="-")
            summary = {"accuracy_before": accuracy(client, held_out, samples)}
            curve = train(client, [x for x in ITEMS if x not in held_out], iterations, args.seed)
            summary["accuracy_after"] = accuracy(client, held_out, samples)
        trainer.wait()
    report(args.out, "An agent with a tool", curve, summary)


if __name__ == "__main__":
    main()
