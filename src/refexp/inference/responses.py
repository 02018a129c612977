"""Running a typed request on a scene. `to_document` gives the JSON of `--json` and of HTTP."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from refexp.inference.requests import DescribeRequest, DetectRequest, FindRequest
from refexp.results import (
    Description,
    Detection,
    Match,
    Question,
    RunLengths,
    serialize_descriptions,
    serialize_header,
    serialize_matches,
)

if TYPE_CHECKING:
    from refexp.inference.scene import Scene

# Receives candidate indexes before the work on them starts, and raises to reject the request.
IndexCheck = Callable[[Sequence[int]], None]


@dataclass(frozen=True)
class FindResponse:
    model_id: str
    image_size: tuple[int, int]
    matches: list[Match]
    questions: list[Question | None] | None  # One for each match, or None without `clarify`.
    masks: list[list[RunLengths]] | None  # One for each box of each match, or None without `masks`.

    def to_document(self) -> dict[str, Any]:
        document = serialize_matches(self.model_id, self.image_size, self.matches)
        for index, row in enumerate(document["matches"]):
            if self.questions is not None:
                question = self.questions[index]
                row["question"] = question and asdict(question)
            if self.masks is not None:
                row["masks"] = self.masks[index]
        return document


@dataclass(frozen=True)
class DescribeResponse:
    model_id: str
    image_size: tuple[int, int]
    descriptions: list[Description]
    masks: list[RunLengths] | None  # One for each description, or None without `masks`.

    def to_document(self) -> dict[str, Any]:
        document = serialize_descriptions(self.model_id, self.image_size, self.descriptions)
        _add_masks(document["descriptions"], self.masks)
        return document


@dataclass(frozen=True)
class DetectResponse:
    model_id: str
    image_size: tuple[int, int]
    detections: list[Detection]
    masks: list[RunLengths] | None  # One for each detection, or None without `masks`.

    def to_document(self) -> dict[str, Any]:
        rows = [asdict(detection) for detection in self.detections]
        _add_masks(rows, self.masks)
        return {**serialize_header(self.model_id, self.image_size), "detections": rows}


def run_find_request(
    model_id: str, scene: Scene, request: FindRequest, check_masks: IndexCheck | None = None
) -> FindResponse:
    """Run `request` on a `scene` that was encoded with the request's candidates."""
    matches = scene.find_all(request.phrases, request.among)
    questions, masks = None, None
    if request.masks and check_masks:
        check_masks([index for match in matches for index in match.indexes])
    if request.clarify:
        questions = [scene.clarify(match) for match in matches]
    if request.masks:
        masks = [[scene.run_lengths(index) for index in match.indexes] for match in matches]
    return FindResponse(model_id, scene.size, matches, questions, masks)


def run_detect_request(
    model_id: str, scene: Scene, request: DetectRequest, check_masks: IndexCheck | None = None
) -> DetectResponse:
    """Run `request` on a `scene` that was encoded with the request's candidates."""
    detections = scene.detect_objects(request.classes, request.threshold)
    indexes = [detection.index for detection in detections]
    if request.masks and check_masks:
        check_masks(indexes)
    masks = list(map(scene.run_lengths, indexes)) if request.masks else None
    return DetectResponse(model_id, scene.size, detections, masks)


def run_describe_request(
    model_id: str, scene: Scene, request: DescribeRequest, check_targets: IndexCheck | None = None
) -> DescribeResponse:
    """Run `request` on a `scene` that was encoded with the request's candidates.

    A `point` at which there is no object gives no descriptions.
    """
    targets = scene.objects if request.targets is None else request.targets
    if request.point is not None:
        index = scene.get_object_at(*request.point)
        targets = [] if index is None else [index]
    if check_targets:
        check_targets(targets)
    descriptions = scene.describe(targets, style=request.style)
    masks = [scene.run_lengths(d.index) for d in descriptions] if request.masks else None
    return DescribeResponse(model_id, scene.size, descriptions, masks)


def _add_masks(rows: list[dict[str, Any]], masks: list[RunLengths] | None) -> None:
    if masks is not None:
        for row, mask in zip(rows, masks, strict=True):
            row["mask"] = mask
