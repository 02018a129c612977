"""Phrase-independent features of an image's candidate boxes (the pool)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.modeling.composer.config import FeatureConfig
from refexp.modeling.features.colors import compute_color_fractions
from refexp.modeling.layers.kernels import matmul_transposed
from refexp.modeling.text.embeddings import NameEmbeddings
from refexp.structures.box_ops import box_iou
from refexp.structures.candidates import DensePredictions
from refexp.structures.image_features import ImageFeatures

PATCHES_PER_BOX = 4  # top-k detector patches, ranked by IoU and maximum name logit
_TOP_NAME_RANKS = (0, 4, 19)


class CandidateFeatures(NamedTuple):
    boxes: Tensor  # (N, 4) normalized to [0, 1]
    views: Tensor  # (N, 5, D) text-aligned embeddings: object, top, middle, bottom, attention
    patch_keys: Tensor  # (N, PATCHES_PER_BOX, E + 1); zero without the detector
    patch_iou: Tensor  # (N, PATCHES_PER_BOX) IoU of each patch's box with the candidate
    pooled_key: Tensor  # (N, E + 1) weighted mean of `patch_keys`
    top_name_scores: Tensor  # (N, 6) each network's name score at `_TOP_NAME_RANKS`
    mean_label_embedding: Tensor  # (N, E) weighted mean centered query of the top names
    color_fractions: Tensor  # (N, 3, colors)
    scores: Tensor  # (N,) confidence of the candidate source
    given: Tensor  # (N,) True for a box that the caller supplied
    class_logits: Tensor  # (N, K) logits of the learned class names

    def select(self, indexes: Tensor) -> CandidateFeatures:
        return CandidateFeatures(*(values[indexes] for values in self))

    def append_landmarks(
        self, proposed: CandidateFeatures, config: FeatureConfig
    ) -> CandidateFeatures:
        """Append the rows of `proposed` that duplicate none of these boxes."""
        is_distinct = box_iou(proposed.boxes, self.boxes) < config.landmark_duplicate_iou
        landmarks = proposed.select(is_distinct.all(1))
        return CandidateFeatures(*map(torch.cat, zip(self, landmarks, strict=True)))


def compute_patch_logits(keys: Tensor, queries: Tensor) -> Tensor:
    """Return detector logits (..., Q) for `keys` (..., E + 1) and `queries` (Q, E)."""
    return matmul_transposed(keys[..., :-1], queries) + keys[..., -1:]


def pool_patch_logits(logits: Tensor, patch_iou: Tensor, config: FeatureConfig) -> Tensor:
    """Return each box's best logit (N, Q) over its patches (N, PATCHES_PER_BOX, Q)."""
    penalty = config.patch_iou_penalty * (config.full_patch_iou - patch_iou).clamp(min=0)
    return (logits - penalty[..., None]).amax(1)


def score_names(
    pool: CandidateFeatures, bank: NameEmbeddings, config: FeatureConfig
) -> tuple[Tensor, Tensor]:
    """Return the detector's and the backbone's scores (N, K) for the K names in `bank`."""
    embeddings = config.cosine_scale * (pool.views[:, 0] + pool.views[:, -1]) / 2
    detector_logits = compute_patch_logits(pool.pooled_key, bank.queries)
    return detector_logits, matmul_transposed(embeddings, bank.vectors)


def build_candidate_features(
    features: ImageFeatures,
    dense: DensePredictions | None,
    bank: NameEmbeddings,
    class_names: Sequence[str],
    *,
    boxes: Tensor,
    views: Tensor,
    scores: Tensor,
    given: bool,
    config: FeatureConfig,
) -> CandidateFeatures:
    keys = boxes.new_zeros(len(boxes), PATCHES_PER_BOX, bank.queries.shape[1] + 1)
    key, patch_iou = keys[:, 0], boxes.new_zeros(len(boxes), PATCHES_PER_BOX)
    class_logits = boxes.new_full((len(boxes), len(class_names)), -20.0)
    if dense:
        overlap = box_iou(boxes, dense.boxes).nan_to_num()  # (N, T)
        log_iou = config.patch_log_iou_weight * overlap.clamp(min=1e-3).log()
        top_scores, top_indexes = (log_iou + dense.salience).topk(PATCHES_PER_BOX)
        keys, patch_iou = dense.keys[top_indexes], overlap.gather(1, top_indexes)
        key = (top_scores.softmax(-1)[:, None] @ keys)[:, 0]
        class_logits = pool_patch_logits(dense.classes[top_indexes], patch_iou, config)
    assert features.thumbnail is not None
    pool = CandidateFeatures(
        boxes=boxes,
        views=views,
        patch_keys=keys,
        patch_iou=patch_iou,
        pooled_key=key,
        top_name_scores=key[:, :0],  # these two are computed from the rest, below
        mean_label_embedding=key[:, :0],
        color_fractions=compute_color_fractions(features.thumbnail, boxes),
        scores=scores,
        given=torch.full_like(scores, given, dtype=torch.bool),
        class_logits=class_logits,
    )
    name_scores = score_names(pool, bank, config)
    ranks = [min(rank, len(bank.names) - 1) for rank in _TOP_NAME_RANKS]
    ranked_scores = [values.topk(ranks[-1] + 1).values[:, ranks] for values in name_scores]
    top_scores, top_indexes = (name_scores[0] + name_scores[1]).topk(ranks[-1] + 1)
    centered = F.normalize(bank.queries[top_indexes] - bank.queries.mean(0), dim=-1)
    return pool._replace(
        top_name_scores=torch.cat(ranked_scores, dim=1),
        mean_label_embedding=(top_scores.softmax(-1)[:, None] @ centered)[:, 0],
    )
