"""`refexp serve` as a child process, for tests, benchmarks and notebooks."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from refexp.errors import InputError

_READY_PATTERN = re.compile(
    r"metrics: (\S+)\s.*?management: (\S+)\s.*?Ready on (\S+)\. ", re.DOTALL
)


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    log_path: Path
    metrics_url: str
    management_url: str  # of the list of models
    url: str


@contextmanager
def run_server(*options: str, environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Yield a ready server on a free port, and stop it afterwards. `options` are the command's."""
    command = [sys.executable, "-m", "refexp", "serve", "--port", "0", *options]
    with tempfile.NamedTemporaryFile(suffix=".log") as file:
        log_path = Path(file.name)
        with subprocess.Popen(command, stderr=file, env=environment) as process:
            try:
                while not (ready := _READY_PATTERN.search(log_path.read_text())):
                    if process.poll() is not None:
                        raise InputError(log_path.read_text())
                    time.sleep(0.1)
                yield Server(process, log_path, *ready.groups())
            finally:
                process.terminate()
