"""Learned spatial relations, with Nagaraja et al.'s latent context.

A relation holds if it holds with some landmark, and no landmark is annotated in training.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from refexp.config.training import Pooling
from refexp.modeling.base import build_mlp
from refexp.modeling.composer.config import ComposerNetworkConfig
from refexp.modeling.composer.graph import Graph, RelationTable, select_rows
from refexp.modeling.composer.probability import compute_any_prob
from refexp.structures import geometry
from refexp.structures.parse_tree import PREPOSITIONS

_PAIR_FEATURE_DIM, _BETWEEN = 19, PREPOSITIONS.index("between")
_SIDES = [PREPOSITIONS.index(name) for name in ("left_of", "right_of", "above", "below")]


class RelationOutput(NamedTuple):
    logits: Tensor  # (R, S) that the relation, with its negation, is true of each candidate
    preference: Tensor  # (R, S) logits that order those candidates, such as by distance
    contexts: Tensor  # (R, S) pool index of the best supporting landmark, or -1


class PooledRelation(NamedTuple):
    probs: Tensor  # (R, S, 5) that the preposition, then each of the four sides, holds
    preference: Tensor  # (R, S)
    support: Tensor  # (R, S, S) that the preposition holds with each landmark candidate
    exists: Tensor  # (R, 1) that some candidate is the landmark


class RelationHead(nn.Module):
    def __init__(self, config: ComposerNetworkConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.pair_encoder = nn.Sequential(build_mlp(_PAIR_FEATURE_DIM, width, width), nn.GELU())
        self.preposition_weights = nn.Parameter(0.1 * torch.randn(len(PREPOSITIONS), 2, width))
        self.distance_weights = nn.Parameter(torch.zeros(len(PREPOSITIONS)))
        for name, sign in (("nearest", -1), ("farthest", 1), ("next_to", -0.5)):
            self.distance_weights.data[PREPOSITIONS.index(name)] = sign
        self.preposition_embedding = nn.Embedding(2 * len(PREPOSITIONS), 8)
        self.correction_head = build_mlp(8 + 6, width, 1)

    def forward(
        self,
        graph: Graph,
        relations: RelationTable,
        entity_probs: Tensor,  # (E, S) that each candidate is the entity, if its noun is present
        noun_logits: Tensor,  # (E,) that it is present
        check_logits: Tensor,  # (R, S) that the candidate itself shows the landmark's words
        pooling: Pooling,
    ) -> RelationOutput:
        first, second = relations.landmark, relations.second_landmark
        pooled = self.pool_landmarks(graph, relations, first, entity_probs, pooling)
        probs, preference, exists = pooled.probs[..., 0], pooled.preference, pooled.exists
        if len(rows := (relations.preposition == _BETWEEN).nonzero()[:, 0]):
            between = select_rows(relations, rows)
            other = self.pool_landmarks(graph, between, second[rows], entity_probs, pooling)
            opposite_sides = other.probs[..., [2, 1, 4, 3]] * pooled.probs[rows, :, 1:]
            probs = probs.index_put((rows,), compute_any_prob(opposite_sides))
            preference = preference.index_add(0, rows, other.preference)
            exists = exists.index_put((rows,), exists[rows].minimum(other.exists))

        presence = noun_logits[first].minimum(noun_logits[second])[:, None]
        given_landmark, overall = (
            probs.logit(1e-3),
            (probs * exists * presence.sigmoid()).logit(1e-3),
        )
        columns = [given_landmark, overall, 4 * probs, exists.logit(1e-3), presence, check_logits]
        negated = relations.negated[:, None]
        wording = self.preposition_embedding(2 * relations.preposition + relations.negated)
        features = [
            wording[:, None].expand(*probs.shape, -1),
            torch.stack(torch.broadcast_tensors(*columns), dim=-1) / 3,
        ]
        correction = 2 * self.correction_head(torch.cat(features, dim=-1))[..., 0]
        support, best = pooled.support.max(-1)
        contexts = graph.shortlists[first].gather(1, best)
        return RelationOutput(
            torch.where(negated, -overall, given_landmark) + correction,
            preference * ~negated,
            contexts.where(support > self.config.answer.min_context_support, -1),
        )

    def pool_landmarks(
        self,
        graph: Graph,
        relations: RelationTable,
        landmarks: Tensor,
        entity_probs: Tensor,
        pooling: Pooling,
    ) -> PooledRelation:
        """Pool each relation over the candidates of its entity row in `landmarks` (R,)."""
        boxes, others = graph.get_scaled_boxes(relations.entity), graph.get_scaled_boxes(landmarks)
        exists = compute_any_prob(entity_probs[landmarks])[:, None]
        landmark_probs = entity_probs[landmarks] / exists.clamp(
            min=0.02
        )  # the phrase presupposes a landmark
        if pooling == "image":  # the whole image replaces every landmark
            shapes = graph.shapes[landmarks, None]
            others = torch.cat([0 * shapes, shapes], dim=-1).expand_as(others)
        boxes, others = boxes[:, :, None], others[:, None]
        features, log_distance = _encode_pairs(boxes, others)
        side_weights = self.preposition_weights[_SIDES, 0].expand(len(landmarks), -1, -1)
        weights = torch.cat([self.preposition_weights[relations.preposition], side_weights], dim=1)
        outputs = self.pair_encoder(features) @ weights.mT[:, None]  # (R, S, S, 6)
        is_distinct = geometry.elementwise_iou(boxes, others) < self.config.answer.self_landmark_iou
        landmark_probs = landmark_probs[:, None] * is_distinct  # (R, S, S)
        pair_probs = (
            landmark_probs[..., None] * (3 * outputs[..., [0, 2, 3, 4, 5]]).sigmoid() * 0.999
        )
        probs = pair_probs.amax(2) if pooling == "max" else 1 - (-pair_probs).log1p().sum(2).exp()
        distance_weights = 4 * self.distance_weights[relations.preposition, None, None]
        pair_preference = outputs[..., 1] + distance_weights * log_distance
        posterior = (pair_probs[..., 0] + 0.02 * landmark_probs + 1e-6).square()
        preference = (posterior * pair_preference).sum(2) / posterior.sum(2)
        return PooledRelation(probs, preference, pair_probs[..., 0], exists)


def _encode_pairs(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Return features (..., _PAIR_FEATURE_DIM) of `others` seen from `boxes`, and log distance."""
    shift = geometry.box_centers(others) - geometry.box_centers(boxes)
    reach = (geometry.box_sizes(boxes) + geometry.box_sizes(others)) / 2
    gap = (shift.abs() - reach).clamp(min=0).norm(dim=-1, keepdim=True)
    log_distance = (gap + shift.norm(dim=-1, keepdim=True) / 2 + 0.02).log()
    edges = (2 * (others - boxes) / reach.tile(2)).tanh()
    proximity = (-2 * gap / reach.mean(-1, keepdim=True)).exp()
    direction = shift.abs().diff(dim=-1) / (shift.abs().sum(-1, keepdim=True) + 0.01)
    parts = [
        geometry.encode_offsets(boxes, others),
        edges,
        proximity,
        direction,
        log_distance + 1.5,
    ]
    return torch.cat(parts, dim=-1), log_distance[..., 0]
