"""Columns from the parse tree, and from the composer's evaluation of it."""

from typing import ClassVar

import torch

from refexp.inference.calibrator import Columns
from refexp.inference.context import Composition
from refexp.inference.features.base import (
    Features,
    Query,
    QueryFeatureProvider,
    compute_log_prob,
    to_columns,
)
from refexp.language.en.inflection import singularize

SMOOTHING = 0.01  # added to a module's probabilities, as it may have overlooked the target
_MIN_CLASS_LOGIT = -8.0


class TreeFeatures(QueryFeatureProvider):
    name: ClassVar[str] = "tree"
    verifies: ClassVar[bool] = False

    def compute_query_features(self, query: Query) -> Features:
        parse, target = query.parse, query.parse.target
        modifiers = [modifier for entity in target.walk() for modifier in entity.modifiers]
        step_count = len(modifiers) + sum(len(entity.relations) for entity in target.walk())
        has_text = any(modifier.kind == "text" for modifier in modifiers)
        is_function = any(modifier.kind == "function" for modifier in target.modifiers)
        values: dict[str, float | torch.Tensor] = {
            "parser.english_log_prob": compute_log_prob(parse.english_prob),
            "parser.log_prob": compute_log_prob(parse.confidence),
            "tree.step_count": step_count,
            # In a long phrase, one detail that cannot be seen does not imply absence.
            "tree.extra_steps": min(max(step_count - 2, 0), 3),
            "tree.has_selector": any((target.selector, target.zone, target.row, target.column)),
            "tree.has_relation": bool(target.relations or target.comparisons),
            "tree.has_modifier": bool(target.modifiers),
            "tree.has_text": has_text,
            "tree.is_whole_phrase": not query.is_english or (is_function and not target.noun),
            # Without a parser for its language, a phrase's positions and relations are unknown.
            "tree.is_unverified": not query.is_english,
            # Printed text is neither confirmed nor refuted until OCR overrides these two.
            "ocr.is_unverified": has_text,
            "ocr.is_inconclusive": has_text,
        }
        columns = to_columns({**values, **self._score_custom_class(query)})
        return Features(columns | compute_composer_columns(query.composition))

    def _score_custom_class(self, query: Query) -> dict[str, float]:
        """Return the class head's best logit, if the target is one of a user's classes."""
        names = [singularize(name) for name in self.context.networks.custom_classes]
        if (noun := singularize(query.parse.target.noun)) not in names:
            return {}
        logits = self.context.candidate_features.class_logits[:, names.index(noun) - len(names)]
        logit = logits[: self.context.box_count].cpu()[query.composition.is_shortlisted].max()
        return {
            "class_head.is_active": 1.0,
            "class_head.presence_logit": max(logit.item(), _MIN_CLASS_LOGIT),
        }


def compute_composer_columns(composition: Composition) -> Columns:
    probs = composition.probs
    return to_columns(
        {
            "composer.prob": probs,
            "composer.log_prob": compute_log_prob(probs, 1e-9),
            "composer.clipped_log_prob": compute_log_prob(probs),
            "composer.smoothed_log_prob": compute_log_prob(probs, SMOOTHING),
            "composer.presence_logit": composition.presence_logit,
            "composer.correctness_logit": discount_other_candidates(
                composition.correctness_logit, probs
            ),
            "composer.confidence": torch.tensor(composition.correctness_logit).sigmoid(),
            "composer.certainty": composition.certainty,
            "composer.is_plural": composition.is_plural,
            "composer.is_unverified": composition.is_unverified,
        }
    )


def discount_other_candidates(logit: float, probs: torch.Tensor) -> torch.Tensor:
    """Return (N,) a module's correctness `logit` at its own choice, and a low one elsewhere."""
    return torch.where(probs >= probs.max(), logit, min(logit, 0) - 1)
