import json
import subprocess
import sys
from pathlib import Path

import pytest

FILES = sorted((Path(__file__).parents[1] / "experiments").glob("*.py"))
SCRIPTS = [path for path in FILES if "__main__" in path.read_text()]


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_each_script_writes_a_summary_and_a_plot(script, tmp_path):
    subprocess.run([sys.executable, script, "--quick", "--out", "out"], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "out" / "summary.json").read_text())
    assert list((tmp_path / "out").glob("*.png"))
