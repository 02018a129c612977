"""Reads a YOLO dataset: pairs images with label files, and assigns their splits."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from refexp.data.dataset import is_run_directory
from refexp.data.formats.common import DatasetBuilder, MutableRecord
from refexp.data.formats.common.split_lists import SplitLists, find_split_lists, get_path_key
from refexp.data.formats.common.values import parse_path_split
from refexp.data.formats.common.walking import is_image_file, walk_files
from refexp.data.formats.yolo.config import (
    YoloConfig,
    find_config_file,
    is_dataset_yaml,
    load_config,
    resolve_suffix,
)
from refexp.data.formats.yolo.rows import RowLayout, infer_layout, parse_geometry, parse_line
from refexp.data.problems import Problem
from refexp.errors import InputError
from refexp.images import read_image_size
from refexp.records import License, Region

# Five numbers at the start of a line, in any notation.
_LABEL_ROW = re.compile(rb"^\W*\d[-+\d.eE]*(?:[ \t,;]+[-+\d.eE]+){4}", re.MULTILINE)
_SNIFF_BYTES = 1_000
_LAYOUT_WARNINGS = {
    RowLayout.KEYPOINTS: "the lines are read as a box and keypoints; only the box is used",
    RowLayout.TRACKED: "the last two numbers of a line are read as a confidence and a track id",
}


def detect_dataset(path: Path, builder: DatasetBuilder) -> bool:
    if not path.is_dir():
        return builder.is_input_path(path) and is_dataset_yaml(path, builder)
    if find_config_file(path, builder):
        return any(map(_is_label_file, _list_files(path)))
    return (path / "labels").is_dir() and any(map(_is_label_file, _list_files(path / "labels")))


def read_dataset(path: Path, builder: DatasetBuilder) -> None:
    config = load_config(path, builder)
    root = path if path.is_dir() else config.find_root()
    if isinstance(roboflow := config.values.get("roboflow"), dict) and roboflow.get("license"):
        builder.licenses.append(License(str(roboflow["license"]), str(roboflow.get("url", ""))))
    label_files = _pair_label_files(root, builder)
    splits = _assign_splits(root, config, label_files, builder)
    _reject_shared_label_files({image: label_files[image] for image in splits}, builder)
    rows = {image: _read_rows(file, builder) for image in splits if (file := label_files[image])}
    if "kpt_shape" in config.values:
        layout = RowLayout.KEYPOINTS
    else:
        layout = infer_layout([row[1:] for lines in rows.values() for row in lines.values()])
        if layout in _LAYOUT_WARNINGS:
            builder.add_warning(builder.format_path(path), _LAYOUT_WARNINGS[layout])
    for image, split in splits.items():
        name, file = image.relative_to(builder.config.images or root).as_posix(), label_files[image]
        # Ultralytics treats an image without a label file as background, but it may be unlabeled.
        record = MutableRecord(
            name, image, builder.format_path(file or image), split, complete=bool(file)
        )
        with suppress(InputError):  # `add_record` reports an unreadable image
            record.size = read_image_size(image)
            for number, (class_id, *row) in rows.get(image, {}).items():
                with builder.catch_errors(origin := f"{record.origin}, line {number}"):
                    category, category_id = config.categories.get_category(class_id)
                    box, mask = parse_geometry(row, layout, record.size)
                    record.regions.append(
                        Region(box, category, origin=origin, category_id=category_id, mask=mask)
                    )
        builder.add_record(record)


def _read_rows(file: Path, builder: DatasetBuilder) -> dict[int, list[float]]:
    """Return the numbers of each non-empty line, by line number."""
    rows = {}
    with builder.catch_errors(origin := builder.format_path(file)):
        for number, line in enumerate(builder.read_text(file).splitlines(), start=1):
            with builder.catch_errors(f"{origin}, line {number}"):
                if row := parse_line(line):
                    rows[number] = row
    return rows


def _list_files(directory: Path) -> list[Path]:
    """List the files under `directory`, excluding the outputs of training runs."""
    return list(walk_files(directory, lambda sub: sub.name != "runs" and not is_run_directory(sub)))


def _is_label_file(path: Path) -> bool:
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_LABEL_ROW.search(file.read(_SNIFF_BYTES).replace(b"\0", b"")))


def _pair_label_files(root: Path, builder: DatasetBuilder) -> dict[Path, Path | None]:
    """Map each image to its label file: the same relative path under `labels`, or a sibling."""
    files, image_root = _list_files(root), builder.config.images or root
    images = list(filter(is_image_file, files if image_root == root else _list_files(image_root)))
    text_files = [path.relative_to(root) for path in files if path.suffix.lower() == ".txt"]
    text_files.sort(key=lambda path: "labels" in path.parts)  # the last one for a key is used
    label_files = {get_path_key(path): root / path for path in text_files}
    pairs = {
        image: label_files.get(get_path_key(image.relative_to(image_root))) for image in images
    }
    if not any(pairs.values()):  # separate trees, as when CVAT exports labels alone
        by_stem = defaultdict(list)
        for path in label_files.values():
            by_stem[path.stem].append(path)
        pairs = {image: by_stem[image.stem][0] for image in images if len(by_stem[image.stem]) == 1}
    if not any(pairs.values()):
        raise InputError(
            f"{root} holds YOLO labels, but no images with the same stems. "
            "Put those in its `images` directory, or set prepare.images"
        )
    if orphan_count := sum(map(_is_label_file, set(label_files.values()) - set(pairs.values()))):
        builder.dropped["label_files_without_a_picture"] += orphan_count
    return pairs


def _assign_splits(
    root: Path, config: YoloConfig, label_files: dict[Path, Path | None], builder: DatasetBuilder
) -> dict[Path, str]:
    """Return the split of each image to read, from `config` or Darknet's train.txt and so on."""
    names = {
        image: [image.relative_to(builder.config.images or root)]
        + ([file.relative_to(root)] if file else [])
        for image, file in label_files.items()
    }
    split_lists, configured_splits = SplitLists(root, names, builder), set()
    for split, reference in config.iter_split_paths():
        if not (path := resolve_suffix(root, reference)):
            if root.resolve() == config.find_root().resolve() and not builder.config.images:
                message = f"the {split} path {reference[:200]!r} does not exist"
                builder.add_warning(builder.format_path(config.file), message)
            continue
        configured_splits.add(split)
        if path.is_dir() or is_image_file(path):
            split_lists.add_directory(split, path.relative_to(root))
        else:
            split_lists.add_list(split, path)
    for split, file in find_split_lists(root, label_files):
        if split not in configured_splits and not _is_label_file(file):
            split_lists.add_list(split, file)
    labeled_directories = {image.parent for image, file in label_files.items() if file}
    defaults = {
        image: parse_path_split(aliases[-1].parts[:-1])
        for image, aliases in names.items()
        if image.parent in labeled_directories
    }
    if unlabeled_count := len(names) - len(defaults):
        builder.dropped["pictures_in_folders_without_labels"] += unlabeled_count
    return split_lists.assign_splits(defaults)


def _reject_shared_label_files(
    label_files: dict[Path, Path | None], builder: DatasetBuilder
) -> None:
    """a.txt cannot describe both a.jpg and a.png."""
    images: dict[Path, Path] = {}
    for image, file in label_files.items():
        if file and (other := images.setdefault(file, image)).resolve() != image.resolve():
            names = " and ".join(map(builder.format_path, (other, image)))
            hint = "Rename or remove the image that it does not describe"
            builder.problems.append(
                Problem(builder.format_path(file), f"the file matches both {names}", hint)
            )
