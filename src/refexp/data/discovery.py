"""Detects the datasets in DATA, and dispatches each to its format's reader."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from refexp.data.dataset import is_run_directory
from refexp.data.formats.common import DatasetBuilder, Format
from refexp.data.formats.common.split_lists import apply_split_lists, find_split_lists
from refexp.data.formats.common.values import (
    parse_directory_split,
    parse_file_split,
    parse_path_split,
)
from refexp.data.formats.common.walking import is_image_file, walk_files
from refexp.data.formats.image_folder import read_images
from refexp.data.formats.registry import FORMATS
from refexp.errors import InputError
from refexp.records import Record

_IMAGES_FORMAT = "images"  # the `prepare.format` for unannotated images
_GENERIC_DIRECTORIES = ("annotations", "data")
_TEXT_SUFFIXES = (".json", ".jsonl", ".xml", ".csv", ".tsv", ".txt")
_ANNOTATION_PATTERN = re.compile(
    rb'bbox|bndbox|\bx_?min\b|\bxtl\b|"(points|coordinates|annotations|shapes|regions)"'
    rb"|^\s*+(#[^\n]*+\s*+){0,5}[^\n]{0,100}?([ \t,;]+-?\d+\.?\d*(e[-+]?\d+)?(?![:/\d])){4}",
    re.IGNORECASE,
)


def read_datasets(builder: DatasetBuilder, ignored: Collection[Path] = ()) -> None:
    data, format_name = builder.config.data, builder.config.format
    if format_name not in (None, _IMAGES_FORMAT, *FORMATS):
        raise InputError(f"prepare.format: choose one of {', '.join([*FORMATS, _IMAGES_FORMAT])}")
    ignored = {path.resolve() for path in ignored}
    formats = [format for format in FORMATS.values() if format_name in (None, format.name)]
    if not data.exists():
        raise InputError(f"{data} does not exist")
    if format := _detect_format(data, formats, builder):
        builder.begin_source(_get_source_name(data, data), "")
        format.read(data, builder)
        if not format.shares_images:
            root = data if data.is_dir() else data.parent
            _disambiguate_names(builder.records, range(len(builder.records)), root)
        if data.is_dir() and not format.shares_images:
            _warn_unread_files(data, ignored, builder)
    elif data.is_dir():
        _DirectoryReader(builder, formats, ignored).read()
    elif is_image_file(data):
        read_images([data], builder)
    else:
        raise InputError(_describe_unsupported_file(data, formats))


def _detect_format(path: Path, formats: list[Format], builder: DatasetBuilder) -> Format | None:
    suffix = "" if path.is_dir() else path.suffix.lower() or None
    return next((f for f in formats if suffix in f.suffixes and f.detect(path, builder)), None)


def _warn_unread_files(directory: Path, ignored: Collection[Path], builder: DatasetBuilder) -> None:
    """Warn about annotation files in `directory` that its format's reader does not read."""
    for path in walk_files(directory, should_enter=lambda _: False):
        is_candidate = path.suffix.lower() not in (".txt", ".xml") and path.resolve() not in ignored
        if is_candidate and _may_contain_annotations(path):
            builder.add_warning(
                builder.format_path(path), "the file is not read", "To read it, give it as DATA"
            )


def _describe_unsupported_file(path: Path, formats: list[Format]) -> str:
    if "refs(" in path.name:
        return f"{path} is part of a dataset: give its directory, and prepare.split_by"
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        return f"{path} is a kind of workbook that is not read: save it as .xlsx or as CSV"
    descriptions = [
        format.description for format in formats if path.suffix.lower() in format.suffixes
    ]
    if len(descriptions) > 1:
        return f"{path} is neither {', nor '.join(descriptions)}"
    return f"{path} is in no known format. DATA is {_describe_formats(formats)}"


def _describe_formats(formats: list[Format]) -> str:
    return "; ".join([*(format.description for format in formats), "or unannotated images"])


def _get_source_name(path: Path, data: Path) -> str:
    """Return the name under which scores are reported. One directory is one source."""
    if path == data and not path.is_dir():
        return path.stem
    if path.is_dir() and path.name.lower() not in ("", "..", "annotations"):
        return path.name
    names = reversed(path.relative_to(data).parts[:-1])
    specific_names = (
        n for n in names if n.lower() not in _GENERIC_DIRECTORIES and not parse_directory_split(n)
    )
    return next(specific_names, data.resolve().name)


def _may_contain_annotations(path: Path) -> bool:
    if path.suffix.lower() not in _TEXT_SUFFIXES or not path.is_file():
        return path.suffix.lower() in (".xlsx", ".parquet", ".tfrecord")
    if not path.stat().st_size:  # a failed export
        return path.suffix.lower() != ".txt"
    with path.open("rb") as file:
        return bool(_ANNOTATION_PATTERN.search(file.read(1 << 20).replace(b"\0", b"")))


def _disambiguate_names(records: list[Record], indexes: Sequence[int], root: Path) -> None:
    """Make ids unique where, for example, train/1.jpg and valid/1.jpg are both "1.jpg"."""
    images = defaultdict(set)
    for record in records:
        if record.image:
            images[record.id].add(record.image)
    ambiguous_ids = {
        name
        for name, paths in images.items()
        if len(paths) > 1 and len({path.resolve() for path in paths}) > 1
    }
    for index in indexes:
        record = records[index]
        if record.image and record.id in ambiguous_ids:
            name = Path(os.path.relpath(record.image, root)).as_posix()
            records[index] = replace(record, id=name)


