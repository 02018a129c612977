"""LabelMe: a JSON file for each image, with shapes in pixels."""

import base64
import math
from pathlib import Path
from typing import Any

import numpy as np

from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.formats.common.geometry import build_ellipse, build_polygon, compute_bounding_box
from refexp.data.formats.common.groups import Shape, add_shapes
from refexp.data.formats.common.locating import get_default_image_directories
from refexp.data.formats.common.masks import MaskCrop, encode_crop
from refexp.data.formats.common.values import (
    PHRASE_FIELD,
    normalize_category,
    normalize_id,
    parse_image_size,
    parse_phrases,
)
from refexp.errors import InputError
from refexp.images import open_image
from refexp.records import Box, Mask, Region

# X-AnyLabeling writes the same format, and calls an oriented rectangle "rotation".
_POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation")
_SHAPE_TYPES = (*_POLYGON_TYPES, "rectangle", "circle", "mask")
# The labels that LabelMe's own converters reserve.
_IGNORE_LABEL, _BACKGROUND_LABEL = "__ignore__", "_background_"


def _detect(path: Path, builder: DatasetBuilder) -> bool:
    document = builder.read_json(path)
    return isinstance(document, dict) and document.keys() >= {"shapes", "imagePath"}


def _read(path: Path, builder: DatasetBuilder) -> None:
    document, origin = builder.read_json(path), builder.format_path(path)
    directories = [*get_default_image_directories(path), path.parent / ".." / "JPEGImages"]
    with builder.catch_errors(origin):
        name, image = builder.locator.locate_for_annotation(
            path, path.parent, document["imagePath"] or "", directories, origin
        )
        if not image.is_file() and document.get("imageData"):
            name = builder.format_path(path.with_suffix(image.suffix))
            image = builder.store_image(base64.b64decode(document["imageData"]), image.suffix)
        size = {"width": document.get("imageWidth"), "height": document.get("imageHeight")}
        record = MutableRecord(name, image, origin, size=parse_image_size(size))
        shapes = []
        for index, entry in enumerate(document["shapes"]):
            with builder.catch_errors(shape_origin := f"{origin}, shapes[{index}]"):
                if shape := _parse_shape(entry, record, shape_origin, builder):
                    shapes.append(shape)
        add_shapes(record, shapes, builder)
        builder.add_record(record)


def _parse_shape(
    entry: dict[str, Any], record: MutableRecord, origin: str, builder: DatasetBuilder
) -> Shape | None:
    shape_type, category = entry.get("shape_type") or "polygon", normalize_category(entry["label"])
    group_id = normalize_id(entry.get("group_id"))
    if category == _BACKGROUND_LABEL:
        builder.dropped["background_shapes"] += 1
        return None
    if shape_type not in _SHAPE_TYPES:
        builder.dropped["shapes_without_an_area"] += 1
        record.complete &= shape_type == "point" and group_id is not None  # an object's keypoint
        return None
    box, mask = _parse_geometry(entry, shape_type, record)
    is_ignored = category == _IGNORE_LABEL
    region = Region(
        box, None if is_ignored else category, crowd=is_ignored, origin=origin, mask=mask
    )
    field = builder.config.phrase_field or PHRASE_FIELD
    if field != "description" and entry.get("description"):
        builder.unread_fields.add("description")
    return Shape(region, parse_phrases(entry.get(field)), group_id)


def _parse_geometry(
    entry: dict[str, Any], shape_type: str, record: MutableRecord
) -> tuple[Box, Mask | None]:
    points = [(float(x), float(y)) for x, y in entry["points"]]
    if len(points) < 2 or (shape_type in ("circle", "mask") and len(points) != 2):
        raise InputError(f"a {shape_type} cannot have {len(points)} points")
    coordinates = [value for point in points for value in point]
    if shape_type in _POLYGON_TYPES:
        return build_polygon(coordinates)
    if shape_type == "circle":  # the center, and a point on the circle
        radius = math.dist(*points)
        return build_ellipse(*points[0], radius, radius)
    box = compute_bounding_box(coordinates)  # any two opposite corners, or all four
    if shape_type == "rectangle":
        return box, None
    pixels = np.asarray(open_image(base64.b64decode(entry["mask"]))).any(axis=2)
    return encode_crop(MaskCrop(int(box[0]), int(box[1]), pixels), record.get_size())


FORMAT = Format(
    "labelme",
    "LabelMe (an object with `shapes` and `imagePath`)",
    (".json",),
    _detect,
    _read,
    is_per_image=True,
)
