"""Grounds phrases in one image's candidates with the calibrated ensemble."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, get_args

import torch
from torch import Tensor

from refexp.config.calibration import EnsembleCalibration
from refexp.config.training import InferenceConfig, Pooling
from refexp.inference.ensemble import Ensemble, EnsembleNetworks, Sentence
from refexp.inference.ensemble_calibration import apply_calibration, combine_module_scores
from refexp.inference.postprocessor import NO_CANDIDATES, Hypothesis, PostProcessor, Prediction
from refexp.records import Box
from refexp.structures.regions import Regions
from refexp.text import check_new_words, tokenize


@dataclass(frozen=True)
class EnsembleGrounder:
    """The calibrated ensemble, applied to the boxes at `active_indexes`."""

    modules: EnsembleNetworks
    calibration: EnsembleCalibration
    decoding: InferenceConfig
    boxes: Sequence[Box]  # all of the scene's
    encode: Callable[[Sequence[int]], Regions]  # computes regions for those box indexes
    active_indexes: Sequence[int]  # ascending
    blank: bool  # True if the image is a single color
    postprocessor: PostProcessor

    @property
    def ensemble_grounder(self) -> Self:
        return self

    @cached_property
    def order(self) -> list[int]:
        """`active_indexes` sorted by box, so that ties do not depend on the input order."""
        return sorted(self.active_indexes, key=self.boxes.__getitem__)

    @cached_property
    def position(self) -> dict[int, int]:
        """Maps each active index to its position in `order`."""
        return {index: position for position, index in enumerate(self.order)}

    @cached_property
    def ensemble(self) -> Ensemble:
        row = {index: row for row, index in enumerate(self.active_indexes)}
        rows = torch.tensor([row[index] for index in self.order], device=self.modules.device)
        return Ensemble(self.modules, self.encode(self.active_indexes).select(rows), self.decoding)

    def include_indexes(self, indexes: Iterable[int]) -> Self:
        """Return a grounder in which `indexes` are also active."""
        active_indexes = sorted({*self.active_indexes, *indexes})
        return (
            self
            if len(active_indexes) == len(self.active_indexes)
            else replace(self, active_indexes=active_indexes)
        )

    def ground_phrases(
        self, phrases: Sequence[str], among: Sequence[int] | None = None
    ) -> list[Prediction]:
        """Ground `phrases`. Boxes outside `among` are only distractors and landmarks."""
        hypotheses = self.score_phrases(phrases, among)
        return list(map(self.postprocessor, hypotheses)) or [NO_CANDIDATES] * len(phrases)

    def score_phrases(
        self, phrases: Sequence[str], among: Sequence[int] | None = None
    ) -> list[Hypothesis]:
        """Return a hypothesis for each phrase, or an empty list if there is no candidate."""
        sentences = self.tokenize_phrases(phrases)
        choices = set(self.active_indexes if among is None else among)
        if not (sentences and choices):
            return []
        return self.include_indexes(choices)._score_sentences(sentences, choices)

    def compute_module_scores(self, phrases: Sequence[str]) -> dict[str, Tensor]:
        """Return scores (phrases, boxes) by module and for the ensemble; -inf if inactive.

        "context" holds the index of each candidate's context box, or -1 for the whole image.
        """
        sentences = self.tokenize_phrases(phrases)
        module_scores, _ = self.ensemble.score_candidates(sentences)
        all_indexes = torch.arange(len(self.active_indexes), device=self.modules.device).expand(
            len(phrases), -1
        )
        scores = {"listener": module_scores.scores[..., 0]}
        if "speaker" in self.decoding.rescorers:
            scores["speaker"] = self.ensemble.score_with_speaker(sentences, all_indexes)
        if "mil" in self.decoding.rescorers:
            pairs = self.ensemble.score_with_mil(sentences, all_indexes)
            scores |= {
                f"mil_{pooling}": pairs.pool_scores(pooling) for pooling in get_args(Pooling)
            }
            best_contexts = pairs.select_contexts(self.decoding.context_margin)
            scores["context"] = all_indexes.new_tensor([*self.order, -1])[best_contexts]
        weights = module_scores.scores.new_tensor(self.calibration.ranking)
        scores["ensemble"] = combine_module_scores(module_scores, weights)
        return {name: self._scatter_to_boxes(values.cpu()) for name, values in scores.items()}

    def _score_sentences(
        self, sentences: Sequence[Sentence], choices: set[int]
    ) -> list[Hypothesis]:
        allowed = [self.position[index] for index in choices]
        module_scores, best_contexts = self.ensemble.score_candidates(sentences, allowed)
        calibrated = apply_calibration(module_scores, self.calibration)
        readable = calibrated.presence_prob.new_tensor(
            [bool(s) and not self.blank for s in sentences]
        )
        columns = (
            *calibrated.probability.sort(descending=True, stable=True),
            best_contexts.gather(1, calibrated.best[:, None])[:, 0],
            calibrated.presence_prob * readable,
            calibrated.confidence * readable,
        )
        thresholds, hypotheses = (self.calibration.absent_below, self.calibration.found_from), []
        for probabilities, positions, context, presence_prob, confidence in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            ranked = zip(map(self.order.__getitem__, positions), probabilities, strict=True)
            ranking = {index: probability for index, probability in ranked if index in choices}
            landmark = self.boxes[self.order[context]] if context < len(self.order) else None
            hypotheses.append(
                Hypothesis(ranking, presence_prob, confidence, *thresholds, context=landmark)
            )
        return hypotheses

    def _scatter_to_boxes(self, values: Tensor) -> Tensor:
        """Scatter `values` (P, active) from `order` to box indexes (P, boxes)."""
        fill_value = -torch.inf if values.is_floating_point() else -1
        scattered = values.new_full((len(values), len(self.boxes)), fill_value)
        return scattered.index_copy(1, torch.tensor(self.order), values)

    def tokenize_phrases(self, phrases: Sequence[str]) -> list[Sentence]:
        sentences: list[Sentence] = [tokenize(phrase) for phrase in phrases]
        if (vocabulary := self.modules.vocabulary).aligned:
            check_new_words(
                [word for sentence in sentences for word in sentence if word not in vocabulary]
            )
        return sentences
