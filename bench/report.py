"""A comparison with Rejax as a Markdown table and a chart."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Sides = dict[str, dict[str, Any]]
Ceiling = dict[str, float]  # see ceiling.py; empty if it was not measured
_COLUMNS = (
    *("Work", "Steps per second", "Ratio", "÷ 0.1.0", "Compiling, s", "Warm cache, s"),
    *("Peak memory, MiB", "Return", "Of the ceiling"),
)


def ratio(sides: Sides, other: str = "rejax") -> float:
    return sides["jaxrl"]["steps_per_second"] / sides[other]["steps_per_second"]


def row(name: str, sides: Sides, ceiling: Ceiling) -> str:
    since_release = f"{ratio(sides, 'release'):.2f}×" if "release" in sides else ""
    sides = {side: figures for side, figures in sides.items() if side != "release"}

    def pair(figure: str, style: str) -> str:
        cells = [format(x[figure], style) if figure in x else "–" for x in sides.values()]
        return " / ".join(cells) if set(cells) != {"–"} else ""

    operations = ceiling and sides.get("jaxrl", {}).get("operations")
    shares = [
        f"{x['steps_per_second'] * operations / ceiling['default']:.0%}"
        for x in sides.values()
        if operations
    ]
    is_small = all(abs(x.get("return", 0)) < 1 for x in sides.values())
    returns = pair("return", "z.2f" if is_small else "z.0f")
    name += "" if "jaxrl" in sides else " (Rejax alone)"
    cells = (
        *(name, pair("steps_per_second", ",.0f"), f"{ratio(sides):.2f}×" if len(sides) > 1 else ""),
        since_release,
        *(pair("compile_seconds", ".1f"), pair("warm_compile_seconds", ".1f")),
        *(pair("peak_mib", ",.0f"), returns.replace("-", "−"), " / ".join(shares)),
    )
    return f"| {' | '.join(cells)} |"


def _describe(ceiling: Ceiling) -> str:
    if not ceiling:
        return "no measured ceiling"
    default, exact = (f"{ceiling[x] / 1e9:,.0f} GFLOP/s" for x in ("default", "float32"))
    if ceiling["default"] == ceiling["float32"]:
        return f"a ceiling of {exact}"
    return (
        f"a ceiling of {default} at the default precision, which both sides use (TF32 on a recent "
        f"GPU, bfloat16 on a TPU); in true float32 it reaches {exact}"
    )


def table(results: dict[str, Sides], ceiling: Ceiling) -> str:
    first = next((side for sides in results.values() for side in sides.values()), None)
    if first is None:
        return f"No training was measured. The device has {_describe(ceiling)}."
    caption = (
        f"Device: {first['device']}, with {_describe(ceiling)}. "
        f"jax {first['jax']}; medians of {len(first['runs'])}. Pairs are jaxrl / Rejax."
    )
    header = [f"| {' | '.join(_COLUMNS)} |", "|---" * len(_COLUMNS) + "|"]
    return "\n".join([caption, "", *header, *(row(*item, ceiling) for item in results.items())])


def chart(results: dict[str, Sides], path: Path) -> None:
    ratios = {name: ratio(sides) for name, sides in results.items() if len(sides) > 1}
    figure = Figure(figsize=(7, 1 + 0.3 * len(ratios)), layout="constrained")
    axis = figure.add_subplot(xlabel="steps per second, jaxrl ÷ Rejax")
    axis.bar_label(axis.barh(list(ratios), list(ratios.values())), fmt="%.1f×", padding=2)
    axis.axvline(1, color="black", linewidth=1)
    axis.invert_yaxis()
    axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def write(
    results: dict[str, Sides], ceiling: Ceiling, out: Path, name: str, notes: Sequence[str] = ()
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    everything = {"ceiling": ceiling, "cases": results, "notes": notes}
    (out / f"{name}.json").write_text(json.dumps(everything, indent=2))
    (out / f"{name}.md").write_text("\n\n".join([table(results, ceiling), *notes]) + "\n", "utf-8")
    chart(results, out / f"{name}.png")


def record(results: dict[str, Sides], ceiling: Ceiling, docs: Path) -> None:
    page, marker = docs / "performance.md", "<!-- speed -->"
    section = f"{marker}\n{table(results, ceiling)}\n{marker}"
    page.write_text(re.sub(f"(?s){marker}.*{marker}", lambda _: section, page.read_text()))
    chart(results, docs / "speed.png")