class _DirectoryReader:
    """Reads every dataset under a directory, each in its own format and with its own splits."""

    def __init__(
        self, builder: DatasetBuilder, formats: list[Format], ignored: Collection[Path]
    ) -> None:
        self.builder, self.formats, self.root = builder, formats, builder.config.data
        self.ignored = ignored
        self.parts: list[tuple[Path, Format, range]] = []  # the range indexes `records`
        self.per_image_files: dict[Path, Format] = {}  # read last, after applying split lists
        self.shares_images = False

    def read(self) -> None:
        builder, image_paths, unread = self.builder, [], []
        for path in walk_files(self.root, self._should_enter):
            if is_image_file(path):
                image_paths.append(path)
            elif not path.exists():
                builder.add_warning(builder.format_path(path), "the symlink is broken")
            elif path.resolve() not in self.ignored and not self._read_part(path):
                unread += (
                    [path] if not builder.config.format and _may_contain_annotations(path) else []
                )
        self._read_per_image_files()
        if self.parts or self.per_image_files:
            self._reject_overlapping_formats()
            spans = (span for _, format, span in self.parts if not format.shares_images)
            _disambiguate_names(builder.records, [i for span in spans for i in span], self.root)
            self._warn_unused_files(unread, image_paths)
        elif unread:
            raise InputError(
                f"{unread[0]} seems to hold annotations, but in no known format. DATA is "
                f"{_describe_formats(self.formats)}. "
                "To read only the images, set prepare.format=images"
            )
        elif image_paths and builder.config.format in (None, _IMAGES_FORMAT):
            read_images(image_paths, builder)
        else:
            raise InputError(
                f"{self.root} holds no dataset. DATA is {_describe_formats(self.formats)}"
            )

    def _should_enter(self, directory: Path) -> bool:
        if directory.resolve() in self.ignored or (
            directory.name == "images" and self.shares_images
        ):
            return False
        if is_run_directory(directory):
            self.builder.add_warning(
                self.builder.format_path(directory), "refexp's own output is not read"
            )
            return False
        return not self._read_part(directory)

    def _read_part(self, path: Path) -> bool:
        builder = self.builder
        try:
            format = _detect_format(path, self.formats, builder)
        except InputError:
            if path.is_dir() or _may_contain_annotations(path):
                raise
            return False
        if format and format.is_per_image and not path.is_dir():
            self.per_image_files[path] = format
        elif format:
            split = "" if path.is_dir() else parse_file_split(path.stem)
            self._read_path(path, format, split or self._get_directory_split(path))
        return format is not None

    def _get_directory_split(self, path: Path) -> str:
        directory = path if path.is_dir() else path.parent
        return parse_path_split(directory.relative_to(self.root).parts)

    def _read_path(self, path: Path, format: Format, split: str) -> None:
        self.builder.begin_source(_get_source_name(path, self.root), split)
        start = len(self.builder.records)
        format.read(path, self.builder)
        self.parts.append((path, format, range(start, len(self.builder.records))))
        self.shares_images |= format.shares_images

    def _read_per_image_files(self) -> None:
        """Read each file in the split that the lists of its nearest directory give it."""

        @cache
        def find_list_root(directory: Path) -> Path:
            if directory == self.root or find_split_lists(directory, self.per_image_files):
                return directory
            return find_list_root(directory.parent)

        defaults: dict[Path, dict[Path, str]] = defaultdict(dict)
        for path in self.per_image_files:
            defaults[find_list_root(path.parent)][path] = self._get_directory_split(path)
        for root, default_splits in defaults.items():
            for path, split in apply_split_lists(root, default_splits, self.builder).items():
                self._read_path(path, self.per_image_files[path], split)

    def _reject_overlapping_formats(self) -> None:
        """Two formats round one box differently, so merging them would list each object twice."""
        if len({format.name for _, format, _ in self.parts}) < 2:
            return
        first_parts: dict[Path, tuple[Path, Format]] = {}
        for path, format, indexes in self.parts:
            for image in self._get_image_paths(indexes):
                other, other_format = first_parts.setdefault(image, (path, format))
                if other_format is not format:
                    raise InputError(
                        f"{other} and {path} both label the same images. Give one of them as "
                        f"DATA, or set prepare.format to {other_format.name} or {format.name}"
                    )

    def _get_image_paths(self, indexes: range) -> set[Path]:
        images = (self.builder.records[index].image for index in indexes)
        return {image.resolve() for image in images if image}

    def _warn_unused_files(self, unread: list[Path], image_paths: list[Path]) -> None:
        builder = self.builder
        for path in unread:
            builder.add_warning(
                builder.format_path(path), "the file is in no known format, and is not read"
            )
        if not self.shares_images:
            listed = self._get_image_paths(range(len(builder.records)))
            builder.unlisted_images = [
                path
                for path in image_paths
                if path.stem not in builder.excluded_stems and path.resolve() not in listed
            ]
