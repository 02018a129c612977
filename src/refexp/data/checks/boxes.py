"""Validation of annotated boxes, with a hint at the likely cause of each error."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from refexp import limits
from refexp.boxes import MIN_PIXEL_EXTENT, get_box_error
from refexp.data.checks.suite import Rule, expect_between, run_bounds, run_suite
from refexp.data.problems import Problem
from refexp.errors import InputError
from refexp.images import has_transposing_orientation
from refexp.records import Box, Record

# Fraction of the image side. Annotation tools overshoot slightly; more implies another layout.
_MAX_OVERHANG = 0.1
_DUPLICATE_IOU = 0.95
_UNKNOWN_SIZE = (10**9, 10**9)

EXIF_ROTATION_HINT = (
    "The photograph has an EXIF rotation, and the labels seem to have been drawn before it was "
    "applied. Rotate the boxes to match the upright image, or remove the EXIF orientation"
)


class _Row(NamedTuple):
    origin: str
    record: Record
    box: Box
    reach: float  # the largest coordinate of any box in the image
    shorter_side: float  # negative if the box is reversed
    inside: float  # Minimum overlap with the image along any axis; not positive if outside.
    overhang: float
    category_length: int


def _build_rules() -> list[Rule]:
    return [
        Rule(*expect_between("reach", min_value=MIN_PIXEL_EXTENT), _explain_normalized),
        Rule(*expect_between("shorter_side", min_value=0, strict_min=True), _explain_invalid),
        Rule(*expect_between("inside", min_value=0, strict_min=True), _explain_invalid),
        Rule(*expect_between("overhang", max_value=_MAX_OVERHANG), _explain_overhang),
        Rule(
            *expect_between("category_length", max_value=limits.PHRASE_CHARACTERS),
            _explain_category_length,
        ),
    ]


def check_record_boxes(records: Sequence[Record]) -> list[Problem]:
    errors = run_suite("boxes", pd.DataFrame(_build_rows(records)), _build_rules())
    return errors or [*_detect_percentages(records), *_detect_near_duplicates(records)]


def find_invalid_boxes(records: Sequence[Record]) -> list[Problem]:
    """Return the errors of `check_record_boxes` without requiring Great Expectations."""
    return run_bounds(pd.DataFrame(_build_rows(records)), _build_rules())


def _build_rows(records: Sequence[Record]) -> Iterator[_Row]:
    for record in records:
        width, height = size = _get_image_size(record)
        reach = max((max(region.box) for region in record.regions), default=0.0)
        for region in record.regions:
            x_min, y_min, x_max, y_max = box = region.box
            side = min(x_max - x_min, y_max - y_min)
            inside = min(x_max, y_max, width - x_min, height - y_min)
            yield _Row(
                region.origin,
                record,
                box,
                reach,
                side,
                inside,
                _compute_overhang(box, size),
                len(region.category or ""),
            )


def _get_image_size(record: Record) -> tuple[int, int]:
    return (record.width, record.height) if record.width else _UNKNOWN_SIZE


def _compute_overhang(box: Box, size: tuple[int, int]) -> float:
    """Return how far `box` extends outside the image, as a fraction of the image side."""
    width, height = size
    return max(max(-box[0], box[2] - width) / width, max(-box[1], box[3] - height) / height)


def _is_inside(box: Box, size: tuple[int, int]) -> bool:
    return get_box_error(box, size) is None and _compute_overhang(box, size) <= 0.01


def _explain_normalized(row: _Row) -> tuple[str, str]:
    return (
        f"the box {list(row.box)} seems to be normalised, not in pixels",
        "Multiply x by the image's width, and y by its height",
    )


def _explain_invalid(row: _Row) -> tuple[str, str]:
    return (
        f"the box {list(row.box)} {get_box_error(row.box, _get_image_size(row.record))}",
        _suggest_fix(row),
    )


def _explain_overhang(row: _Row) -> tuple[str, str]:
    size = f"{row.record.width} x {row.record.height}"
    return f"the box {list(row.box)} reaches far outside the {size} image", _suggest_fix(row)


def _explain_category_length(row: _Row) -> tuple[str, str]:
    return (
        f"the category has {row.category_length:,} characters, "
        f"over the limit of {limits.PHRASE_CHARACTERS}",
        "Shorten it; in a table, look for a quotation mark that is never closed",
    )


def _suggest_fix(row: _Row) -> str:
    """Suggest another coordinate convention if the box is valid under one."""
    record, (a, b, c, d) = row.record, row.box
    size = _get_image_size(record)
    if record.image and _is_inside(row.box, size[::-1]) and _is_transposed(record.image):
        return EXIF_ROTATION_HINT
    if (c <= a or d <= b) and _is_inside((a, b, a + c, b + d), size):
        return (
            "It would fit as x, y, width, height: if the file holds those, name a table's "
            "columns so, or convert them to corners"
        )
    if _is_inside((a, b, c - a, d - b), size):
        return (
            "It would fit if its width and height were really x_max and y_max: if so, name a "
            "table's columns x_min, y_min, x_max, y_max, or convert them"
        )
    return "Correct or remove it, and check that the image was not resized after labelling"


def _is_transposed(image: Path) -> bool:
    try:
        return has_transposing_orientation(image)
    except InputError:  # the images suite reports it
        return False


def _detect_percentages(records: Sequence[Record]) -> list[Problem]:
    boxes = [region.box for record in records for region in record.regions]
    if len(boxes) < 5 or max(map(max, boxes)) > 100:
        return []
    if any(min(record.width, record.height) < 200 for record in records):
        return []
    message = "every box lies within 100 pixels of the top left corner"
    return [Problem("", message, "If these are percentages, convert them to pixels", "warning")]


def _detect_near_duplicates(records: Sequence[Record]) -> Iterator[Problem]:
    """Warn about each box that almost equals an earlier one of its category."""
    for record in records:
        regions = [region for region in record.regions if not region.crowd]
        if not 1 < len(regions) <= limits.BOXES:  # The images suite reports a larger count.
            continue
        boxes = np.array([region.box for region in regions])
        low, high = boxes[:, :2], boxes[:, 2:]
        # (boxes, boxes)
        overlap = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(2)
        union = overlap.diagonal()[:, None] + overlap.diagonal() - overlap
        categories = np.array([region.category or "" for region in regions])
        is_duplicate = np.tril(overlap >= _DUPLICATE_IOU * union, -1)
        is_duplicate &= categories[:, None] == categories
        for index in np.flatnonzero(is_duplicate.any(1)):
            region, other = regions[index], regions[is_duplicate[index].argmax()]
            message = (
                f"the box {list(region.box)} almost repeats {list(other.box)} ({other.origin})"
            )
            yield Problem(region.origin, message, "If they are one object, remove one", "warning")
