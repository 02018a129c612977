"""Validation of arguments that refer to a scene's boxes."""

import operator
import reprlib
from collections.abc import Mapping, Sequence, Set, Sized
from typing import Any

from refexp.errors import InputError
from refexp.results import STYLES, Style
from refexp.text import check_text


def check_indexes(indexes: Any, count: int, name: str) -> list[int]:
    """Validate `indexes` into `count` boxes. `name` identifies the argument in errors."""
    try:
        # Convert array elements to Python values, so that booleans are not read as 0 and 1.
        values = [i.tolist() if hasattr(i, "tolist") else i for i in indexes]
        checked = [operator.index(index) for index in values]
    except TypeError:
        raise InputError(f"{name} must be whole numbers in a list, each a box's index") from None
    for value, index in zip(values, checked, strict=True):
        if isinstance(value, bool) or not 0 <= index < count:
            raise InputError(f"{value} in {name} is not the index of one of the {count} boxes")
    return checked


def check_index(index: Any, count: int) -> int:
    if index is None:
        raise InputError("the index is None, as that of an absent match is; it has no mask")
    if not hasattr(index, "__index__") or getattr(index, "ndim", 0) > 0:
        raise InputError(f"a mask needs one box's index, not {reprlib.repr(index)}")
    return check_indexes([index], count, "mask()")[0]


def check_labels(labels: Any, boxes: Sized | None) -> list[str | None] | None:
    """Validate that `labels` has one class name or None for each of `boxes`."""
    if labels is None:
        return None
    if boxes is None:
        raise InputError("labels name the given boxes, so they need boxes")
    unordered = isinstance(labels, str | bytes | Mapping | Set)
    if unordered or not hasattr(labels, "__len__") or getattr(labels, "ndim", 1) != 1:
        raise InputError(f"labels must be a list, one for each box, not {type(labels).__name__}")
    if len(labels) != len(boxes):
        raise InputError(f"there are {len(labels)} labels for {len(boxes)} boxes")
    return [
        None if label is None else check_text(label, f"label {index}")
        for index, label in enumerate(labels)
    ]


def check_scores(scores: Any, boxes: Sized | None) -> list[float] | None:
    """Validate that `scores` has one probability for each of `boxes`."""
    if scores is None:
        return None
    if boxes is None:
        raise InputError("scores are the confidences of the given boxes, so they need boxes")
    values = scores.tolist() if hasattr(scores, "tolist") else scores
    if not isinstance(values, list | tuple):
        raise InputError(f"scores must be a list, one for each box, not {type(scores).__name__}")
    if len(values) != len(boxes):
        raise InputError(f"there are {len(values)} scores for {len(boxes)} boxes")
    return [check_probability(value, f"score {index}") for index, value in enumerate(values)]


def check_probability(value: Any, name: str) -> float:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {reprlib.repr(value)}")
    return float(value)


def check_choice[T: str](value: object, choices: Sequence[T], name: str) -> T:
    for choice in choices:
        if choice == value:
            return choice
    raise InputError(f"{name} must be one of {', '.join(choices)}, not {reprlib.repr(value)}")


def check_style(style: object) -> Style:
    return check_choice(style, STYLES, "style")
