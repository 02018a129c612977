"""Reads COCO JSON."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from refexp.data.formats.coco.grounding import SPAN_FIELD, CaptionSpans
from refexp.data.formats.common import DatasetBuilder, MutableRecord
from refexp.data.formats.common.categories import CategoryTable
from refexp.data.formats.common.geometry import compute_bounding_box, parse_segmentation, rotate_box
from refexp.data.formats.common.locating import get_default_image_directories, get_image_directories
from refexp.data.formats.common.masks import decode_mask, encode_crop
from refexp.data.formats.common.output import (
    MODEL_ATTRIBUTION,
)
from refexp.data.formats.common.values import (
    PHRASE_FIELD,
    is_true,
    normalize_id,
    parse_image_size,
    parse_phrases,
    parse_xywh,
)
from refexp.data.problems import Problem
from refexp.errors import InputError
from refexp.records import Box, License, Mask, Region

_KNOWN_FIELDS = {
    *("id", "source_id", "image_id", "category_id", "bbox", "area", "iscrowd", "segmentation"),
    *("attributes", "rotation", "other_phrases", "model_phrase", "confidence", "needs_review"),
    *("model_mask", "score", "occluded", SPAN_FIELD),
}


def detect_dataset(path: Path, builder: DatasetBuilder) -> bool:
    document = builder.read_json(path)
    if not isinstance(document, dict) or "images" not in document:
        return False
    # The COCO download also has caption files and image-only files.
    entries = document.get("annotations")
    has_objects = isinstance(entries, list) and all(
        isinstance(entry, dict) and entry.keys() & {"bbox", "segmentation"} for entry in entries[:1]
    )
    return has_objects or builder.is_input_path(path)


def read_dataset(path: Path, builder: DatasetBuilder) -> None:
    document, file = builder.read_json(path), builder.format_path(path)
    field = builder.config.phrase_field or PHRASE_FIELD
    # COCO pairs annotations/instances_val2017.json with val2017, and CVAT with images/val2017.
    subsets = dict.fromkeys([path.stem.rpartition("_")[2], path.stem.partition("_")[2], "data"])
    directories = get_default_image_directories(path)
    directories += [
        base / name for name in subsets if name for base in (path.parent / "..", *directories)
    ]
    records = read_images(document, path, file, directories, builder)
    attribution, has_phrase_field = get_attribution_fields(document), False
    spans = CaptionSpans(document["images"])
    for annotation, record in read_objects(document, file, records, builder):
        origin, targets = record.regions[-1].origin, [len(record.regions) - 1]
        with builder.catch_errors(origin):
            # CVAT keeps the fields that its users define under "attributes".
            fields = {**_get_attributes(annotation), **annotation}
            has_phrase_field |= field in fields
            builder.unread_fields |= {
                key for key in fields.keys() - _KNOWN_FIELDS if fields[key] and key != field
            }
            texts = [] if field == SPAN_FIELD else parse_phrases(fields.get(field))
            other_phrases = fields.get("other_phrases")
            if SPAN_FIELD in annotation and not texts:
                has_phrase_field |= field == "caption"
                spans.add_annotation(annotation, record)
            builder.add_phrases(record, texts, targets, origin, attribution | fields)
            builder.add_phrases(record, parse_phrases(other_phrases), targets, origin)
    spans.add_phrases(builder)
    if builder.config.phrase_field and not has_phrase_field:
        hint = "Set prepare.phrase_field to the field that holds the phrases"
        builder.problems.append(Problem(file, f"no annotation has {field!r}", hint))
    for record in records.values():
        builder.add_record(record)


def get_attribution_fields(document: Any) -> dict[str, str]:
    """Return the phrase metadata that marks `document` as an output of `refexp label`."""
    return (
        {"labelled_by": MODEL_ATTRIBUTION} if MODEL_ATTRIBUTION in str(document.get("info")) else {}
    )


def read_images(
    document: Any, path: Path, file: str, directories: Sequence[Path], builder: DatasetBuilder
) -> dict[str | None, MutableRecord]:
    """Return an empty record for each entry of `images`, keyed by image id."""
    images, licenses = _get_list(document, "images", file), {}
    for entry in document.get("licenses") or []:
        if isinstance(entry, dict) and (entry.get("name") or entry.get("url")):
            license = License(str(entry.get("name") or ""), str(entry.get("url") or ""))
            licenses[normalize_id(entry.get("id"))] = license
            builder.licenses.append(license)
    records: dict[str | None, MutableRecord] = {}
    for index, image in enumerate(images):
        origin = f"{file}, images[{index}]"
        with builder.catch_errors(origin):
            image_id = normalize_id(image["id"])
            if image_id in records:
                raise InputError(f"the id {image_id} is used twice. Give each image its own")
            records[image_id] = MutableRecord(
                *builder.locate(
                    image["file_name"], get_image_directories(image, path, directories), origin
                ),
                origin,
                size=parse_image_size(image),
                image_id=_get_source_id(image),
                licence=licenses.get(normalize_id(image.get("license"))),
                source_url=normalize_id(image.get("flickr_url")),
            ).apply_metadata(image)
    return records


def read_objects(
    document: Any, file: str, records: dict[str | None, MutableRecord], builder: DatasetBuilder
) -> Iterator[tuple[dict[str, Any], MutableRecord]]:
    """Append each annotation's region to its record, and yield (annotation, record)."""
    annotations = _get_list(document, "annotations", file)
    get_category, brush_count = _read_categories(document, annotations, file, builder), 0
    for index, annotation in enumerate(annotations):
        origin = f"{file}, annotations[{index}]"
        record = None
        with builder.catch_errors(origin):
            image_id = normalize_id(annotation["image_id"])
            if image_id not in records:
                raise InputError(f"no readable entry in `images` has the id {image_id}")
            box, mask = _parse_geometry(annotation, records[image_id], builder)
            category, category_id = get_category(annotation.get("category_id"))
            crowd = is_true(annotation.get("iscrowd"))
            if crowd and builder.config.crowds != "keep" and _is_cvat_brush(annotation):
                crowd, brush_count = False, brush_count + 1
            source_id, is_model_mask = (
                _get_source_id(annotation),
                annotation.get("model_mask") is True,
            )
            record = records[image_id]
            record.regions.append(
                Region(box, category, source_id, crowd, origin, category_id, mask, is_model_mask)
            )
        if record:
            yield annotation, record
    if brush_count:
        message = (
            f"CVAT sets `iscrowd` on every mask, so {brush_count:,} are read as single objects"
        )
        builder.add_warning(file, message, "If they are crowds, set prepare.crowds=keep")


