import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import examples

ROOT = Path(__file__).parents[1]
OLDEST = re.search(r'"jax>=([\d.]+)', (ROOT / "pyproject.toml").read_text())[1]


@pytest.mark.slow
@pytest.mark.parametrize("jax", [f"jax=={OLDEST}", "jax"], ids=["oldest", "newest"])
def test_a_clean_install_runs_the_readme_example(jax, tmp_path):
    """The newest JAX is the newest that this Python can have."""
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", ROOT, jax], check=True)
    printed = subprocess.check_output([python, "-I", "-c", examples(ROOT / "README.md")])
    assert float(printed) > 400
