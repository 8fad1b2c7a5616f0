"""Train each preset on five seeds, and print the table of docs/performance.md."""

import argparse
import statistics
import tempfile

import jaxrl
from jaxrl.runs.resolve import catalogue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the presets whose names contain this")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    print("| Preset | Steps | Median | Worst | Best | Seconds |\n|---|---|---|---|---|---|")
    for preset in (name for name in catalogue()["presets"] if args.only in name):
        with tempfile.TemporaryDirectory() as folder:
            summaries = [
                jaxrl.run(*preset.split(), seed=n, out=f"{folder}/{n}", progress=False).summary
                for n in range(args.seeds)
            ]
        returns = [summary["eval_return"] for summary in summaries]
        scores = " | ".join(f"{pick(returns):.1f}" for pick in (statistics.median, min, max))
        seconds = statistics.median(summary["train_seconds"] for summary in summaries)
        print(f"| `{preset}` | {summaries[0]['steps']:,} | {scores} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
