"""Tokens per second through `jaxrl serve`: one request, sixteen at once, and `generate` alone."""

import argparse
import concurrent.futures
import operator
import statistics
import tempfile
import time

import jax
import openai

from jaxrl import language, web
from jaxrl.language.serving.requests import Lengths
from jaxrl.language.serving.server import recording_server
from jaxrl.language.sql.schema import Database

CONCURRENT = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=15)
    args = parser.parse_args()

    model = language.load_model(args.model)
    model.agent.chat.stop_tokens = ()  # so that every reply has the same length
    prompts = (f"Write a story about {n} cats." for n in range(100, 10**6))  # none is cached

    def ask(prompt: str) -> int:
        messages = [{"role": "user", "content": prompt}]
        reply = client.chat.completions.create(model="", messages=messages, max_tokens=args.tokens)
        return reply.usage.completion_tokens

    def generate() -> int:
        language.generate(model, [next(prompts)], jax.random.key(0), reply_length=args.tokens)
        return args.tokens

    sides = {
        "generate": generate,
        "one request": lambda: ask(next(prompts)),
        f"{CONCURRENT} requests": lambda: sum(
            pool.map(ask, [next(prompts) for _ in range(CONCURRENT)])
        ),
    }
    rates: dict[str, list[float]] = {name: [] for name in sides}
    with tempfile.TemporaryDirectory() as folder:
        database = Database(f"{folder}/buffer.db", model.agent)
        with (
            recording_server(model, database, Lengths(8192, 1024), CONCURRENT) as app,
            web.serving(app) as url,
            concurrent.futures.ThreadPoolExecutor(CONCURRENT) as pool,
        ):
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="-")
            for _ in range(1 + args.repeats):
                for name, side in sides.items():
                    began = time.perf_counter()
                    rates[name].append(side() / (time.perf_counter() - began))
    for name, (_, *timed) in rates.items():  # the first turn compiles
        rate = statistics.median(timed)
        spread = f"{min(timed):.1f} to {max(timed):.1f}"
        ratio = statistics.median(map(operator.truediv, timed, rates["one request"][1:]))
        print(f"{name}: {rate:.1f} tokens/s ({spread}), {ratio:.2f}× the same turn's one request")


if __name__ == "__main__":
    main()
