"""One encoded image, which answers any number of queries."""

import math
import reprlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from refexp.errors import InputError
from refexp.images import rle
from refexp.inference.argument_checks import (
    check_index,
    check_indexes,
    check_probability,
    check_style,
)
from refexp.inference.class_detection import detect_classes
from refexp.inference.class_names import classify_boxes
from refexp.inference.composer_grounder import ComposerGrounder
from refexp.inference.detections import Result, build_detections, iter_detection_rows
from refexp.inference.generation.clarification import MAX_OPTIONS, format_question
from refexp.inference.generation.descriptions import describe_alternatives, describe_boxes
from refexp.inference.grounder import Grounder
from refexp.inference.heat_map import compute_heat_map
from refexp.inference.postprocessor import Prediction
from refexp.modeling.segmenters.sam import CroppedMask, Sam
from refexp.results import Candidate, Description, Detection, HeatMap, Match, Question, RunLengths
from refexp.structures.box_ops import box_iou
from refexp.structures.candidates import Candidates
from refexp.structures.image_features import ImageFeatures
from refexp.text import check_phrases, tokenize
from refexp.visualization import annotate_descriptions, annotate_matches
from refexp.visualization.notebook import NotebookRenderer


class Scene:
    def __init__(
        self,
        grounder: Grounder,
        features: ImageFeatures,
        candidates: Candidates,
        image: Image.Image | None,
        sam: Callable[[], Sam],  # loads it on first use
    ) -> None:
        self.grounder, self.features, self.candidates = grounder, features, candidates
        self._ensemble = grounder.ensemble_grounder
        self.image = image  # None if the scene was made from stored features alone
        self.size = features.width_height
        self._boxes, self._sam = self._ensemble.boxes, sam
        self._renderer = NotebookRenderer(image)
        self.detections: Any = None  # the caller's supervision.Detections, if the boxes came so

    @property
    def boxes(self) -> list[list[float]]:
        """The candidates, given or proposed."""
        return [list(box) for box in self._boxes]

    @property
    def labels(self) -> list[str | None]:
        """Each box's class as the caller or the detector named it, if either did."""
        return list(self.candidates.labels)

    @property
    def objects(self) -> list[int]:
        """Indexes of all given boxes, or of the proposed ones that probably hold an object.

        If none does, it is the index of the most probable one.
        """
        if self.candidates.objects is not None:
            return list(self.candidates.objects)
        if self._ensemble.blank or not self._ensemble.active_indexes:
            return []
        scores = self.candidates.scores.tolist()
        confident = [
            i
            for i in self._ensemble.active_indexes
            if scores[i] >= self._ensemble.decoding.object_from
        ]
        return confident or [0]

    def find(self, phrase: str, among: Iterable[int] | None = None) -> Match:
        """With `among`, only those indexes can be meant; other boxes may still be landmarks."""
        return self.find_all([phrase], among)[0]

    def find_all(self, phrases: Iterable[str], among: Iterable[int] | None = None) -> list[Match]:
        """Return the result of `find` for each phrase, computed in batches."""
        if isinstance(phrases, str):
            raise InputError("find_all takes a list of phrases; use find for one")
        checked = check_phrases(phrases)
        choices = None if among is None else check_indexes(among, len(self._boxes), "among")
        matches = list(
            map(
                self._build_match,
                checked,
                self.grounder.ground_phrases(checked, choices),
                strict=False,
            )
        )
        return self._renderer.attach_renderers(matches, annotate_matches)

    def describe(
        self, targets: Iterable[int] | None = None, *, rerank: bool = True, style: str = "short"
    ) -> list[Description]:
        """A phrase for each of `targets`, by default `objects`; every other box is a distractor."""
        count, checked = len(self._boxes), check_style(style)
        indexes = self.objects if targets is None else check_indexes(targets, count, "targets")
        if self._ensemble.blank or not indexes:
            return []
        described = describe_boxes(self.grounder, indexes, self.objects, checked, rerank)
        return self._renderer.attach_renderers(
            [described[i] for i in indexes], annotate_descriptions
        )

    def detect_objects(
        self, classes: Iterable[str] | None = None, threshold: float = 0.25
    ) -> list[Detection]:
        """Return each object of `classes` once, highest score first.

        Without `classes`, a fine-tuned model detects its own.
        """
        if not isinstance(self.grounder, ComposerGrounder):
            raise InputError("detect_objects needs an open detector, which this model lacks")
        return detect_classes(self.grounder, classes, check_probability(threshold, "threshold"))

    def classify_objects(self, targets: Iterable[int] | None = None) -> list[Detection]:
        """Name each of `targets`, by default `objects`, by its label or most probable noun."""
        count = len(self._boxes)
        indexes = self.objects if targets is None else check_indexes(targets, count, "targets")
        classes = classify_boxes(self.grounder, self.candidates, indexes)
        return [
            Detection(index, list(self._boxes[index]), label, score)
            for index, (label, score) in zip(indexes, classes, strict=True)
        ]

    def get_object_at(self, x: float, y: float) -> int | None:
        """Return the index of the smallest of `objects` that contains that pixel, or None."""
        if not all(isinstance(value, Real) and math.isfinite(value) for value in (x, y)):
            raise InputError(f"x and y must be finite numbers, not {reprlib.repr((x, y))}")
        areas = {
            index: (x_max - x_min) * (y_max - y_min)
            for index in self.objects
            for x_min, y_min, x_max, y_max in [self._boxes[index]]
            if x_min <= x <= x_max and y_min <= y <= y_max
        }
        return min(areas, key=areas.__getitem__, default=None)

    def clarify(self, match: Match) -> Question | None:
        """Return None unless `match` has multiple candidates. Resolve the reply with `among`."""
        if (match.status, match.ambiguity_reason) != ("ambiguous", "multiple_candidates"):
            return None
        ranking = {candidate.index: candidate.probability for candidate in match.ranking}
        check_indexes(ranking, len(self._boxes), "the match")
        ensemble = self._ensemble
        indexes = ensemble.postprocessor.select_objects(ranking, ensemble.decoding.rival_from)
        if len(indexes) < 2:
            return None
        options = describe_alternatives(
            self.grounder, match.phrase, indexes[:MAX_OPTIONS], self.objects
        )
        question = Question(
            format_question([option.text for option in options]),
            options,
            [Candidate(index, self._get_box(index), ranking[index]) for index in indexes],
        )
        return self._renderer.attach_renderers(
            [question], lambda _: annotate_descriptions(options)
        )[0]

    def mask(self, index: int) -> NDArray[np.bool_]:
        """(height, width) the pixels of the object in that box."""
        left, top, pixels = self.get_cutout(index)
        mask = np.zeros(self.size[::-1], bool)
        mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return mask

    def run_lengths(self, index: int) -> RunLengths:
        """`mask` as COCO has it, which takes a few hundred bytes."""
        counts = rle.encode_mask(*self.get_cutout(index), self.size)
        return RunLengths(size=list(self.size[::-1]), counts=counts)

    def get_cutout(self, index: int) -> CroppedMask:
        """The part of `mask` that lies in the box."""
        index = check_index(index, len(self._boxes))
        if self.detections is not None and self.detections.mask is not None:
            return CroppedMask(0, 0, np.asarray(self.detections.mask[index], bool))
        return self._sam().predict_mask(self._sam_embedding, self._boxes[index], self.size)

    def to_supervision(self, answers: Result | Iterable[Result], *, masks: bool = False) -> Any:
        """`supervision.Detections`, with a row for each box of each answer."""
        results = answers if isinstance(answers, Iterable) else [answers]
        rows = list(iter_detection_rows(results, self.grounder))
        indexes = [row.box_index for row in rows]
        unnamed = self.classify_objects({row.box_index for row in rows if not row.class_name})
        box_classes = {detection.index: detection.label for detection in unnamed}
        detections = build_detections(rows, self._boxes, box_classes, self.detections)
        if masks and detections.mask is None:
            detections.mask = np.empty((len(indexes), *self.size[::-1]), bool)
            for row, index in enumerate(indexes):
                detections.mask[row] = self.mask(index)
        return detections

    def heat_map(self, phrase: str, context: int | None = None) -> HeatMap:
        """Return where the target may lie, given candidate `context` or the whole image.

        The target is the likeliest candidate that is not the context.
        """
        ranking, context_indexes = self.find(phrase).ranking, []
        if context is not None:
            context_indexes = check_indexes([context], len(self._boxes), "context")
            overlap = box_iou(self.candidates.boxes, self.candidates.boxes[context_indexes])
            ranking = [
                c for c in ranking if overlap[c.index] < self._ensemble.decoding.same_object_iou
            ]
        if not ranking:
            raise InputError("a heat map needs a candidate box other than the context")
        target = ranking[0]
        ensemble = self._ensemble.include_indexes([target.index, *context_indexes])
        position = (
            ensemble.position[context_indexes[0]]
            if context_indexes
            else len(ensemble.active_indexes)
        )
        values = compute_heat_map(
            ensemble.ensemble, tokenize(phrase), ensemble.position[target.index], position
        )
        return HeatMap(
            phrase,
            target.box,
            self._get_box(*context_indexes) if context_indexes else None,
            values.tolist(),
        )

    def compute_module_scores(self, phrases: Sequence[str]) -> dict[str, Tensor]:
        """Return each module's scores (phrases, boxes), for evaluation."""
        return self.grounder.compute_module_scores(phrases)

    @cached_property
    def _sam_embedding(self) -> list[Tensor]:
        if self.image is None:
            raise InputError("a mask needs pixels, and this scene was made from features alone")
        return self._sam().embed(self.image)

    def _build_match(self, phrase: str, prediction: Prediction) -> Match:
        indexes = prediction.indexes
        boxes = [self._get_box(index) for index in indexes]
        return Match(
            phrase,
            prediction.status,
            box=boxes[0] if boxes else None,
            index=indexes[0] if indexes else None,
            confidence=prediction.confidence,
            context=None if prediction.context is None else list(prediction.context),
            ranking=[
                Candidate(index, self._get_box(index), probability)
                for index, probability in prediction.ranking.items()
            ],
            boxes=boxes,
            indexes=indexes,
            scores=list(prediction.scores.values()),
            presence_score=prediction.presence_prob,
            ambiguity_reason=prediction.ambiguity_reason,
            unparsed_words=list(prediction.unparsed_words),
        )

    def _get_box(self, index: int) -> list[float]:
        return list(self._boxes[index])
