"""Exit statuses for a closed pipe and for Ctrl-C, in real processes."""

import os
import signal
import subprocess
import sys

import pytest

INTERRUPT_ON_IMPORT = """
import signal, sys

module, exception = sys.argv[1:]

class Finder:
    def find_spec(self, name, *_):
        if name == module:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if exception == "KeyboardInterrupt":
                    raise
            raise ImportError("initialization failed")  # as an interrupted extension module does

sys.meta_path.insert(0, Finder())
from refexp.cli import main

main(["find", "photo.jpg", "cup"])
"""


@pytest.mark.parametrize(
    ("module", "exception"),
    [("typer", "KeyboardInterrupt"), ("numpy", "KeyboardInterrupt"), ("numpy", "ImportError")],
)
def test_interrupt_during_import_exits_quietly(module, exception):
    result = subprocess.run(
        [sys.executable, "-c", INTERRUPT_ON_IMPORT, module, exception],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # ignored under nohup
    )

    assert (result.returncode, result.stderr.strip()) == (130, "")


@pytest.mark.parametrize("options", [["--json"], []], ids=["json", "table"])
def test_closed_pipe_exits_with_141(tmp_path, options):
    (tmp_path / "evaluation").mkdir()
    (tmp_path / "evaluation" / "scores.json").write_text('{"model": "a", "started_from": null}')
    reader, writer = os.pipe()
    os.close(reader)

    command = [sys.executable, "-m", "refexp", "scores", tmp_path, *options]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)

    assert (result.returncode, result.stderr) == (141, "")
