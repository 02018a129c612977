"""`refexp init --upgrade`: bring a project up to date without losing its edits."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from ruamel.yaml import YAMLError

from refexp.config.loading import flatten_config, load_config
from refexp.errors import InputError
from refexp.files import write_atomically
from refexp.project_files import VERSION_FILE
from refexp.scaffold.constraints import merge_constraints
from refexp.scaffold.imports import find_broken_imports
from refexp.scaffold.merging import merge_lines, merge_yaml
from refexp.scaffold.project import (
    ORIGINALS_FILE,
    USER_OWNED_FILES,
    finalize_project,
    render_project_files,
    require_git,
)
from refexp.scaffold.yaml_text import parse_yaml

# The merge base for projects of the first release, which wrote no archive of originals.
FIRST_ORIGINALS = Path(__file__).with_name("first-originals.zip")
_MERGED_BY_KEY = ("params.yaml", "dvc.yaml", "pipelines/cluster.yaml")


@dataclass
class UpgradeReport:
    changes: list[str] = field(default_factory=list)
    manual_steps: list[str] = field(default_factory=list)  # conflicts for the user to resolve


def upgrade_project(directory: Path) -> UpgradeReport:
    if not (directory / VERSION_FILE).is_file():
        raise InputError(
            f"{directory} is not a project from `refexp init`: it has no {VERSION_FILE}"
        )
    require_git()
    originals, files, report = _read_originals(directory), render_project_files(), UpgradeReport()
    # Merge everything before the first write, so that an unreadable file changes nothing.
    changes: dict[str, bytes | None] = {}
    for name in sorted((originals | files).keys() - {VERSION_FILE}):
        edited = (directory / name).read_bytes() if (directory / name).exists() else None
        changes |= _plan_file_changes(name, originals.get(name), edited, files.get(name), report)
    for name, content in changes.items():
        _write_or_delete(directory / name, content)
    finalize_project(directory, files)
    _write_or_delete(directory / VERSION_FILE, files[VERSION_FILE])
    try:
        load_config(directory / "params.yaml")
    except InputError as error:
        report.manual_steps.append(f"params.yaml: {error}")
    for name, imports in find_broken_imports(directory):
        report.manual_steps.append(
            f"{name} imports {', '.join(imports)}, which this release has moved or removed"
        )
    return report


def _plan_file_changes(
    name: str,
    original: bytes | None,
    edited: bytes | None,
    new: bytes | None,
    report: UpgradeReport,
) -> dict[str, bytes | None]:
    """Return the content to write by path, for the file `name`. None means an absent file."""
    if new in (original, edited):
        return {}
    if edited == original:
        action = "added" if original is None else "removed" if new is None else "updated"
        merged = new
    elif edited is None:
        report.changes.append(f"{name}: not restored, as you deleted it")
        return {}
    elif new is None:
        report.manual_steps.append(
            f"{name} is no longer used. Move your edits out of it, and delete it"
        )
        return {}
    elif name == "constraints.txt":
        action = "merged with your edits"
        merged = _merge_constraints_file(original or b"", edited, new, report)
    else:
        action = "merged with your edits"
        merged, is_clean = _merge_file(name, original or b"", edited, new)
        # The project may not run on another Python, so the user must resolve that conflict.
        if not is_clean and name in USER_OWNED_FILES and name != ".python-version":
            report.changes.append(f"{name}: kept as yours")
            return {}
        if not is_clean:
            report.manual_steps.append(
                f"{name} is unchanged, as your edits conflict with the new version. "
                f"Resolve the conflicts in {name}.new, and move that over it"
            )
            return {f"{name}.new": merged}
    report.changes.append(f"{name}: {action}")
    if name == "params.yaml" and edited and merged:
        report.changes += _describe_changed_defaults(edited, merged)
    return {name: merged}


def _merge_constraints_file(
    original: bytes, edited: bytes, new: bytes, report: UpgradeReport
) -> bytes:
    texts = [content.decode(errors="surrogateescape") for content in (original, edited, new)]
    merged, conflicts = merge_constraints(*texts)
    if conflicts:
        report.manual_steps.append(
            f"constraints.txt keeps your {', '.join(conflicts)}. Check that you still need each"
        )
    return merged.encode(errors="surrogateescape")


def _merge_file(name: str, original: bytes, edited: bytes, new: bytes) -> tuple[bytes, bool]:
    if name not in _MERGED_BY_KEY:
        return merge_lines(original, edited, new)
    try:
        return merge_yaml(original, edited, new, lists_are_sets=name == "dvc.yaml"), True
    except (YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{name} is not YAML, so nothing was upgraded: {error}") from None


def _describe_changed_defaults(before: bytes, after: bytes) -> list[str]:
    old, new = (flatten_config(parse_yaml(text.decode()) or {}) for text in (before, after))
    return [
        f"  {key} follows its default from {old[key]} to {value}"
        for key, value in new.items()
        if not isinstance(value, dict) and old.get(key, value) != value
    ]


def _read_originals(directory: Path) -> dict[str, bytes]:
    path = directory / ORIGINALS_FILE if (directory / ORIGINALS_FILE).exists() else FIRST_ORIGINALS
    try:
        with ZipFile(path) as archive:
            # Skip entries that would be written outside the project.
            names = [n for n in archive.namelist() if ".." not in n and not n.startswith("/")]
            return {name: archive.read(name) for name in names}
    except BadZipFile:
        raise InputError(f"{path} is damaged; restore it from git") from None


def _write_or_delete(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink()
        return
    with write_atomically(path.resolve()) as temporary_path:
        temporary_path.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary_path)
