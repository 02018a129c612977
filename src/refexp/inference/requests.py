"""The typed requests behind the command line, the playground and the HTTP endpoints.

A request holds every argument except the image. Its fields have the names of the Python API's
arguments and of the HTTP fields. This module does not import torch, so input can be validated
before a model loads.
"""

import reprlib
from dataclasses import dataclass, replace
from typing import Self

from refexp import limits
from refexp.boxes import check_boxes
from refexp.errors import InputError, LimitError
from refexp.inference.argument_checks import (
    check_labels,
    check_probability,
    check_scores,
    check_style,
)
from refexp.records import Box
from refexp.results import Style
from refexp.text import check_phrases


@dataclass(frozen=True, kw_only=True)
class SceneRequest:
    """The fields of every request. Construction validates those that do not need the image."""

    boxes: list[Box] | None = None  # The candidates. By default the model proposes its own.
    labels: list[str | None] | None = None  # One class name, or None, for each of `boxes`.
    scores: list[float] | None = None  # A detector's confidence in each of `boxes`.
    masks: bool = False

    def __post_init__(self) -> None:
        _check_boolean(self.masks, "masks")

    def check_against_image(self, size: tuple[int, int]) -> Self:
        """Validate and normalize the candidates for an image of `size` (width, height)."""
        boxes = None if self.boxes is None else check_boxes(self.boxes, size)
        labels, scores = check_labels(self.labels, boxes), check_scores(self.scores, boxes)
        return replace(self, boxes=boxes, labels=labels, scores=scores)


@dataclass(frozen=True, kw_only=True)
class FindRequest(SceneRequest):
    phrases: list[str]
    among: list[int] | None = None  # The only candidate indexes that a phrase can refer to.
    clarify: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_text_list(self.phrases, "phrases")
        _check_index_list(self.among, "among")
        _check_boolean(self.clarify, "clarify")


@dataclass(frozen=True, kw_only=True)
class DetectRequest(SceneRequest):
    classes: list[str] | None = None  # By default, a fine-tuned model's own classes.
    threshold: float = 0.25  # The minimum score of a detection.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classes is not None:
            _check_text_list(self.classes, "classes")
        check_probability(self.threshold, "threshold")


@dataclass(frozen=True, kw_only=True)
class DescribeRequest(SceneRequest):
    targets: list[int] | None = None  # The candidate indexes to describe. Default: every object.
    point: list[float] | None = None  # [x, y] in pixels. Selects the object there as the target.
    style: Style = "short"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_index_list(self.targets, "targets")
        check_style(self.style)
        if self.point is None:
            return
        if self.targets is not None:
            raise InputError("give either point or targets")
        is_pair = isinstance(self.point, list) and len(self.point) == 2
        if not is_pair or any(type(value) not in (int, float) for value in self.point):
            raise InputError(f"point must be two numbers, [x, y], not {reprlib.repr(self.point)}")

    def check_against_image(self, size: tuple[int, int]) -> Self:
        if self.point and not all(0 <= v <= side for v, side in zip(self.point, size, strict=True)):
            raise InputError(
                f"point {reprlib.repr(self.point)} is outside the {size[0]} x {size[1]} image"
            )
        return super().check_against_image(size)


def _check_text_list(texts: object, name: str) -> None:
    if not isinstance(texts, list):
        raise InputError(f"{name} must be a list, not {type(texts).__name__}")
    check_phrases(texts)


def _check_boolean(value: object, name: str) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false")


def _check_index_list(indexes: object, name: str) -> None:
    """Check the type and length. `Scene` checks each index against its candidate count."""
    if indexes is None:
        return
    if not isinstance(indexes, list):
        raise InputError(f"{name} must be a list of box indexes, not {type(indexes).__name__}")
    if len(indexes) > limits.BOXES:
        raise LimitError(f"{name} has {len(indexes):,} indexes, over the limit of {limits.BOXES:,}")
