"""Files through which the gateway and a worker communicate, bypassing TorchServe.

A large response is a file, because TorchServe decodes a batch's responses from the start whenever
another chunk arrives, which would take minutes. A cancellation is a marker file, because
TorchServe cannot remove a job from its queue.
"""

import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

SPOOL_DIRECTORY_VARIABLE = "REFEXP_SPOOL"
SPOOL_HEADER = "x-refexp-spool"  # The job's name, chosen by the gateway.
_STARTUP_ERROR_FILENAME = "failure.txt"
_MIN_SPOOLED_BYTES = 256 << 10


@dataclass(frozen=True)
class JobFiles:
    response_path: Path

    @property
    def cancellation_path(self) -> Path:
        return self.response_path.with_suffix(".canceled")


@contextmanager
def reserve_job_files(directory: Path) -> Iterator[JobFiles]:
    """Yield unique paths for one job, and delete the files on exit."""
    files = JobFiles(directory / uuid.uuid4().hex)
    try:
        yield files
    finally:
        files.response_path.unlink(missing_ok=True)
        files.cancellation_path.unlink(missing_ok=True)


def is_canceled(headers: Mapping[str, str]) -> bool:
    """Return whether the client of the request with these `headers` has disconnected."""
    files = _get_job_files(headers)
    return files is not None and files.cancellation_path.exists()


def spool_large_body(body: bytes, headers: Mapping[str, str]) -> bytes:
    """Write a large `body` to the spool file and return b"". Return a small one unchanged."""
    if len(body) > _MIN_SPOOLED_BYTES and (files := _get_job_files(headers)):
        with suppress(OSError):  # With a full disk, fall back to TorchServe.
            files.response_path.write_bytes(body)
            return b""
    return body


def write_startup_error(reason: str) -> None:
    """Record why a worker cannot start, as TorchServe may drop its last line of output."""
    if directory := os.environ.get(SPOOL_DIRECTORY_VARIABLE):
        Path(directory, _STARTUP_ERROR_FILENAME).write_text(reason, encoding="utf-8")


def read_startup_error(directory: Path) -> str | None:
    path = directory / _STARTUP_ERROR_FILENAME
    return path.read_text(encoding="utf-8") if path.exists() else None


def _get_job_files(headers: Mapping[str, str]) -> JobFiles | None:
    """Return None for a request that did not pass through the gateway."""
    name, directory = headers.get(SPOOL_HEADER, ""), os.environ.get(SPOOL_DIRECTORY_VARIABLE)
    if directory and re.fullmatch("[0-9a-f]{32}", name):
        return JobFiles(Path(directory, name))
    return None
