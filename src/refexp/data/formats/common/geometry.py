"""Axis-aligned bounding boxes of shapes, and conversion of masks to `records.Mask`."""

import math
from collections.abc import Sequence
from typing import Any

from refexp.data.formats.common.values import parse_xyxy
from refexp.errors import InputError
from refexp.images.rle import compress_counts
from refexp.records import Box, Mask

_ELLIPSE_VERTICES = 64  # the area is then 0.16% below the ellipse's


def compute_bounding_box(points: Sequence[float]) -> Box:
    """Return the bounding box of `points`, given as x, y, x, y..."""
    if not math.isfinite(sum(points)):  # `min` and `max` can skip a NaN
        raise InputError("a shape's coordinates must be finite numbers")
    xs, ys = points[::2], points[1::2]
    return parse_xyxy([min(xs), min(ys), max(xs), max(ys)])


def parse_cxcywh(values: Sequence[float]) -> Box:
    x, y, width, height = values
    return parse_xyxy([x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def rotate_box(box: Box, degrees: float, origin: tuple[float, float] | None = None) -> Box:
    """Return the bounding box of `box` rotated clockwise about `origin` (default: its center)."""
    if not degrees:
        return box
    x0, y0 = origin or ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - x0, y - y0) for x in box[::2] for y in box[1::2]]
    return compute_bounding_box(
        [v for x, y in offsets for v in (x0 + x * cos - y * sin, y0 + x * sin + y * cos)]
    )


def build_polygon(points: Sequence[float]) -> tuple[Box, Mask | None]:
    """Return the box and mask of the polygon `points`, given as x, y, x, y..."""
    return compute_bounding_box(points), parse_segmentation([[round(v, 2) for v in points]])


def build_ellipse(
    x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0
) -> tuple[Box, Mask | None]:
    """Return the exact box, and a polygon mask, of an ellipse rotated clockwise about (x, y)."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    points = []
    for step in range(_ELLIPSE_VERTICES):
        angle = math.tau * step / _ELLIPSE_VERTICES
        dx, dy = radius_x * math.cos(angle), radius_y * math.sin(angle)
        points += [x + dx * cos - dy * sin, y + dx * sin + dy * cos]
    width = 2 * math.hypot(radius_x * cos, radius_y * sin)
    height = 2 * math.hypot(radius_x * sin, radius_y * cos)
    return parse_cxcywh([x, y, width, height]), build_polygon(points)[1]


def parse_segmentation(segmentation: Any) -> Mask | None:
    """Parse COCO's `segmentation`: polygons, or compressed or uncompressed RLE."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        return counts if isinstance(counts, str) else compress_counts(list(map(int, counts)))
    point_lists = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = tuple(tuple(map(float, points)) for points in point_lists if len(points) >= 6)
    if any(len(points) % 2 or not math.isfinite(sum(points)) for points in polygons):
        raise InputError("a polygon is pairs of finite numbers: x, y, x, y...")
    return polygons or None
