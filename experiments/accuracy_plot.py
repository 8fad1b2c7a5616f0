"""What the language experiments end with. It is no experiment itself."""

import json
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt


def report(out: Path, title: str, curve: Sequence[float], summary: dict[str, float]) -> None:
    before, after = summary["accuracy_before"], summary["accuracy_after"]
    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    axes.plot(range(len(curve)), curve, alpha=0.6, label="training batches")
    axes.plot([0, len(curve)], [before, after], "o", label="held-out tasks")
    axes.set(xlabel="updates", ylabel="sampled accuracy", ylim=(0, 1.02), title=title)
    axes.legend(frameon=False)
    figure.savefig(out / "accuracy.png", dpi=150)
    (out / "summary.json").write_text(json.dumps(summary, indent=2))
    print(f"Held-out accuracy: {before:.2f} before, {after:.2f} after. The results are in {out}.")
