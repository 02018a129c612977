"""An append-only on-disk result cache, for resuming an interrupted run."""

import json
from pathlib import Path
from typing import Any, BinaryIO


class Journal:
    """One line for each finished image: its key, a space, and JSON."""

    def __init__(self, file: BinaryIO) -> None:
        """`file` is open for reading and appending."""
        self._file = file
        self._offsets: dict[bytes, int] = {}
        file.seek(0)
        end = 0
        for line in file:
            if line.endswith(b"\n"):  # A kill can truncate the last line.
                self._offsets[line.partition(b" ")[0]] = end
                end += len(line)
        file.truncate(end)

    def __contains__(self, key: bytes) -> bool:
        return key in self._offsets

    def __getitem__(self, key: bytes) -> Any:
        self._file.seek(self._offsets[key])
        return json.loads(self._file.readline().partition(b" ")[2])

    def __setitem__(self, key: bytes, value: object) -> None:
        self._offsets[key] = self._file.seek(0, 2)
        self._file.write(key + b" " + json.dumps(value).encode() + b"\n")
        self._file.flush()


def get_journal_path(output_path: Path) -> Path:
    return output_path.with_name(f".{output_path.name}.progress")
