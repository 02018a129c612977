"""Columns from the papers' listener, speaker and MIL, for the phrases that they can help with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from refexp.boxes import HIT_IOU
from refexp.config.calibration import VerifierConfig
from refexp.inference.context import SceneContext
from refexp.inference.features.base import Features, Query, compute_log_prob, to_columns
from refexp.inference.features.tree import SMOOTHING, discount_other_candidates
from refexp.inference.postprocessor import Hypothesis
from refexp.language.en.nouns import PERSON_PARTS_AND_CLOTHING
from refexp.structures.box_ops import box_iou


@dataclass(frozen=True)
class EnsembleFeatures:
    name: ClassVar[str] = "ensemble"
    verifies: ClassVar[bool] = False

    context: SceneContext
    config: VerifierConfig

    def compute_features(self, queries: Sequence[Query]) -> list[Features]:
        """All `queries` have the same `among`."""
        features = [Features() for _ in queries]
        if rows := [row for row, query in enumerate(queries) if self._is_in_domain(query)]:
            phrases = [queries[row].phrase for row in rows]
            hypotheses = self.context.ensemble.score_phrases(phrases, queries[0].among)
            for row, hypothesis in zip(rows, hypotheses, strict=False):
                features[row] = self._build_features(queries[row], hypothesis)
        return features

    def _build_features(self, query: Query, hypothesis: Hypothesis) -> Features:
        probs = self._spread_probs(hypothesis.ranking, query.among)
        scalars = torch.tensor([hypothesis.presence_prob, hypothesis.confidence])
        presence_logit, correctness_logit = scalars.logit(1e-3).tolist()
        values: dict[str, float | Tensor] = {
            "ensemble.is_active": 1.0,
            "ensemble.is_ranked": probs > 0,
            "ensemble.in_domain_prob": query.parse.in_domain_prob,
            "ensemble.clipped_log_prob": compute_log_prob(probs),
            "ensemble.smoothed_log_prob": compute_log_prob(probs, SMOOTHING),
            "ensemble.presence_logit": presence_logit,
            "ensemble.correctness_logit": discount_other_candidates(correctness_logit, probs),
            "ensemble.confidence": hypothesis.confidence,
        }
        return Features(to_columns(values))

    def _is_in_domain(self, query: Query) -> bool:
        """The ensemble knows only its own data's nouns, and neither plurals nor negation."""
        target, networks = query.parse.target, self.context.networks
        composition = query.composition
        if composition.is_plural or composition.certainty >= self.config.exact_from:
            return False
        # RefCOCO's "blue shirt" is a person, but a proposal on the shirt itself is preferred.
        has_given_boxes = self.context.candidate_features.given.any()
        if target.noun in PERSON_PARTS_AND_CLOTHING and not has_given_boxes:
            return False
        has_in_domain_wording = query.parse.in_domain_prob > self.context.decoding.idiom_from
        if target.noun in networks.in_domain_nouns and query.is_english:
            has_negation = any(
                entity.selector_negated
                or entity.exclusions
                or any(modifier.negated for modifier in entity.modifiers)
                or any(relation.negated for relation in entity.relations)
                for entity in target.walk()
            )
            return has_in_domain_wording or not has_negation
        # That wording has typos and abbreviations, which the parser takes for unknown nouns.
        is_known_noun = (
            target.noun.rpartition(" ")[2] in networks.text_embedder.rows
            or target.noun in self.context.known_names
        )
        return bool(networks.in_domain_nouns) and has_in_domain_wording and not is_known_noun

    def _spread_probs(self, ranking: dict[int, float], among: Sequence[int] | None) -> Tensor:
        """Return probabilities (N,). An unranked box inherits from a ranked one it overlaps."""
        boxes = self.context.candidate_features.boxes[: self.context.box_count].cpu()
        indexes, probs = list(ranking), torch.tensor(list(ranking.values()))
        iou = box_iou(boxes, boxes[indexes]).nan_to_num()
        spread = (iou * (iou > HIT_IOU) * (among is None) * probs).amax(1)
        spread[indexes] = probs.clamp(min=1e-9)
        return spread
