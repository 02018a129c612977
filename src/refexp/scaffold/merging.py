"""Three-way merges: the user's edits to an original, and a new release's changes to it."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAMLError

from refexp.scaffold.yaml_text import dump_yaml, parse_yaml

_ABSENT = object()


def merge_lines(original: bytes, edited: bytes, new: bytes) -> tuple[bytes, bool]:
    """Return the output of `git merge-file`, and whether it is free of conflicts."""
    versions = {"yours": edited, "original": original, "new": new}
    with TemporaryDirectory() as directory:
        for name, content in versions.items():
            Path(directory, name).write_bytes(content.replace(b"\r\n", b"\n"))
        command = ["git", "merge-file", "--stdout", "--diff3", *versions]
        merged = subprocess.run(command, cwd=directory, capture_output=True)
    return merged.stdout, merged.returncode == 0


def merge_yaml(original: bytes, edited: bytes, new: bytes, *, lists_are_sets: bool) -> bytes:
    """Merge key by key. Where both sides changed a value, the user's stays."""
    document = parse_yaml(edited.decode())
    document = _merge_values(
        parse_yaml(original.decode()), document, parse_yaml(new.decode()), lists_are_sets
    )
    # Prefer the line merge if it gives the same values, since it preserves comments and layout.
    line_merge, is_clean = merge_lines(original, edited, new)
    if is_clean and _parses_to(line_merge, document):
        return line_merge
    text = dump_yaml(document)
    # ruamel attaches a comment to the key above it, so removing that key drops the comment.
    comments = [line[line.index("#") :] for line in edited.decode().splitlines() if "#" in line]
    dropped_comments = [comment for comment in comments if comment not in text + original.decode()]
    return "".join([text, *(f"{comment}\n" for comment in dropped_comments)]).encode()


def _merge_values(original: Any, edited: Any, new: Any, lists_are_sets: bool) -> Any:
    """Merge recursively, mutating `edited` where possible to preserve its comments."""
    versions = (original, edited, new)
    if all(isinstance(version, dict) for version in versions):
        for key in dict.fromkeys([*new, *original]):
            values = [version.get(key, _ABSENT) for version in versions]
            merged = _merge_values(values[0], values[1], values[2], lists_are_sets)
            if merged is _ABSENT:
                edited.pop(key, None)
            elif key in edited:
                edited[key] = merged
            else:
                _insert_key(edited, key, new)
        return edited
    if lists_are_sets and all(isinstance(version, list) for version in versions):
        for item in [item for item in edited if item in original and item not in new]:
            edited.remove(item)
        edited.extend([item for item in new if item not in original and item not in edited])
        return edited
    return new if edited == original != new else edited


def _insert_key(edited: Any, key: str, new: Any) -> None:
    """Insert `key` and its comment into `edited`, after the key that precedes it in `new`."""
    preceding_keys = [name for name in list(new)[: list(new).index(key)] if name in edited]
    edited.insert(
        list(edited).index(preceding_keys[-1]) + 1 if preceding_keys else 0, key, new[key]
    )
    if key in new.ca.items:
        edited.ca.items[key] = new.ca.items[key]


def _parses_to(text: bytes, document: Any) -> bool:
    try:
        return bool(parse_yaml(text.decode()) == document)
    except YAMLError:  # such as a key that both sides added
        return False
