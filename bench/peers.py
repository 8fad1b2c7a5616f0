"""Each side of a comparison runs in a process of its own, and a peer in its own environment."""

import contextlib
import json
import subprocess
import threading
import time
import venv
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
_RELEASE = "1bca1fd"
Worker = subprocess.Popen[str]


class WorkerError(Exception):
    """A side failed, or ran out of time."""


def install(folder: Path, requirements: Sequence[str]) -> Path:
    """The Python of a virtual environment that has these."""
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


def rejax() -> Path:
    """The Python that has Rejax, with this one's JAX and Brax."""
    shared = ["jax", "jaxlib", "ml-dtypes", "flax", "optax"]
    shared += ["brax", "mujoco", "mujoco-mjx", "navix"]
    pinned = ["rejax==0.1.3", "gymnax==0.0.9", "six", *(f"{x}=={version(x)}" for x in shared)]
    return install(ROOT / ".venv-rejax", pinned)


def cuda(base_python: str) -> tuple[Path, Path]:
    """The Python that can compile for a GPU, and a folder with Rejax for it to import."""
    folder = ROOT / ".venv-h100"
    if not folder.exists():
        subprocess.run([base_python, "-m", "venv", folder], check=True)
    own = "--constraint", str(ROOT / "constraints.txt"), "--editable", f"{ROOT}[language]"
    python = install(folder, [*own, "jax[cuda13]==0.11.2", "decorator", "dm-tree", "gast", "six"])
    if not (folder / "rejax").exists():  # apart, as its gymnax is another
        apart = "rejax==0.1.3", "gymnax==0.0.9", "distrax==0.1.9", "tfp-nightly"
        install(folder, ["--no-deps", "--target", str(folder / "rejax"), *apart])
    return python, folder / "rejax"


def release() -> Path:
    """A folder with the source of release 0.1.0, from this clone's history."""
    folder = ROOT / "build" / "release-0.1.0"
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", _RELEASE, "jaxrl"], cwd=ROOT)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def importing(folder: Path, *command: Any) -> list[Any]:
    """The command, with the packages in a folder ahead of the installed ones."""
    return ["env", f"PYTHONPATH={folder}", *command]


def hugging_face() -> Path:
    """The Python that has PyTorch, transformers, PEFT and TRL."""
    pinned = ["torch==2.13.0", "transformers==5.27.1", "peft==0.22.0", "trl==1.20.0", "pillow"]
    return install(ROOT / ".venv-trl", pinned)


def take_turns(
    commands: dict[str, Sequence[Any]], repeats: int, seconds: float | None = None
) -> dict[str, dict[str, Any]]:
    """Each side's first line of JSON and, as `runs`, its answer to each seed.

    Only one side works at a time, and they swap who goes first. Given `seconds`, they are killed
    once those have passed.
    """
    deadline = None if seconds is None else time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        workers, results = {}, {}
        for side, command in commands.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            workers[side] = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            results[side] = _reply(workers[side], None, deadline) | {"runs": []}
        for seed in range(repeats):
            for side in sorted(workers, reverse=seed % 2 == 1):
                results[side]["runs"].append(_reply(workers[side], seed, deadline))
    return results


def _reply(process: Worker, request: int | None, deadline: float | None) -> dict[str, Any]:
    if request is not None:
        print(request, file=process.stdin, flush=True)
    timer = threading.Timer(None if deadline is None else deadline - time.monotonic(), process.kill)
    timer.start()
    try:
        line = process.stdout.readline()
    finally:
        timer.cancel()
    if line.endswith("\n"):
        return json.loads(line)
    if deadline is not None and time.monotonic() >= deadline:
        raise WorkerError("ran out of time")
    raise WorkerError(f"stopped with exit code {process.wait()}; its error is in the log")
