"""The table of compare_rejax.py on a GPU or TPU, with the cluster simulator and token sampling.

Rejax is measured too if `--rejax` names the Python of an environment with it and the same JAX.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import report
from cases import ACCELERATOR_CASES
from compare_rejax import ceiling, measure


def tokens_per_second(model: str, replies: int, length: int) -> float:
    import jax
    import numpy as np

    from jaxrl import language
    from jaxrl.language.sampling import sample

    policy, prompts = language.load_model(model), np.ones((replies, 32), np.int32)
    for seed in range(2):  # the first compiles
        began = time.perf_counter()
        sample(policy, prompts, [length] * replies, jax.random.key(seed), length, stops=())
    return replies * length / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rejax", type=Path, help="such as .venv-rejax/bin/python; not on a TPU")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="or, with no network, a folder",
    )
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # both sides hold the card at once
    most, results = ceiling(), {}
    for name, case in ACCELERATOR_CASES.items():
        if args.quick:
            case = case | {"steps": 1024, "num_envs": min(case["num_envs"], 8)}
            case |= {"runs": min(case["runs"], 2)} if "runs" in case else {}
        has_peer = args.rejax and not case["env"].startswith("cluster/")
        pythons = {"jaxrl": Path(sys.executable)} | ({"rejax": args.rejax} if has_peer else {})
        results[name] = measure(case, pythons, args.repeats)
        print(report.row(name, results[name], most), flush=True)
    report.write(results, most, args.out, "accelerator")
    replies, length = (2, 4) if args.quick else (256, 128)
    speed = tokens_per_second(args.model, replies, length)
    line = f"{args.model} samples {speed:,.0f} tokens per second, in {replies} replies of {length}."
    print(line)
    with (args.out / "accelerator.md").open("a") as page:
        print(f"\n{line}", file=page)


if __name__ == "__main__":
    main()
