"""Writes an Ultralytics detection dataset: data.yaml, images/SPLIT and labels/SPLIT."""

import json
import math
import shutil
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path

from refexp.data.formats.common.output import (
    PLACEHOLDER_CATEGORY,
    LabeledDataset,
    LabeledImage,
    open_output,
)
from refexp.data.formats.common.split_lists import get_path_key
from refexp.data.formats.common.values import parse_directory_split
from refexp.images import open_image
from refexp.progress import console
from refexp.records import Box

OUTPUT_FILES = ("data.yaml", "images", "labels")
# Ultralytics skips images with other suffixes, or needs a plugin for them.
_COPIED_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def write_dataset(labels: LabeledDataset, output_directory: Path) -> None:
    class_names = _list_class_names(labels)
    class_ids = {name: index for index, name in enumerate(class_names)}
    used_stems: dict[str, set[str]] = {}  # by split
    crowd_count = 0
    for image in labels.images():
        split = parse_directory_split(image.record.split or "train") or "test"
        stem = _choose_stem(image.name, used_stems.setdefault(split, set()))
        for name in ("images", "labels"):
            (output_directory / name / split).mkdir(parents=True, exist_ok=True)
        _copy_image(image, output_directory / "images" / split, stem)
        regions = [labeled.region for labeled in image.regions if not labeled.region.crowd]
        crowd_count += len(image.regions) - len(regions)
        with open_output(output_directory / "labels" / split / f"{stem}.txt") as file:
            for region in regions:
                box = _normalize_box(region.box, image.record.width, image.record.height)
                class_id = class_ids[region.category or PLACEHOLDER_CATEGORY]
                print(class_id, *(f"{value:.8f}" for value in box), file=file)
    _write_config(output_directory / "data.yaml", labels.attribution, used_stems, class_names)
    if crowd_count:
        console.print(f"YOLO cannot mark crowds, so their boxes are left out ({crowd_count:,})")


def _list_class_names(labels: LabeledDataset) -> list[str]:
    """Return `labels.class_names`, then the other classes in the order of their source ids."""
    source_ids: dict[str, float] = {}
    for image in labels.images():
        for region in (labeled.region for labeled in image.regions):
            name = region.category or PLACEHOLDER_CATEGORY
            source_id = math.inf if region.category_id is None else region.category_id
            source_ids[name] = min(source_id, source_ids.get(name, math.inf))
    other_names = sorted(source_ids, key=lambda name: (source_ids[name], name))
    return list(dict.fromkeys([*labels.class_names, *other_names])) or [PLACEHOLDER_CATEGORY]


def _choose_stem(name: str, used_stems: set[str]) -> str:
    """Flatten `name` to a unique stem, because Ultralytics pairs images and labels by stem."""
    *directories, stem = get_path_key(Path(name))
    parts = [directory for directory in directories if not parse_directory_split(directory)]
    base = stem = "_".join([*parts, stem]).lstrip(".")
    suffixes = count(2)
    while stem.casefold() in used_stems:
        stem = f"{base}-{next(suffixes)}"
    used_stems.add(stem.casefold())
    return stem


def _copy_image(image: LabeledImage, directory: Path, stem: str) -> None:
    """Copy, not link: Ultralytics rewrites in place a JPEG that it considers corrupt."""
    source = image.record.image
    assert source is not None
    if source.suffix.lower() in _COPIED_SUFFIXES:
        shutil.copyfile(source, directory / f"{stem}{source.suffix}")
    else:
        open_image(source).save(directory / f"{stem}.png")


def _normalize_box(box: Box, width: int, height: int) -> tuple[float, ...]:
    """Return normalized cxcywh. Ultralytics rejects values outside [0, 1], so `box` is clipped."""
    x_min, y_min, x_max, y_max = (
        min(max(value / side, 0), 1) for value, side in zip(box, (width, height) * 2, strict=True)
    )
    return (x_min + x_max) / 2, (y_min + y_max) / 2, x_max - x_min, y_max - y_min


def _write_config(
    path: Path, attribution: str, splits: Collection[str], class_names: Sequence[str]
) -> None:
    lines = [f"# {attribution}", *(f"{split}: images/{split}" for split in sorted(splits))]
    # Ultralytics requires both keys. It fails on a missing directory, which is better for
    # train than a fallback to held-out images.
    if "train" not in splits:
        lines.append("train: images/train  # the data has no train split")
    if "val" not in splits:
        fallback = "train" if "train" in splits else min(splits)
        lines.append(f"val: images/{fallback}  # the data has no val split")
        console.print(f"The data has no val split, so `val` in data.yaml is images/{fallback}")
    lines += ["names:"]
    lines += [f"  {index}: {_quote_name(name)}" for index, name in enumerate(class_names)]
    with open_output(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def _quote_name(name: str) -> str:
    """Always quote, because Ultralytics reads YAML 1.1, in which `no` and `on` are booleans."""
    return json.dumps(name, ensure_ascii=not name.isprintable())
