"""A YOLO dataset's data.yaml or class list: class names, root directory and split paths."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refexp.config.yaml_loader import load_yaml
from refexp.data.formats.common import DatasetBuilder
from refexp.data.formats.common.categories import CategoryTable
from refexp.data.formats.common.values import parse_directory_split
from refexp.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_FILE_PATTERNS = ("classes.txt", "labels/classes.txt", "*.names", "_darknet.labels")
_CLASS_KEYS = re.compile(rb"\b(names|nc)[\"']?\s*:")
_NUMBERED_NAME = re.compile(r"\s*(\d+)[\s:,]+(\S.*)")
_YAML_NULLS = ("", "~", "null", "none")
_MAX_CLASSES = 100_000


@dataclass(frozen=True)
class YoloConfig:
    file: Path
    values: dict[str, Any]  # the YAML's keys, with every scalar as text; empty for a class list
    categories: CategoryTable

    def iter_split_paths(self) -> Iterator[tuple[str, str]]:
        """Yield (split, path as written) for each directory or list file that `values` names."""
        for key, value in self.values.items():
            if split := parse_directory_split(str(key)):
                for reference in value if isinstance(value, list) else [value]:
                    if not isinstance(reference, str):
                        raise InputError(f"{self.file}: `{key}` must be a path or a list of paths")
                    if reference.lower() not in _YAML_NULLS:
                        yield split, reference.replace("\\", "/")

    def find_root(self) -> Path:
        """Return the dataset's directory. A data.yaml may be stored outside it."""
        directory = self.file.parent
        references = [reference for _, reference in self.iter_split_paths()]
        if any(resolve_suffix(directory, reference) for reference in references or ["images"]):
            return directory
        root = directory / str(self.values.get("path", "")).replace("\\", "/")
        root = root if root.is_dir() else directory
        if any(resolve_suffix(root, reference) for reference in references):
            return root
        paths = [path for reference in references if (path := root / reference).exists()]
        if not paths:
            return root
        # The splits are given by absolute paths or through `..`. Labels are beside `images`.
        common = Path(os.path.commonpath([path.resolve().parent for path in paths]))
        return common.parent if common.name == "images" else common


def is_dataset_yaml(file: Path, builder: DatasetBuilder) -> bool:
    return bool(_parse_yaml(file, builder).keys() & {"names", "nc"})


def find_config_file(directory: Path, builder: DatasetBuilder) -> Path | None:
    files = [f for f in sorted(directory.glob("[!.]*")) if f.suffix.lower() in YAML_SUFFIXES]
    for file in sorted(files, key=lambda file: file.stem != "data"):
        if _CLASS_KEYS.search(file.read_bytes()) and is_dataset_yaml(file, builder):
            return file
    return _find_class_file(directory)


def load_config(path: Path, builder: DatasetBuilder) -> YoloConfig:
    """Load the config of `path`. A split's directory uses its parent's file."""
    file = path
    if path.is_dir():
        config_file = find_config_file(path, builder) or find_config_file(path / "..", builder)
        if config_file is None:
            raise InputError(
                f"{path} holds YOLO labels, but not the names of their classes. "
                "Add a data.yaml with `names`, or a classes.txt with one name a line"
            )
        file = config_file
    values = _parse_yaml(file, builder) if file.suffix.lower() in YAML_SUFFIXES else {}
    categories = CategoryTable()
    for origin, category_id, name in _iter_names(file, values, builder):
        try:
            categories.add_category(category_id, name)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
    if "nc" in values and (class_count := _parse_class_count(file, values)) != len(categories):
        raise InputError(
            f"{file}: `nc` is {class_count}, but there are {len(categories)} class names. "
            "Correct the names, or remove `nc`"
        )
    return YoloConfig(file, values, categories)


def resolve_suffix(root: Path, reference: str) -> Path | None:
    """Return the longest suffix of `reference` that exists under `root`; prefixes are stale."""
    parts = [part for part in reference.split("/") if part not in ("", ".", "..")]
    for start, part in enumerate(parts):
        if (resolved := root.joinpath(*parts[start:])).exists():
            return resolved
        if parse_directory_split(part) and not any(map(parse_directory_split, parts[start + 1 :])):
            break  # a missing test/images is not `images`
    return root if (root / reference).resolve() == root.resolve() else None


def _iter_names(
    file: Path, values: dict[str, Any], builder: DatasetBuilder
) -> Iterator[tuple[str, object, object]]:
    """Yield (origin, class id, name)."""
    if "names" in values:
        names = values["names"]
        if not isinstance(names, list | dict):
            raise InputError(f"{file}: `names` should list the classes")
        for category_id, name in names.items() if isinstance(names, dict) else enumerate(names):
            yield f"{file}, names", category_id, name
    elif class_file := _find_class_file(file.parent) if values else file:
        lines = builder.read_text(class_file).rstrip().splitlines()
        numbered = [match for line in lines if (match := _NUMBERED_NAME.fullmatch(line))]
        if [int(match[1]) for match in numbered] == list(range(len(lines))):  # "0 mug", "1 box"
            lines = [match[2] for match in numbered]
        for index, line in enumerate(lines):
            yield f"{class_file}, line {index + 1}", index, line
    else:
        builder.add_warning(
            builder.format_path(file),
            "there is no `names`, so the classes are named class_0, class_1 and so on",
            "Add `names`, so that phrases can refer to the classes",
        )
        for index in range(_parse_class_count(file, values)):
            yield str(file), index, f"class_{index}"


def _parse_class_count(file: Path, values: dict[str, Any]) -> int:
    count = values["nc"]
    if not isinstance(count, str) or not count.isdecimal() or float(count) > _MAX_CLASSES:
        raise InputError(f"{file}: `nc` must be an integer from 0 to {_MAX_CLASSES:,}")
    return int(count)


def _find_class_file(directory: Path) -> Path | None:
    files = (sorted(directory.glob(name, case_sensitive=False)) for name in _CLASS_FILE_PATTERNS)
    return next((file for matches in files for file in matches if file.name[0] != "."), None)


def _parse_yaml(file: Path, builder: DatasetBuilder) -> dict[str, Any]:
    # As text, so that class names such as `007` and `null` stay as they are written.
    document = load_yaml(builder.read_text(file), str(file), as_text=True)
    return document if isinstance(document, dict) else {}
