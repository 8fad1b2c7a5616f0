"""A comparison with Rejax as a Markdown table and a chart."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Sides = dict[str, dict[str, Any]]
_COLUMNS = (
    *("Work", "Steps per second", "Ratio", "Compiling, s", "Warm cache, s"),
    *("Peak memory, MiB", "Return", "Of the ceiling"),
)


def ratio(sides: Sides) -> float:
    return sides["jaxrl"]["steps_per_second"] / sides["rejax"]["steps_per_second"]


def row(name: str, sides: Sides, ceiling: float) -> str:
    def pair(figure: str, style: str) -> str:
        return " / ".join(
            format(x[figure], style) for x in sides.values() if figure in sides["jaxrl"]
        )

    operations = sides["jaxrl"].get("operations")
    shares = [
        f"{x['steps_per_second'] * operations / ceiling:.0%}" for x in sides.values() if operations
    ]
    cells = (
        *(name, pair("steps_per_second", ",.0f"), f"{ratio(sides):.2f}×" if len(sides) > 1 else ""),
        *(pair("compile_seconds", ".1f"), pair("warm_compile_seconds", ".1f")),
        *(pair("peak_mib", ",.0f"), pair("return", "z.0f").replace("-", "−"), " / ".join(shares)),
    )
    return f"| {' | '.join(cells)} |"


def table(results: dict[str, Sides], ceiling: float) -> str:
    first = next(iter(results.values()))["jaxrl"]
    caption = (
        f"Device: {first['device']}, with a ceiling of {ceiling / 1e9:,.0f} GFLOP/s. "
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


def write(results: dict[str, Sides], ceiling: float, out: Path, name: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.json").write_text(json.dumps({"ceiling": ceiling, "cases": results}, indent=2))
    (out / f"{name}.md").write_text(table(results, ceiling) + "\n")
    chart(results, out / f"{name}.png")
    print(f"\n{table(results, ceiling)}\n\nThe table, the chart and every run are in {out}.")


def record(results: dict[str, Sides], ceiling: float, docs: Path) -> None:
    page, marker = docs / "performance.md", "<!-- speed -->"
    section = f"{marker}\n{table(results, ceiling)}\n{marker}"
    page.write_text(re.sub(f"(?s){marker}.*{marker}", lambda _: section, page.read_text()))
    chart(results, docs / "speed.png")
