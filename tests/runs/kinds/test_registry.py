import subprocess
import sys

import pytest

from jaxrl.runs.kinds.registry import kind_of


@pytest.mark.parametrize(
    ("asked", "kind"),
    [
        ({"learner": "grpo", "env": "CartPole-v1"}, "StandardKind"),
        ({"learner": "grpo", "model": "a/b"}, "LanguageKind"),
        ({"learner": "sft"}, "LanguageKind"),
        ({"design": "my.module:design"}, "TeachingKind"),
        ({"learner": "ppo", "sequence": "cartpoles"}, "ContinualKind"),
    ],
)
def test_a_request_finds_its_kind(asked, kind):
    assert type(kind_of([asked])).__name__ == kind


@pytest.mark.slow
def test_a_cartpole_run_imports_no_other_kind(tmp_path):
    script = """
import contextlib, sys
from jaxrl.cli import main
sizes = "steps=64", "num_envs=4", "rollout_length=8", "hidden=[]", "eval_episodes=1"
for command in (["train", "ppo", "CartPole-v1", *sizes, "--out", "run"], ["eval", "run"]):
    with contextlib.suppress(SystemExit):
        main(command)
print(*(name for name in sys.modules if name.startswith("jaxrl.")), file=open("modules", "w"))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "run" / "summary.json").exists()
    # That module only declares the commands `serve`, `chat` and `explore`.
    modules = set((tmp_path / "modules").read_text().split()) - {"jaxrl.cli.language"}
    parts = {part for name in modules for part in name.split(".")}
    assert "standard" in parts
    assert not parts & {"language", "teaching", "continual"}
