"""Columns that compare the whole phrase with every candidate, without another image pass."""

from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.inference.context import SceneContext
from refexp.inference.features.base import Features, Query, QueryFeatureProvider, to_columns
from refexp.modeling.composer.candidate_features import compute_patch_logits
from refexp.structures.geometry import box_sizes

# Scales that bring each column to about unit variance. The fitted weights absorb them.
_COSINE_SCALE, _LOGIT_SCALE = 15.0, 0.5
_NAME_TEMPERATURE = 0.03  # of the softmax that maps a phrase to object names


class TextVectors(NamedTuple):
    """Unit vectors (D,) of one text, on the CPU."""

    raw: Tensor  # as the backbone was trained to compare with images
    centered: Tensor  # comparable with word vectors and the name bank


def normalize_text(text: str) -> str:
    return " ".join(text.lower().split()).strip(' .!?"')


def embed_text(context: SceneContext, text: str) -> TextVectors:
    text = normalize_text(text)
    raw = context.get_cached(f"text {text}", lambda: context.networks.embed_phrase(text))
    vocabulary = context.ensemble.modules.vocabulary
    return TextVectors(F.normalize(raw, dim=-1), vocabulary.normalize_vectors(raw))


class PhraseFeatures(QueryFeatureProvider):
    """The backbone's text tower is multilingual, so only the detector's column needs English."""

    name: ClassVar[str] = "phrase"
    verifies: ClassVar[bool] = True

    @cached_property
    def _name_scores(self) -> tuple[Tensor, Tensor]:
        """(N, names) the detector's logits, and each box's distribution over the name bank."""
        count = self.context.box_count
        detector, backbone = (scores[:count] for scores in self.context.score_names())
        return detector, (detector + backbone).softmax(-1)

    def compute_query_features(self, query: Query) -> Features:
        embedder, count = self.context.networks.text_embedder, self.context.box_count
        candidates = self.context.candidate_features
        vector = embed_text(self.context, query.phrase).centered.to(candidates.boxes.device)
        detector_logits, name_probs = self._name_scores
        name_similarity = embedder.bank.vectors @ vector  # (names,)
        name_log_probs = (name_similarity / _NAME_TEMPERATURE).log_softmax(-1)
        has_detector = candidates.patch_iou[:count].amax(1) > 0  # (N,)
        scores = {
            "pooled_similarity": _COSINE_SCALE * candidates.views[:count, 0] @ vector,
            "attention_similarity": _COSINE_SCALE * candidates.views[:count, -1] @ vector,
            # How well the box's likely names suit the phrase, and the reverse.
            "name_similarity": _COSINE_SCALE
            * name_probs
            @ (name_similarity - name_similarity.max()),
            "name_logit": _LOGIT_SCALE
            * has_detector
            * ((detector_logits + name_log_probs).logsumexp(-1) + 4),
        }
        if query.is_english:
            queries = embedder.embed_queries([normalize_text(query.phrase)])
            logits = compute_patch_logits(candidates.pooled_key[:count], queries)[:, 0]
            scores["detector_logit"] = _LOGIT_SCALE * has_detector * (logits + 4)
        values: dict[str, float | Tensor] = {
            "phrase.log_area": box_sizes(candidates.boxes[:count]).prod(-1).clamp(min=1e-6).log()
            / 3
            + 1,
            "phrase.objectness": _LOGIT_SCALE * (candidates.top_name_scores[:count, 0] + 3),
            "phrase.has_given_boxes": torch.any(candidates.given),
        }
        for name, column in scores.items():
            values |= {f"phrase.{name}": column, f"phrase.max_{name}": column.max()}
        return Features(to_columns(values))
