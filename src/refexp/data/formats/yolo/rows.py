"""The lines of YOLO label files. Their layout is not declared, so it is inferred per dataset."""

import math
import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from refexp.data.formats.common.geometry import build_polygon, parse_cxcywh
from refexp.errors import InputError
from refexp.records import Box, Mask

_MAX_NORMALIZED_COORDINATE = 1.5
_BOX_TOLERANCE = 0.01
_VISIBILITY_FLAGS = {0, 1, 2}


class RowLayout(Enum):
    PLAIN = auto()  # a box or a polygon, then an optional confidence or track id
    KEYPOINTS = auto()  # a box, then keypoints
    TRACKED = auto()  # a box or a polygon, then a confidence and a track id


def parse_line(line: str) -> list[float]:
    """Return the class id and the other numbers of `line`, or [] if it is blank or a comment."""
    text = line.partition("#")[0].strip().lstrip("\ufeff")
    cells = text.replace(";", " ").split()
    if len(cells) >= 5 and not any("," in (cell[0], cell[-1]) for cell in cells):
        cells = [cell.replace(",", ".") for cell in cells]  # decimal commas
    else:
        cells = re.findall(r"[^\s,;]+", text)
    try:
        numbers = list(map(float, cells))
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{text[:100]!r} is not numbers separated by spaces")
    if 0 < len(numbers) < 5:
        raise InputError("a line is a class, then x, y, width and height, or a polygon's points")
    return numbers


def infer_layout(rows: Sequence[Sequence[float]]) -> RowLayout:
    """Infer the layout of a dataset's `rows`, each without its class id.

    One row is ambiguous: six numbers are a triangle, or a box with a confidence and a track id.
    """
    long_rows = [row for row in rows if len(row) > 5]
    if not long_rows:
        return RowLayout.PLAIN
    if all(map(_has_keypoints, long_rows)):
        # A polygon on the image's border has zeros and ones too, but its start is seldom a box.
        has_flag_two = any(2 in row[6::3] for row in long_rows)
        if has_flag_two or all(map(_starts_with_box, long_rows)):
            return RowLayout.KEYPOINTS
    # Objects that the tracker has not confirmed have a confidence alone, so an odd length.
    even_rows = [row for row in long_rows if len(row) % 2 == 0]
    if even_rows and all(row[-1] >= 1 and row[-1].is_integer() for row in even_rows):
        are_boxes = all(len(row) == 6 and _starts_with_box(row) for row in long_rows)
        if are_boxes or any(row[-1] > 1 for row in even_rows):
            return RowLayout.TRACKED
    # Keypoints may have no flag, or a confidence. They lie in the box, and a polygon's second
    # vertex would too; (width, height) usually does not.
    if len(set(map(len, long_rows))) == 1 and all(map(_starts_with_box, long_rows)):
        outside_count = sum(not _contains_points(row, [(row[2], row[3])]) for row in long_rows)
        if 2 * outside_count > len(long_rows) and any(
            all(
                _contains_points(row, zip(row[4::step], row[5::step], strict=False))
                for row in long_rows
            )
            for step in (2, 3)
        ):
            return RowLayout.KEYPOINTS
    return RowLayout.PLAIN


def parse_geometry(
    row: Sequence[float], layout: RowLayout, size: tuple[int, int]
) -> tuple[Box, Mask | None]:
    """Return the box and mask in pixels of `row`, which is without its class id."""
    if layout is RowLayout.KEYPOINTS:
        coordinates = row[:4]
    elif layout is RowLayout.TRACKED and len(row) > 4 and len(row) % 2 == 0:
        coordinates = row[:-2]
    else:
        coordinates = row[: len(row) // 2 * 2]
    if len(row) > 5 and _has_keypoints(row) and layout is RowLayout.PLAIN and 2 in row[6::3]:
        raise InputError(
            "the line has keypoints, but other lines have polygons. "
            "For a pose dataset, add `kpt_shape` to data.yaml"
        )
    if max(coordinates) > _MAX_NORMALIZED_COORDINATE:
        raise InputError("YOLO's numbers are fractions of the image's size, not pixels")
    pixels = [value * size[axis % 2] for axis, value in enumerate(coordinates)]
    if len(pixels) > 4:
        return build_polygon(pixels)
    # Label Studio exports a negative size for a box that was dragged past its opposite edge.
    return parse_cxcywh([*pixels[:2], *map(abs, pixels[2:])]), None


def _has_keypoints(row: Sequence[float]) -> bool:
    """Return whether `row` is four numbers followed by triples of x, y and a visibility flag."""
    return (len(row) - 4) % 3 == 0 and set(row[6::3]) <= _VISIBILITY_FLAGS


def _starts_with_box(row: Sequence[float]) -> bool:
    return all(
        0 < extent <= 2 * (min(center, 1 - center) + _BOX_TOLERANCE)
        for center, extent in zip(row[:2], row[2:4], strict=True)
    )


def _contains_points(row: Sequence[float], points: Iterable[tuple[float, float]]) -> bool:
    """Return whether the box that starts `row` contains `points`; (0, 0) is an unplaced one."""
    return all(
        max(abs(x - row[0]) - row[2] / 2, abs(y - row[1]) - row[3] / 2) <= _BOX_TOLERANCE
        for x, y in points
        if x or y
    )
