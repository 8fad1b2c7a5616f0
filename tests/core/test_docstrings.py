import doctest
import inspect
import pydoc

import pytest

import jaxrl
from jaxrl.core.docstrings import described_arguments, shares_arguments
from tests.test_docs import ROOT, examples
from tools import docstrings


def test_shared_descriptions_fill_the_gaps_in_the_order_of_the_signature():
    @shares_arguments({"a": "shared a.", "b": "shared b.", "rest": "the rest.", "z": "unused."})
    def function(a, b, **rest):
        """Summary.

        Args:
            b: its own,
                on two lines.

        Returns:
            Nothing.
        """

    assert function.__doc__ == (
        "Summary.\n\nArgs:\n    a: shared a.\n    b: its own, on two lines.\n    **rest: the rest."
        "\n\nReturns:\n    Nothing."
    )


def test_a_variant_has_the_descriptions_of_its_base_but_not_of_what_it_leaves_out():
    sac, crossq = described_arguments(jaxrl.sac), described_arguments(jaxrl.crossq)
    assert crossq["buffer_size"] == sac["buffer_size"]
    assert sac.keys() - crossq.keys() == {
        "tau",
        "n_steps",
        "priority_exponent",
        "priority_correction",
    }


@pytest.mark.parametrize("value", [jaxrl.ppo, jaxrl.ddpg, jaxrl.tqc, jaxrl.sweep])
def test_help_shows_no_annotations_but_the_signature_keeps_them(value):
    shown = pydoc.render_doc(value, renderer=pydoc.plaintext)
    assert "Annotated" not in shown
    assert max(map(len, shown.splitlines())) <= 100
    assert all(x.annotation is not x.empty for x in inspect.signature(value).parameters.values())


def test_the_lint_names_each_gap():
    def function(a, b) -> int:
        """See docs/page.md.

        Args:
            a: described.
            c: gone.
        """

    assert list(docstrings.faults(function)) == [
        "does not describe b",
        "describes c, which it lacks",
        "does not say what it returns",
        "points to a page that an installed jaxrl lacks",
    ]


@pytest.mark.slow
def test_the_examples_in_docstrings_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, runner = {}, doctest.DocTestRunner()
    exec(examples(ROOT / "docs" / "api" / "index.md"), names)
    for name, value in docstrings.public().items():
        runner.run(doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, 0))
    assert runner.tries > 20
    assert runner.failures == 0
