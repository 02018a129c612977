"""Atomic writes, file locks and content hashes."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from refexp.errors import InputError

_CONTENT_ADDRESSED_PATH = re.compile(r"images/[0-9a-f]{64}(\.\w+)?")  # Prepared dataset images.


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except RuntimeError:
        # torch.save omits the errno. Another write raises ENOSPC if the disk is full.
        with temporary_path.open("ab") as file:
            file.write(bytes(1 << 16))
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def acquire_lock(lock_path: Path, resource_path: Path) -> Iterator[None]:
    """Lock `lock_path` without blocking. The OS releases it on exit, even after SIGKILL.

    Raises InputError naming `resource_path` if another process holds the lock.
    """
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path, blocking=False).acquire()
    except Timeout:
        raise InputError(
            f"another refexp is working on {resource_path}; wait for it to finish"
        ) from None
    with lock:
        yield


def write_json(path: Path, value: object) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(
            json.dumps(value, indent=1, allow_nan=False) + "\n", encoding="utf-8"
        )


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_strings(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:20]


def hash_directory(directory: Path) -> str:
    """Hash the relative path and content of every file under `directory`, recursively."""
    return hash_files(directory, filter(Path.is_file, directory.rglob("*")))


def hash_files(directory: Path, files: Iterable[Path]) -> str:
    names = sorted(path.relative_to(directory).as_posix() for path in files)
    return hash_strings(
        *(
            n if _CONTENT_ADDRESSED_PATH.fullmatch(n) else f"{n} {hash_file(directory / n)}"
            for n in names
        )
    )
