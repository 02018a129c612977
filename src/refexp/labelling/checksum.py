"""A checksum embedded in each output, to detect edits before it is overwritten."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from refexp.data.formats.common.output import MODEL_ATTRIBUTION
from refexp.files import write_atomically

_PLACEHOLDER = "0" * 12
_CHECKSUM_PATTERN = re.compile(
    rf"{MODEL_ATTRIBUTION} \S+ checksum ([0-9a-f]{{{len(_PLACEHOLDER)}}})".encode()
)


def format_credit_placeholder(model_id: str) -> str:
    return f"{MODEL_ATTRIBUTION} {model_id} checksum {_PLACEHOLDER}"


def write_checksum(output_path: Path, attribution: str) -> None:
    """Fill in the checksum of each `attribution` in `output_path` (a file or directory)."""
    placeholder = attribution.encode()
    filled = placeholder[: -len(_PLACEHOLDER)] + _compute_checksum(_read_lines(output_path))
    # Only top-level files have the attribution; subdirectories hold images and YOLO labels.
    for path in filter(
        Path.is_file, list(output_path.iterdir()) if output_path.is_dir() else [output_path]
    ):
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(line.replace(placeholder, filled) for line in _read_lines(path))


def has_valid_checksum(output_path: Path) -> bool:
    match = next(filter(None, map(_CHECKSUM_PATTERN.search, _read_lines(output_path))), None)
    if match is None:
        return False
    placeholder = match[0][: -len(_PLACEHOLDER)] + _PLACEHOLDER.encode()
    return (
        _compute_checksum(line.replace(match[0], placeholder) for line in _read_lines(output_path))
        == match[1]
    )


def _compute_checksum(lines: Iterator[bytes]) -> bytes:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(line)
    return digest.hexdigest()[: len(_PLACEHOLDER)].encode()


def _read_lines(output_path: Path) -> Iterator[bytes]:
    """Yield the lines of a file, or of all files under a directory."""
    paths = sorted(output_path.rglob("*")) if output_path.is_dir() else [output_path]
    for path in filter(Path.is_file, paths):
        if path.parent.is_relative_to(output_path) and path.parent != output_path:
            yield bytes(path.relative_to(output_path))  # Moving an image changes its split.
        with path.open("rb") as file:
            yield from file
