"""Three-way merge of pip constraints files, package by package."""

import re

_PACKAGE_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)")


def merge_constraints(original: str, edited: str, new: str) -> tuple[str, list[str]]:
    """Return the merged text, and the user's lines that override a pin that `new` changed.

    A package whose lines the user changed, added or deleted stays so. Others follow `new`.
    """
    original_pins, edited_pins, new_pins = map(_group_by_package, (original, edited, new))
    merged_lines, conflicts = [], []
    for name in dict.fromkeys([*edited_pins, *new_pins]):
        original_lines, edited_lines, new_lines = (
            pins.get(name, []) for pins in (original_pins, edited_pins, new_pins)
        )
        is_edited = edited_lines != original_lines
        merged_lines += edited_lines if is_edited else new_lines
        if is_edited and new_lines not in ([], original_lines, edited_lines):
            conflicts += [f"{line} (tested: {new_lines[0]})" for line in edited_lines]
    return "".join(f"{line}\n" for line in merged_lines), conflicts


def _group_by_package(text: str) -> dict[str, list[str]]:
    """Group lines by normalized package name. A comment or option is its own group."""
    groups: dict[str, list[str]] = {}
    for line in filter(str.strip, text.splitlines()):
        match = _PACKAGE_NAME.match(line)
        name = re.sub(r"[-_.]+", "-", match[1]).lower() if match else line
        groups.setdefault(name, []).append(line)
    return groups
