"""CVAT's XML for images: boxes, polygons, ellipses and brush masks, in pixels."""

from pathlib import Path
from xml.etree.ElementTree import Element

from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.formats.common.geometry import build_ellipse, build_polygon, rotate_box
from refexp.data.formats.common.groups import Shape, add_shapes
from refexp.data.formats.common.locating import get_default_image_directories
from refexp.data.formats.common.markup import parse_xml
from refexp.data.formats.common.masks import MaskCrop, encode_crop, expand_counts
from refexp.data.formats.common.values import (
    PHRASE_FIELD,
    normalize_category,
    parse_directory_split,
    parse_file_split,
    parse_image_size,
    parse_phrases,
    parse_xyxy,
)
from refexp.records import Box, Mask, Region

_SHAPE_TAGS = ("box", "polygon", "ellipse", "mask")


def _detect(path: Path, builder: DatasetBuilder) -> bool:
    document = parse_xml(path, builder)
    return document.tag == "annotations" and document.find("image") is not None


def _read(path: Path, builder: DatasetBuilder) -> None:
    document, file = parse_xml(path, builder), builder.format_path(path)
    directories = get_default_image_directories(path)
    task_subset = document.findtext("meta/*/subset", "").strip()  # a task or job export
    subset_splits = {}
    for index, image in enumerate(document.findall("image"), start=1):
        with builder.catch_errors(origin := f"{file}, image {index}"):
            subset = image.get("subset", task_subset)
            subset_splits[subset] = parse_directory_split(subset) or parse_file_split(subset)
            record = MutableRecord(
                *builder.locator.locate(image.attrib["name"], directories, origin, subset),
                origin,
                subset_splits[subset],
                parse_image_size(image.attrib),
                image.get("id"),
            )
            add_shapes(record, _parse_shapes(image, record, builder), builder)
            builder.add_record(record)
    unknown_subsets = sorted(subset for subset, split in subset_splits.items() if not split)
    if 0 < len(unknown_subsets) < len(subset_splits):
        message = f"the subsets {unknown_subsets} are not splits, so they may be trained on"
        builder.add_warning(file, message, "Name each subset train, val or test")
    if track_count := len(document.findall("track")):
        builder.dropped["video_tracks"] += track_count


def _parse_shapes(image: Element, record: MutableRecord, builder: DatasetBuilder) -> list[Shape]:
    shapes = []
    for index, element in enumerate(image, start=1):
        if element.tag not in _SHAPE_TAGS:
            builder.dropped["shapes_without_an_area"] += 1
            record.complete &= element.tag == "tag"
            continue
        with builder.catch_errors(origin := f"{record.origin}, shape {index}"):
            box, mask = _parse_geometry(element, record)
            region = Region(box, normalize_category(element.get("label")), origin=origin, mask=mask)
            fields = {field.get("name"): field.text for field in element.findall("attribute")}
            texts = parse_phrases(fields.get(builder.config.phrase_field or PHRASE_FIELD))
            group_id = element.get("group_id", "")
            shapes.append(Shape(region, texts, None if group_id in ("", "0") else group_id))
    return shapes


def _parse_geometry(element: Element, record: MutableRecord) -> tuple[Box, Mask | None]:
    values, rotation = element.attrib, float(element.get("rotation") or 0)
    match element.tag:
        case "box":
            box = parse_xyxy([values[key] for key in ("xtl", "ytl", "xbr", "ybr")])
            return rotate_box(box, rotation), None
        case "polygon":
            return build_polygon(list(map(float, values["points"].replace(";", ",").split(","))))
        case "ellipse":
            x, y, radius_x, radius_y = (float(values[key]) for key in ("cx", "cy", "rx", "ry"))
            return build_ellipse(x, y, radius_x, radius_y, rotation)
    left, top, width, height = (int(values[key]) for key in ("left", "top", "width", "height"))
    counts = list(map(int, values["rle"].split(",")))
    pixels = expand_counts(counts, width, height).reshape(height, width)  # row-major, unlike COCO
    return encode_crop(MaskCrop(left, top, pixels), record.get_size())


FORMAT = Format("cvat", "CVAT for images (XML with `annotations`)", (".xml",), _detect, _read)
