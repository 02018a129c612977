"""Parsing and validation of caller-supplied candidate boxes."""

import json
import math
import reprlib
from numbers import Real
from pathlib import Path
from typing import Any

from refexp import limits
from refexp.errors import InputError, LimitError
from refexp.records import Box

HIT_IOU = 0.5  # Minimum IoU at which a box matches the ground truth.
# Normalized x + width can reach 2, and no real object fits in the first two pixels.
MIN_PIXEL_EXTENT = 2.001
_LAYOUT = "[x_min, y_min, x_max, y_max]"


def check_boxes(boxes: object, size: tuple[int, int]) -> list[Box]:
    """Validate `boxes` against the image `size` (width, height) and return them as floats."""
    parsed_boxes = _parse_boxes(boxes)
    if (
        parsed_boxes
        and max(size) > MIN_PIXEL_EXTENT
        and all(abs(v) < MIN_PIXEL_EXTENT for b in parsed_boxes for v in b)
    ):
        raise InputError(
            f"box 0 {list(parsed_boxes[0])} seems to be normalised, not in pixels; multiply x by "
            f"the image's width, {size[0]}, and y by its height, {size[1]}"
        )
    for index, box in enumerate(parsed_boxes):
        if error := get_box_error(box, size):
            raise InputError(f"box {index} {list(box)} {error}")
    return parsed_boxes


def get_box_error(box: Box, size: tuple[int, int]) -> str | None:
    """Return why `box` is invalid, or None. A box may extend past the image border."""
    x_min, y_min, x_max, y_max = box
    if not all(map(math.isfinite, box)):
        return "has a value that is NaN or infinite"
    if x_max < x_min or y_max < y_min:
        return f"is reversed: a box is {_LAYOUT}, not [x, y, width, height]"
    if x_max == x_min or y_max == y_min:
        return "has no width or no height"
    if x_max <= 0 or y_max <= 0 or x_min >= size[0] or y_min >= size[1]:
        return f"is wholly outside the {size[0]} x {size[1]} image"
    return None


def read_boxes(path: Path) -> tuple[list[Box], list[Any] | None, list[Any] | None]:
    """Read a JSON list of boxes or `{"box", "label", "score"}` objects, as three columns.

    Labels are None if no row is an object. Scores are None if no row has one; otherwise a missing
    score is 1. The caller must still run `check_boxes` with the image size.
    """
    try:
        rows = json.loads(path.read_bytes())
        if not (isinstance(rows, list) and any(isinstance(row, dict) for row in rows)):
            return _parse_boxes(rows), None, None
        boxes, labels, scores = zip(*(_parse_row(*row) for row in enumerate(rows)), strict=True)
        has_scores = any(score is not None for score in scores)
        filled_scores = [1.0 if score is None else score for score in scores]
        return _parse_boxes(boxes), list(labels), filled_scores if has_scores else None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON list of {_LAYOUT} boxes: {error}") from None


def _parse_row(index: int, row: Any) -> tuple[Any, Any, Any]:
    if not isinstance(row, dict):
        return row, None, None
    if row.keys() - {"label", "score"} != {"box"}:  # any other key may be a misspelling
        raise InputError(
            f'box {index} has the keys {reprlib.repr(list(row))}, not "box", "label" and "score"'
        )
    return row["box"], row.get("label"), row.get("score")


def _parse_boxes(boxes: Any) -> list[Box]:
    is_array = getattr(boxes, "ndim", 0) > 0
    if not (is_array or isinstance(boxes, list | tuple)):
        raise InputError(f"boxes must be a list of {_LAYOUT}, not {type(boxes).__name__}")
    if len(boxes) > limits.BOXES:
        raise LimitError(f"{len(boxes):,} boxes are over the limit of {limits.BOXES:,}")
    return [_parse_box(box, index) for index, box in enumerate(boxes)]


def _parse_box(box: Any, index: int) -> Box:
    values = _to_builtin(box)
    if isinstance(values, list | tuple) and len(values) == 4:
        numbers = [_to_builtin(value) for value in values]
        if all(isinstance(value, Real) and not isinstance(value, bool) for value in numbers):
            try:
                x_min, y_min, x_max, y_max = map(float, numbers)
            except OverflowError:
                raise InputError(f"box {index} has a value that is too large") from None
            return x_min, y_min, x_max, y_max
    raise InputError(f"box {index} must be four numbers, {_LAYOUT}, not {reprlib.repr(values)}")


def _to_builtin(value: Any) -> Any:
    """Convert an array, tensor or array scalar to a built-in list or number."""
    return value.tolist() if hasattr(value, "tolist") else value
