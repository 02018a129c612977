"""Conversion from and to `supervision.Detections`. Only the latter imports supervision."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refexp.errors import InputError
from refexp.inference.argument_checks import check_indexes
from refexp.inference.class_names import get_requested_nouns
from refexp.inference.grounder import Grounder
from refexp.results import Description, Detection, Match

Result = Match | Description | Detection
_CLASS_NAME = "class_name"  # supervision's key in `data`


class DetectionRow(NamedTuple):
    box_index: int
    phrase: str
    confidence: float
    class_name: str


def is_detections(boxes: object) -> bool:
    return hasattr(boxes, "xyxy") and hasattr(boxes, "class_id")


def unpack_detections(
    detections: Any, size: tuple[int, int]
) -> tuple[Any, list[str | None] | None]:
    """Return the boxes and class names of `detections`, whose masks must match `size`."""
    if len(detections) and detections.mask is not None:
        height, width = detections.mask.shape[1:]
        if (width, height) != size:
            raise InputError(
                f"the detections' masks are {width} x {height}, "
                f"and the image is {size[0]} x {size[1]}"
            )
    names = detections.data.get(_CLASS_NAME)
    return detections.xyxy, None if names is None else [name or None for name in names]


def check_channel_order_given(image: object, channel_order: str | None) -> None:
    """Require `channel_order` for a color array that comes with detections, as it is often BGR."""
    is_color_array = isinstance(image, np.ndarray) and image.squeeze().ndim == 3
    if is_color_array and channel_order is None:
        raise InputError(
            "an array that comes with Detections needs channel_order: 'bgr' if it is from OpenCV "
            "or supervision, or else 'rgb'"
        )


def compute_class_id(class_name: str) -> int:
    """Hash `class_name`, so that its id is the same in every call and process.

    48 bits make a collision negligible, and are exact in JSON and in supervision's float arrays.
    """
    return int.from_bytes(hashlib.sha256(class_name.encode(errors="surrogatepass")).digest()[:6])


def iter_detection_rows(results: Iterable[Result], grounder: Grounder) -> Iterator[DetectionRow]:
    """Yield a row for each box of `results`. Its `class_name` is "" if the result has none."""
    box_count = len(grounder.ensemble_grounder.boxes)
    for result in results:
        if not isinstance(result, Result):
            raise InputError(
                f"an answer is a Match, a Description or a Detection, not {type(result).__name__}"
            )
        indexes = result.indexes if isinstance(result, Match) else [result.index]
        indexes = check_indexes(indexes, box_count, "the answers")
        if isinstance(result, Match):
            nouns = get_requested_nouns(grounder, result.phrase, indexes)
            scores = result.scores or [result.confidence] * len(indexes)
            for index, score, noun in zip(indexes, scores, nouns, strict=True):
                yield DetectionRow(index, result.phrase, score, noun)
        elif isinstance(result, Description):
            yield DetectionRow(indexes[0], result.text, result.confidence, "")
        else:
            yield DetectionRow(indexes[0], result.label, result.score, result.label)


def build_detections(
    rows: Sequence[DetectionRow],
    boxes: Sequence[Sequence[float]],
    box_classes: Mapping[int, str],
    source_detections: Any,
) -> Any:
    """Build detections for `rows`, keeping the classes, ids and masks of any `source_detections`.

    `box_classes` has the class of each box whose row has no `class_name`.
    """
    import supervision

    indexes = np.array([row.box_index for row in rows], int)
    if source_detections is None:
        detections = supervision.Detections(np.array(boxes, np.float32).reshape(-1, 4)[indexes])
    else:
        detections = source_detections[indexes]
    names = [
        str(source_name or row.class_name or box_classes[row.box_index])
        for row, source_name in zip(
            rows, detections.data.get(_CLASS_NAME, [""] * len(rows)), strict=True
        )
    ]
    if detections.class_id is None:
        detections.class_id = np.array([compute_class_id(name) for name in names], np.int64)
    detections.confidence = np.array([row.confidence for row in rows], np.float32)
    phrases = np.array([row.phrase for row in rows], str)
    detections.data = detections.data | {_CLASS_NAME: np.array(names, str), "phrase": phrases}
    return detections
