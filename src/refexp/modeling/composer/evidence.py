"""Parameter-free features of each noun and modifier at each candidate.

The divisors that are not in `FeatureConfig` only bring a column near the range [-1, 1].
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.modeling.composer.candidate_features import (
    CandidateFeatures,
    compute_patch_logits,
    pool_patch_logits,
)
from refexp.modeling.composer.config import ComposerNetworkConfig, FeatureConfig
from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD, COLORS
from refexp.modeling.text.embeddings import GENERIC_NOUN, TextEmbedder
from refexp.structures.geometry import box_sizes

NOUN_FEATURE_DIM, MODIFIER_FEATURE_DIM = 29, 27
DETECTOR_MARGIN_COLUMN = 1  # of the noun features: the logit minus the best in the image


def compute_noun_features(
    lexicon: TextEmbedder,
    pool: CandidateFeatures,
    nouns: Sequence[str],
    prior_logits: Tensor,
    network_config: ComposerNetworkConfig,
) -> tuple[Tensor, Tensor]:
    """Return features (U, N, NOUN_FEATURE_DIM) and shortlist scores (U, N) for U `nouns`.

    `prior_logits` (U, N) come from a class head or a label, and are NaN where there is neither.
    """
    config, max_prior = network_config.features, network_config.labels.logit
    has_noun = pool.boxes.new_tensor([bool(noun) for noun in nouns])[:, None]  # (U, 1)
    texts = [noun or GENERIC_NOUN for noun in nouns]
    queries, vectors = lexicon.embed_nouns(texts)
    detector_logits, detector_columns = _compute_detector_columns(
        lexicon, pool, texts, queries, has_noun, config
    )
    view_scores = config.cosine_scale * pool.views[:, [0, -1]] @ vectors.T  # (N, 2, U)
    averaged, attended = view_scores.permute(1, 2, 0) * has_noun
    backbone_scores = (averaged + attended) / 2
    has_detector, has_prior = pool.patch_iou.any().float(), prior_logits.isfinite()
    prior_logits = prior_logits.nan_to_num().clamp(-max_prior, max_prior)
    columns = [
        *(has_detector * column for column in detector_columns),
        averaged / 2,
        attended / 2,
        _compute_margins(averaged, config) / 2,
        _compute_margins(attended, config) / 2,
        *(has_noun * (backbone_scores - top) / 2 for top in pool.top_name_scores[:, 3:].T),
        prior_logits / 3,
        _compute_margins(prior_logits, config) / 3,
        has_prior,
        _encode_area(pool.boxes),
        pool.given,
        pool.scores * (1 - has_detector),
        has_detector,
        has_noun,
    ]
    zero_shot = detector_logits + config.backbone_weight * backbone_scores
    if not has_detector:
        backbone_weight, source_weight = config.fallback_weights
        zero_shot = backbone_weight * backbone_scores + source_weight * pool.scores
    # The zero-shot term breaks ties between equal labels independently of box order.
    scores = torch.where(has_prior, prior_logits - 1 + 0.01 * zero_shot, -20).maximum(zero_shot)
    return _stack_columns(columns), scores


def _compute_detector_columns(
    lexicon: TextEmbedder,
    pool: CandidateFeatures,
    texts: Sequence[str],
    queries: Tensor,
    has_noun: Tensor,
    config: FeatureConfig,
) -> tuple[Tensor, list[Tensor]]:
    """Return the detector's logits (U, N) for `texts`, and the features derived from them."""
    is_compound = has_noun.new_tensor([" " in text for text in texts])[:, None]
    head_queries = lexicon.embed_queries([text.split()[-1] for text in texts])
    logits = pool_patch_logits(
        compute_patch_logits(pool.patch_keys, queries), pool.patch_iou, config
    )
    best_name_logits = pool.top_name_scores[:, 0]
    # Without a noun, a box scores as its best name.
    logits = logits.T.clamp(min=config.min_detector_logit).lerp(best_name_logits, 1 - has_noun)
    pooled_logits = compute_patch_logits(pool.pooled_key, queries).T
    head_logits = compute_patch_logits(pool.pooled_key, queries.lerp(head_queries, is_compound)).T
    # High for synonyms too.
    similarity = F.normalize(queries - lexicon.center, dim=-1) @ pool.mean_label_embedding.T
    logit_columns = [
        logits + config.noun_logit_offset,
        _compute_margins(logits, config),
        logits - logits.median(1, keepdim=True).values - config.best_logit_offset,
        logits.amax(1, keepdim=True) + config.best_logit_offset,
        _compute_margins(pooled_logits, config),
        _compute_margins(head_logits, config),
        head_logits + config.noun_logit_offset,
        *(pooled_logits - top for top in pool.top_name_scores[:, :3].T),
        best_name_logits + config.best_logit_offset,
    ]
    return logits, [
        *(column / config.detector_logit_scale for column in logit_columns),
        2 * similarity,
        2 * _compute_margins(similarity, config),
        pool.patch_iou.amax(1),
    ]


