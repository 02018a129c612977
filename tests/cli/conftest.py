from typing import NamedTuple

import pytest

import refexp
from refexp.cli import main


class CliResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run `refexp` in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CliResult(exit_info.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def model(tiny_run):
    return ("--model", tiny_run / "bundle")


@pytest.fixture
def run_rejected(cli, monkeypatch):
    """Return a function that expects exit status 2 before the model loads, and returns stderr."""

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(refexp, "load", lambda *_, **__: pytest.fail("the model was loaded"))
            result = cli(*arguments)
        assert (result.status, result.stdout) == (2, "")
        return result.stderr

    return run
