"""A design's assessment as files: statistics, every step, and a picture of the traces."""

import csv
import io
from pathlib import Path

import numpy as np

from jaxrl.runs.logs.callbacks import as_text
from jaxrl.runs.storage import folder, processes
from jaxrl.teaching import Assessment

EPISODES = 16


def write(assessment: Assessment, out: Path) -> None:
    """Write `summary.json`, `traces.csv` and `traces.png`."""
    from jaxrl.runs.kinds.teaching import plots  # training does not wait for matplotlib

    if processes.is_first():
        out.mkdir(parents=True, exist_ok=True)
        folder.replace_file(out / "traces.csv", _table(assessment))
        plots.plot_assessment(assessment, out=out / "traces.png")
        folder.write_json(out / "summary.json", assessment.summary())


def _table(assessment: Assessment) -> str:
    text = io.StringIO()
    writer, names = csv.writer(text), np.array([as_text(name) for name in assessment.skills])
    for number, (scenario, trace) in enumerate(assessment.traces.items()):
        episode, step = np.nonzero(trace.live.T)
        endings = {
            x: trace.figures.get(x, np.zeros_like(trace.reward)) for x in ("success", "failure")
        }
        columns = {"skill": names[trace.skill], "reward": trace.reward, **endings, **trace.action}
        columns |= {f"reward/{name}": x for name, x in trace.member_rewards.items()}
        columns |= {f"sensor/{name}": x for name, x in trace.sensors.items()}
        columns |= {f"set_point/{name}": x[..., 0] for name, x in trace.set_points.items()}
        if number == 0:
            writer.writerow(["scenario", "episode", "step", *map(as_text, columns)])
        rows = zip(episode, step + 1, *(x[step, episode] for x in columns.values()), strict=True)
        writer.writerows([as_text(scenario), *row] for row in rows)
    return text.getvalue()
