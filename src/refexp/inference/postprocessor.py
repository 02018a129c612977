"""From calibrated probabilities to a status, and the reason for an ambiguous one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from refexp.config.training import InferenceConfig
from refexp.records import Box
from refexp.results import AmbiguityReason, Status
from refexp.structures import geometry


@dataclass(frozen=True)
class Hypothesis:
    """A grounder's best answer to one phrase, before thresholds."""

    ranking: dict[int, float]  # probability of each scored candidate, best first
    presence_prob: float
    confidence: float
    absent_below: float
    found_from: float  # for the confidence
    min_found_presence: float = 0.0
    members: dict[int, float] = field(default_factory=dict)  # a plural's, with probabilities
    context: Box | None = None  # landmark of the top candidate
    unparsed_words: tuple[str, ...] = ()
    is_unverified: bool = False  # part of the phrase was not confirmed, so it cannot be found
    is_inconclusive: bool = False  # part of it was not refuted, so it cannot be absent


class Prediction(NamedTuple):
    """The grounding of one phrase. Indexes refer to the scene's boxes."""

    status: Status
    scores: dict[int, float]  # all targets, each with its own probability; empty when absent
    confidence: float  # probability that the targets are exactly those
    presence_prob: float  # probability that a target exists
    ranking: dict[int, float]  # probability of each scored candidate, best first
    context: Box | None = None  # landmark of the top candidate; None for the whole image
    ambiguity_reason: AmbiguityReason | None = None
    unparsed_words: tuple[str, ...] = ()

    @property
    def indexes(self) -> list[int]:
        return list(self.scores)


NO_CANDIDATES = Prediction("absent", {}, 0.0, 0.0, {})


@dataclass(frozen=True)
class PostProcessor:
    config: InferenceConfig
    boxes: Sequence[Box]
    are_proposals: bool  # whether several boxes may cover one object and its parts

    def __call__(self, hypothesis: Hypothesis) -> Prediction:
        ranking, presence_prob = hypothesis.ranking, hypothesis.presence_prob
        confidence, words = min(hypothesis.confidence, presence_prob), hypothesis.unparsed_words
        if presence_prob <= hypothesis.absent_below and not (words or hypothesis.is_inconclusive):
            return Prediction("absent", {}, confidence, presence_prob, ranking)

        is_blocked = bool(words) or hypothesis.is_unverified
        is_found = (
            not is_blocked
            and hypothesis.confidence >= hypothesis.found_from
            and presence_prob >= hypothesis.min_found_presence
        )
        if is_found:
            confidence = hypothesis.confidence
        else:
            confidence *= self.config.unverified_confidence if is_blocked else 1
            confidence = min(confidence, math.nextafter(hypothesis.found_from, 0))
        scores = {index: presence_prob * prob for index, prob in hypothesis.members.items()}
        return Prediction(
            "found" if is_found else "ambiguous",
            scores or {next(iter(ranking)): confidence},
            confidence,
            presence_prob,
            ranking,
            hypothesis.context,
            None if is_found else self._get_ambiguity_reason(hypothesis),
            words,
        )

    def select_objects(
        self, ranking: dict[int, float], min_ratio: float, *, merge_nested: bool = True
    ) -> list[int]:
        """Return the best box of each different object in `ranking`, best first.

        An object needs `min_ratio` times the probability of the first.
        """
        if not ranking:
            return []
        min_prob = min_ratio * next(iter(ranking.values()))
        indexes = [index for index, prob in ranking.items() if prob >= min_prob]
        boxes = torch.tensor([self.boxes[index] for index in indexes], dtype=torch.float64)
        is_same = geometry.elementwise_iou(boxes[:, None], boxes) > self.config.same_object_iou
        if self.are_proposals and merge_nested:
            areas = geometry.box_sizes(boxes).prod(-1)
            overlap = geometry.intersection_area(boxes[:, None], boxes)
            is_same |= overlap > self.config.nested_from * areas[:, None].minimum(areas)
        is_duplicate, objects = torch.zeros(len(indexes), dtype=torch.bool), []
        for row, index in enumerate(indexes):
            if not is_duplicate[row]:
                objects.append(index)
                is_duplicate |= is_same[row]
        return objects

    def _get_ambiguity_reason(self, hypothesis: Hypothesis) -> AmbiguityReason:
        if hypothesis.unparsed_words:
            return "unparsed_words"
        has_alternatives = (
            not (hypothesis.members or hypothesis.is_unverified)
            and hypothesis.presence_prob > hypothesis.absent_below
            and len(self.select_objects(hypothesis.ranking, self.config.multiple_from)) > 1
        )
        return "multiple_candidates" if has_alternatives else "low_confidence"
