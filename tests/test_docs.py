import re
import subprocess
import sys
from pathlib import Path

import pytest

from jaxrl.runs.catalogue import catalogue
from tools import api

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text(examples(page))
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_links_lead_somewhere():
    """`make docs` checks the manual's anchors too, but does not see the pages at the top."""
    for page in PAGES:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_page_is_in_the_navigation():
    listed = re.findall(r'"([\w./]+\.md)"', (ROOT / "zensical.toml").read_text())
    docs = ROOT / "docs"
    assert sorted(listed) == sorted(str(x.relative_to(docs)) for x in docs.rglob("*.md"))
    assert {x.stem for x in (docs / "api").iterdir()} == {"index", *api.packages()}


def test_every_learner_and_named_objective_has_its_formula():
    named = catalogue()
    for page, kind in {"algorithms.md": "learners", "recipes.md": "objectives"}.items():
        text = (ROOT / "docs" / "reference" / page).read_text()
        first_cells = " ".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE))
        assert [name for name in named[kind] if f"`{name}`" not in first_cells] == []