def compute_modifier_features(
    lexicon: TextEmbedder,
    pool: CandidateFeatures,
    pairs: Sequence[tuple[str, str]],
    shortlists: Tensor,
    weights: Tensor,
    config: FeatureConfig,
) -> Tensor:
    """Return features (M, S, MODIFIER_FEATURE_DIM) for M (modifier, noun) `pairs`.

    `shortlists` (M, S) are pool indexes. `weights` (M, S) sum to 1 over the noun's likely
    instances, whose weighted mean is the baseline of the contrast features.
    """
    texts = [
        text
        for modifier, noun in pairs
        for head in (noun or GENERIC_NOUN, GENERIC_NOUN)
        for text in (f"{modifier} {head}", head)
    ]
    queries = lexicon.embed_queries(texts).unflatten(0, (-1, 4))
    keys = pool.pooled_key[shortlists]  # (M, S, E + 1)
    logits = keys[..., :-1] @ queries.mT + keys[..., -1:]
    modified, noun_only, modifier_only, generic = logits.unbind(-1)
    vectors = lexicon.embed_vectors([modifier for modifier, _ in pairs])
    view_scores = config.cosine_scale * (pool.views @ vectors.T).permute(2, 0, 1)  # (M, N, V)
    view_scores = view_scores.take_along_dim(shortlists[..., None], 1)

    # A color is scored by its softmax over all colors, not by its raw score.
    words = [modifier.split() for modifier, _ in pairs]
    named_colors = [set(map(BASIC_COLOR_BY_WORD.get, tokens)) for tokens in words]
    color_mask = keys.new_tensor([[color in named for color in COLORS] for named in named_colors])
    has_color = color_mask.any(1, keepdim=True).float()  # (M, 1)
    color_log_probs = compute_color_log_probs(lexicon, pool, config)[shortlists]
    color_scores = (color_log_probs @ F.normalize(color_mask, p=1)[:, None, :, None])[..., 0]
    color_scores = has_color[..., None] * (color_scores.clamp(min=-8) / 2 + 1)
    fractions = (pool.color_fractions[shortlists, :2] @ color_mask[:, None, :, None])[..., 0]

    def subtract_mean(values: Tensor) -> Tensor:
        return values - (values * weights).sum(1, keepdim=True)

    has_detector = pool.patch_iou.any().float()
    person = lexicon.embed_queries(["person"])[0] - lexicon.center
    columns = [
        modified - noun_only,
        modifier_only - generic,
        has_detector * (modified + config.noun_logit_offset) / config.detector_logit_scale,
        subtract_mean(modified - noun_only),
        has_color,
        color_mask[:, :3].sum(1, keepdim=True),  # achromatic colors, which depend most on lighting
        keys.new_tensor([max(len(tokens), 1) for tokens in words]).log()[:, None],
        _encode_area(pool.boxes)[shortlists],
        has_detector,
        # Similarity to "person", whose color modifiers refer to clothing.
        F.cosine_similarity(queries[:, 1] - lexicon.center, person, dim=-1)[:, None],
        subtract_mean(view_scores[..., 0]) / 2,
    ]
    return torch.cat([_stack_columns(columns), view_scores / 2, color_scores, 2 * fractions], -1)


def compute_color_log_probs(
    lexicon: TextEmbedder, pool: CandidateFeatures, config: FeatureConfig
) -> Tensor:
    """Return color log-probabilities (N, 1 + V + 3, colors): detector, V views, pixels."""
    detector_logits = (pool.pooled_key[:, :-1] @ lexicon.bank.color_queries.T)[:, None]
    view_logits = config.cosine_scale * pool.views @ lexicon.bank.color_vectors.T
    network_logits = config.color_logit_scale * torch.cat([detector_logits, view_logits], dim=1)
    pixel_logits = (pool.color_fractions + config.color_smoothing).log()
    return torch.cat([network_logits, pixel_logits], dim=1).log_softmax(-1)


def compute_similarity(pool: CandidateFeatures, shortlists: Tensor) -> Tensor:
    """Return each network's cosine similarity (E, S, S, 2) between shortlisted candidates."""
    key = pool.pooled_key[:, :-1]
    embeddings = [F.normalize(key - key.mean(0), dim=-1), pool.views[:, 0]]
    similarity = torch.stack([embedding @ embedding.T for embedding in embeddings], dim=-1)
    return similarity[shortlists[:, :, None], shortlists[:, None]]


def _compute_margins(scores: Tensor, config: FeatureConfig) -> Tensor:
    """Return `scores` (U, N) minus their row maximum."""
    return (scores - scores.amax(1, keepdim=True)).clamp(min=-config.max_margin)


def _encode_area(boxes: Tensor) -> Tensor:
    return box_sizes(boxes).prod(-1).log() / 3 + 1


def _stack_columns(columns: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*(column.float() for column in columns)), dim=-1)