def _read_categories(
    document: Any, annotations: list[Any], file: str, builder: DatasetBuilder
) -> Callable[[object], tuple[str | None, int | None]]:
    """Return a function from an annotation's `category_id` to its class name and integer id."""
    table = CategoryTable()
    ignored_ids: set[str | None] = {None}
    for index, entry in enumerate(document.get("categories") or []):
        with builder.catch_errors(f"{file}, categories[{index}]"):
            if entry.get("placeholder"):
                ignored_ids.add(normalize_id(entry["id"]))
            else:
                table.add_category(entry["id"], entry["name"])
    entries = [entry for entry in annotations if isinstance(entry, dict)]
    used_ids = {normalize_id(entry.get("category_id")) for entry in entries} - ignored_ids
    if len(used_ids) == 1 and all(SPAN_FIELD in entry for entry in entries):
        ignored_ids |= used_ids  # grounding files give every box one dummy category
    elif used_ids and not document.get("categories"):
        ignored_ids |= used_ids
        message = "there is no `categories` list, so the boxes have no class"
        builder.add_warning(file, message, "Add one, with an `id` and a `name` for each class")
    return lambda key: (None, None) if normalize_id(key) in ignored_ids else table.get_category(key)


def _parse_geometry(
    annotation: dict[str, Any], record: MutableRecord, builder: DatasetBuilder
) -> tuple[Box, Mask | None]:
    mask = parse_segmentation(annotation.get("segmentation"))
    if isinstance(mask, str) and not _has_image_size(annotation["segmentation"], record):
        builder.dropped["masks_of_another_size_than_their_image"] += 1
        mask = None
    if mask is None or annotation.get("bbox"):
        rotation = float(_get_attributes(annotation).get("rotation") or 0)
        return rotate_box(parse_xywh(annotation["bbox"]), rotation), mask
    if isinstance(mask, str):
        return encode_crop(decode_mask(mask, size := record.get_size()), size)
    return compute_bounding_box(list(chain.from_iterable(mask))), mask


def _has_image_size(rle: dict[str, Any], record: MutableRecord) -> bool:
    if not record.size and not record.image.is_file():
        return True  # `add_record` reports the missing image
    width, height = record.get_size()
    if list(map(int, rle.get("size") or (height, width))) != [height, width]:
        return False
    return isinstance(rle["counts"], str) or sum(map(int, rle["counts"])) == width * height


def _is_cvat_brush(annotation: dict[str, Any]) -> bool:
    """CVAT writes `occluded` on each annotation, and uses `iscrowd` to mean "stored as RLE"."""
    is_rle = isinstance(annotation.get("segmentation"), dict)
    return is_rle and "occluded" in _get_attributes(annotation)


def _get_attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    attributes = annotation.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _get_source_id(entry: dict[str, Any]) -> str | None:
    """Prefer `source_id`, where `refexp label` stores ids that are not unique integers."""
    return normalize_id(entry.get("source_id", entry.get("id")))


def _get_list(document: Any, key: str, file: str) -> list[Any]:
    if not isinstance(document, dict) or not isinstance(document.get(key), list):
        raise InputError(f"{file} is not COCO JSON: it has no list named {key!r}")
    return document[key]
