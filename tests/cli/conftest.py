import os

import pytest

from jaxrl.cli import main


@pytest.fixture
def jaxrl(capsys, tmp_path, monkeypatch):
    """Run a command in this process: its exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XLA_FLAGS", os.getenv("XLA_FLAGS", ""))  # so that no command's flags leak

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
