"""Optional places for the logs. Each member is one run there, which a resumed training reopens."""

import re
import time
import uuid
import zlib
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError, import_extra
from jaxrl.runs.config.settings import storable
from jaxrl.runs.logs.callbacks import OptionalLog, Row
from jaxrl.runs.logs.member import Member
from jaxrl.runs.storage import folder


def _id_file(member: Member, tracker: str) -> Path:
    path = member.folder / tracker / f"{member.index}.id"
    path.parent.mkdir(exist_ok=True)
    return path


def _settings(member: Member) -> dict[str, Any]:
    return {name: storable(value) for name, value in member.config.items()}


def _for_mlflow(name: str) -> str:
    """It refuses most punctuation, and names that read as odd paths: `pass@1` is `pass_x40_1`."""
    odd = r"[^\w\-. /]|(?<![^/])[./]|/$|_(?=x[0-9a-f]+_)"
    spelled = re.sub(odd, lambda found: f"_x{ord(found[0]):x}_", name)
    return spelled if len(spelled) <= 250 else f"{spelled[:240]}_{zlib.crc32(name.encode()):08x}"


class WandbLog(OptionalLog):
    """Log to Weights & Biases, whose environment variables work too.

    Args:
        **init: arguments for `wandb.init`.
    """

    def __init__(self, **init: Any) -> None:
        self._wandb, self._init = import_extra("wandb", "wandb"), init
        self._runs: dict[int, Any] = {}

    def start(self, member: Member, steps: int) -> None:
        path = _id_file(member, "wandb")
        if not path.exists():
            folder.replace_file(path, uuid.uuid4().hex)
        usual = {"dir": member.folder, "group": member.folder.resolve().name, "name": member.label}
        own = {"id": path.read_text(), "resume": "allow", "reinit": "create_new"}
        try:
            run = self._runs[member.index] = self._wandb.init(**usual | self._init | own)
        except self._wandb.Error as error:
            raise UsageError(
                f"Weights & Biases: {error} WANDB_MODE=offline needs no login."
            ) from error
        run.config.update(_settings(member), allow_val_change=True)

    def log(self, member: Member, row: Row) -> None:
        self._runs[member.index].log(row, step=row["steps"])  # it drops steps that it has

    def finish(self, member: Member, result: dict[str, Any]) -> None:
        run = self._runs.pop(member.index)
        run.summary["final"] = result
        run.finish()

    def close(self) -> None:
        while self._runs:
            self._runs.popitem()[1].finish(exit_code=1)


class MlflowLog(OptionalLog):
    """Log to MLflow.

    Args:
        experiment: the experiment's name.
        tracking_uri: by default that of `MLFLOW_TRACKING_URI`.
    """

    def __init__(self, experiment: str = "jaxrl", tracking_uri: str | None = None) -> None:
        self._mlflow = import_extra("mlflow", "mlflow")
        self._client, self._experiment = self._mlflow.MlflowClient(tracking_uri), experiment
        self._runs: dict[int, tuple[str, int]] = {}  # the id, and the last step that it has

    def start(self, member: Member, steps: int) -> None:
        path, client = _id_file(member, "mlflow"), self._client
        if not path.exists():
            known = client.get_experiment_by_name(self._experiment)
            parent = known.experiment_id if known else client.create_experiment(self._experiment)
            name = f"{member.folder.resolve().name} {member.label}"
            run = client.create_run(parent, run_name=name).info.run_id
            pairs = ((_for_mlflow(k), str(v)) for k, v in _settings(member).items())
            client.log_batch(run, params=[self._mlflow.entities.Param(*pair) for pair in pairs])
            folder.replace_file(path, run)
        run = path.read_text()
        client.update_run(run, status="RUNNING")
        self._runs[member.index] = run, client.get_run(run).data.metrics.get("steps", -1)

    def log(self, member: Member, row: Row) -> None:
        run, logged = self._runs[member.index]
        if row["steps"] > logged:
            now, metric = int(1000 * time.time()), self._mlflow.entities.Metric
            metrics = [metric(_for_mlflow(k), x, now, row["steps"]) for k, x in row.items()]
            self._client.log_batch(run, metrics)

    def finish(self, member: Member, result: dict[str, Any]) -> None:
        run, _ = self._runs.pop(member.index)
        self._client.log_metric(run, "final/eval_return", result["eval_return"])
        self._client.set_terminated(run)

    def close(self) -> None:
        while self._runs:
            self._client.set_terminated(self._runs.popitem()[1][0], "KILLED")
