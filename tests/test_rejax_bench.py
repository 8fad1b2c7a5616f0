"""The bookkeeping of the comparison with Rejax, with its workers mocked."""

import importlib
import json
import sys
from pathlib import Path

import pytest


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Release 0.1.0 has no Navix, and every side fails at DQN."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "bench")
    module = importlib.import_module("compare_rejax")

    def take_turns(commands, repeats, seconds):
        case = json.loads(commands["jaxrl"][-1])
        if case["learner"] == "dqn" or ("release" in commands and "navix" in case["env"]):
            raise module.peers.WorkerError("failed")
        return {side: {"device": "cpu", "jax": "0", "runs": [{"seconds": 1}]} for side in commands}

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["", f"--out={tmp_path}", *arguments])
        module.main()

    monkeypatch.setattr(module, "ceiling", dict)
    monkeypatch.setattr(module.peers, "rejax", Path)
    monkeypatch.setattr(module.peers, "release", Path)
    monkeypatch.setattr(module.peers, "take_turns", take_turns)
    return run


def sides_measured(folder):
    return [set(x) for x in json.loads((folder / "rejax.json").read_text())["cases"].values()]


def test_the_release_sits_out_a_suite_that_it_lacks(compare, tmp_path):
    compare("--release", "--only", "hopper", "Navix")
    assert sides_measured(tmp_path) == [{"jaxrl", "rejax", "release"}, {"jaxrl", "rejax"}]


def test_a_failure_keeps_the_rows_before_it(compare, tmp_path):
    with pytest.raises(Exception, match="failed"):
        compare("--only", "SAC", "DQN")
    assert sides_measured(tmp_path) == [{"jaxrl", "rejax"}]


def test_a_name_that_matches_nothing_lists_the_cases(compare, capsys):
    with pytest.raises(SystemExit):
        compare("--only", "Pong")
    assert "SAC, Pendulum, batch 256" in capsys.readouterr().err
