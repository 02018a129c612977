"""Writes COCO JSON, one entry at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from refexp.data.formats.common.masks import compute_mask_area
from refexp.data.formats.common.output import (
    PLACEHOLDER_CATEGORY,
    LabeledDataset,
    LabeledImage,
    open_output,
    write_json_list,
)
from refexp.data.formats.common.values import (
    PHRASE_FIELD,
)
from refexp.records import Record, Region


def write_dataset(labels: LabeledDataset, output_path: Path) -> None:
    licenses = [{"id": n, **license._asdict()} for n, license in enumerate(labels.licenses, 1)]
    lists = {
        "licenses": licenses,
        "images": (entry for _, entry in _iter_image_entries(labels)),
        "annotations": (entry for _, entry in iter_annotation_entries(labels)),
        "categories": _build_category_entries(labels).values(),
    }
    with open_output(output_path) as file:
        file.write(f'{{"info": {json.dumps({"description": labels.attribution})}')
        for key, entries in lists.items():
            file.write(f',\n"{key}": ')
            write_json_list(file, entries)
        file.write("}\n")


def iter_annotation_entries(
    labels: LabeledDataset,
) -> Iterator[tuple[LabeledImage, dict[str, Any]]]:
    categories = _build_category_entries(labels)
    keep_ids = _are_valid_coco_ids(
        labeled.region.id for image in labels.images() for labeled in image.regions
    )
    annotation_ids = count(1)
    for image, image_entry in _iter_image_entries(labels):
        for index, labeled in enumerate(image.regions):
            region = labeled.region
            x_min, y_min, x_max, y_max = region.box
            width, height = round(x_max - x_min, 4), round(y_max - y_min, 4)
            size = image.record.width, image.record.height
            # pycocotools bins objects into small, medium and large by `area`.
            area = compute_mask_area(region.mask, size) if region.mask else round(width * height, 4)
            entry = {
                **_build_id_fields(region.id, next(annotation_ids), keep_ids),
                "image_id": image_entry["id"],
                "category_id": categories[region.category]["id"],
                "bbox": [x_min, y_min, width, height],
                "area": area,
                "iscrowd": int(region.crowd),
                "segmentation": _serialize_mask(region, image.record),
                PHRASE_FIELD: labeled.text,
                "other_phrases": image.get_other_phrases(index),
            }
            yield image, entry | labeled.metadata


def _serialize_mask(region: Region, record: Record) -> object:
    if isinstance(region.mask, str):
        return {"size": [record.height, record.width], "counts": region.mask}
    return region.mask or []


def _iter_image_entries(labels: LabeledDataset) -> Iterator[tuple[LabeledImage, dict[str, Any]]]:
    keep_ids = _are_valid_coco_ids(image.record.image_id for image in labels.images())
    for number, image in enumerate(labels.images(), start=1):
        record = image.record
        entry: dict[str, Any] = _build_id_fields(record.image_id, number, keep_ids)
        entry |= {"file_name": image.name, "width": record.width, "height": record.height}
        if record.licence:
            entry["license"] = labels.licenses.index(record.licence) + 1
        if record.source_url:
            entry["flickr_url"] = record.source_url
        yield image, entry | image.fields


def _build_category_entries(labels: LabeledDataset) -> dict[str | None, dict[str, Any]]:
    """Return the entries by name. Regions without a category share a placeholder entry."""
    source_ids: dict[str | None, int | None] = dict.fromkeys(labels.class_names)
    for image in labels.images():
        for region in (labeled.region for labeled in image.regions):
            if source_ids.get(region.category) is None:
                source_ids[region.category] = region.category_id
    unused_ids = count(
        max((category_id or 0 for category_id in source_ids.values()), default=0) + 1
    )
    categories: dict[str | None, dict[str, Any]] = {}
    used_ids: set[int | None] = {None}
    for name, source_id in source_ids.items():
        category_id = next(unused_ids) if source_id in used_ids else source_id
        used_ids.add(category_id)
        name_fields = (
            {"name": name} if name else {"name": PLACEHOLDER_CATEGORY, "placeholder": True}
        )
        categories[name] = {"id": category_id, **name_fields}
    return categories


def _are_valid_coco_ids(ids: Iterable[str | None]) -> bool:
    """Return whether `ids` are unique integers, as pycocotools requires."""
    seen = set()
    for source_id in ids:
        if (
            not source_id
            or not source_id.isdecimal()
            or str(int(source_id)) != source_id
            or source_id in seen
        ):
            return False
        seen.add(source_id)
    return True


def _build_id_fields(
    source_id: str | None, default_id: int, keep_source_id: bool
) -> dict[str, Any]:
    return (
        {"id": int(source_id)}
        if keep_source_id and source_id
        else {"id": default_id, "source_id": source_id}
    )
