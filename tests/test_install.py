"""Installs into empty environments, without the constraints file."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.test_docs import examples

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST = re.search(r"jax>=([\d.]+)", " ".join(PROJECT["dependencies"]))[1]
MODULES = {
    "gymnasium": "gymnasium",
    "fmu": "fmpy",
    "optuna": "optuna",
    "onnx": "jax2onnx",
    "language": "tokenizers, safetensors, huggingface_hub, jinja2, pyarrow, math_verify",
    "serve": "starlette, uvicorn, sqlalchemy, openai",
    "postgres": "psycopg",
    "offline": "h5py, pyarrow",
    "wandb": "wandb",
    "mlflow": "mlflow",
    "playground": "mujoco_playground",
    **{suite: suite for suite in ("jumanji", "craftax", "pgx", "navix", "jaxmarl")},
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a program of a new virtual environment, outside the checkout."""
    monkeypatch.delenv("PYTHONPATH")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)

    def run(program, *arguments, code=0):
        command = [tmp_path / "venv" / "bin" / program, *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return result

    return run


def assert_whole_and_learns(run, tmp_path):
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/jaxrl")
    shipped = "py.typed", "*.pyi", "*.yaml"
    for path in (path for pattern in shipped for path in (ROOT / "jaxrl").rglob(pattern)):
        assert (installed / path.relative_to(ROOT / "jaxrl")).exists(), path
    run("jaxrl", "train", "ppo", "CartPole-v1", "--out", "trained")
    assert json.loads((tmp_path / "trained" / "summary.json").read_text())["eval_return"] >= 475


def test_a_wheel_with_the_oldest_jax_and_no_extras(run, tmp_path):
    run("pip", "wheel", "--no-deps", ROOT)
    run("pip", "install", *tmp_path.glob("jaxrl-*.whl"), f"jax=={OLDEST}")
    assert_whole_and_learns(run, tmp_path)
    assert float(run("python", "-c", examples(ROOT / "README.md")).stdout) > 400

    export = "jaxrl", "export", "trained", "--format", "onnx"
    assert "pip install '.[onnx]'" in run(*export, code=2).stderr
    run("pip", "install", f"{ROOT}[onnx]")
    run(*export)
    assert list(tmp_path.glob("trained/export/*.onnx"))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_a_git_url_with_every_extra_and_the_newest_jax_for_this_python(run, tmp_path):
    assert set(PROJECT["optional-dependencies"]) == {*MODULES, "cuda", "tpu", "dev"}
    # The pip that comes with Python 3.11 refuses `name @ URL` unless the URL has a host.
    run("pip", "install", f"jaxrl[{','.join(MODULES)}] @ git+file://localhost{ROOT}")
    run("pip", "check")
    run("python", "-c", f"import jaxrl.language, {', '.join(MODULES.values())}")
    assert_whole_and_learns(run, tmp_path)
