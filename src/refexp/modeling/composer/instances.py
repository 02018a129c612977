"""Predicts which candidates are whole instances of a noun, and whether the noun is present."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from refexp.modeling.base import build_mlp
from refexp.modeling.composer.evidence import NOUN_FEATURE_DIM
from refexp.modeling.composer.graph import Graph
from refexp.modeling.composer.outputs import Residuals
from refexp.modeling.composer.probability import to_logit
from refexp.structures import geometry

PADDING_LOGIT = -30.0
_PAIR_WIDTH = 12


class Instances(NamedTuple):
    logits: Tensor  # (E, S) of being one whole instance of the noun, if it is present
    probs: Tensor  # (E, S) exactly 0 or 1 where a label decides
    noun_logits: Tensor  # (E,) that the noun is present
    certainty: Tensor  # (E,) 1 if labels decide every candidate
    hidden: Tensor  # (E, S, W)


class InstanceHead(nn.Module):
    """Learned non-maximum suppression of boxes inside a better box or around several."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(build_mlp(NOUN_FEATURE_DIM, 2 * width, width), nn.GELU())
        self.initial_head = nn.Linear(width, 1)
        self.pair_projection = nn.Linear(9, _PAIR_WIDTH)
        self.update = nn.Sequential(nn.Linear(width + 2 * _PAIR_WIDTH + 5, width), nn.GELU())
        self.instance_head = nn.Linear(width, 1)
        self.presence_head = build_mlp(2 * width + 1, width, 1)

    def forward(self, graph: Graph, residuals: Residuals) -> Instances:
        """Predict the instances, add `residuals`, and apply the caller's labels."""
        chunks = graph.split_rows(torch.arange(len(graph.boxes), device=graph.boxes.device))
        outputs = [self._predict_logits(graph, rows) for rows in chunks]
        logits, noun_logits, hidden = map(torch.cat, zip(*outputs, strict=True))
        if residuals.instances is not None:
            logits = logits + residuals.instances
        if residuals.nouns is not None:
            noun_logits = noun_logits + residuals.nouns

        weights, label_probs, valid_mask = graph.label_weights, graph.label_probs, graph.valid_mask
        probs = logits.sigmoid().lerp(label_probs, weights) * valid_mask
        logits = logits.lerp(to_logit(label_probs), weights).masked_fill(~valid_mask, PADDING_LOGIT)
        certainty = (weights * (2 * label_probs - 1).abs()).masked_fill(~valid_mask, 1).amin(1)
        label_logits = to_logit(label_probs.amax(1))
        is_decided = ((weights > 0) | ~valid_mask).all(1)
        noun_logits = label_logits.where(is_decided, noun_logits.maximum(label_logits))
        return Instances(logits, probs, noun_logits, certainty, hidden)

    def _predict_logits(self, graph: Graph, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes, similarity = graph.boxes[rows], graph.similarity[rows]
        hidden, padding = self.stem(graph.nouns[rows]), ~graph.valid_mask[rows]
        initial = self.initial_head(hidden)[..., 0].masked_fill(padding, PADDING_LOGIT)  # (E, S)
        pair_features = self._pool_overlaps(boxes, similarity, initial, ~padding)

        # Instances of a noun tend to resemble its highest-scoring one in appearance and size.
        exemplar = (2 * initial).softmax(-1)  # (E, S)
        exemplar_similarity = (exemplar[:, None, None] @ similarity)[:, :, 0]
        log_area = geometry.box_sizes(boxes).prod(-1).log()
        log_size_ratio = (log_area - (exemplar * log_area).sum(-1, keepdim=True)) / 2
        margin = (initial - initial.amax(1, keepdim=True)).clamp(min=-8) / 2
        scalars = torch.stack([log_size_ratio, log_size_ratio.abs(), margin], dim=-1)
        update = self.update(torch.cat([hidden, pair_features, exemplar_similarity, scalars], -1))
        logits = (initial + self.instance_head(update)[..., 0]).masked_fill(padding, PADDING_LOGIT)

        summary = (logits.softmax(-1)[..., None] * torch.cat([hidden, update], dim=-1)).sum(1)
        noun_logits = self.presence_head(
            torch.cat([summary, logits.amax(1, keepdim=True) / 3], dim=-1)
        )
        return logits, noun_logits[:, 0], hidden + update

    def _pool_overlaps(
        self, boxes: Tensor, similarity: Tensor, logits: Tensor, valid_mask: Tensor
    ) -> Tensor:
        """Return the maximum and the sum (E, S, 2 * _PAIR_WIDTH) over each box's overlaps."""
        intersections = geometry.intersection_area(boxes[:, :, None], boxes[:, None])
        off_diagonal = ~torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
        is_overlap = (intersections > 0) & off_diagonal & valid_mask[:, None]
        entity, box, other = is_overlap.nonzero().T
        intersection, areas = intersections[is_overlap], geometry.box_sizes(boxes).prod(-1)
        area, other_area = areas[entity, box], areas[entity, other]
        contained, containing = intersection / area, intersection / other_area
        logit_gap = (logits[entity, other] - logits[entity, box]).clamp(-6, 6)
        columns = [intersection / (area + other_area - intersection), contained, containing]
        columns += [contained.pow(4), containing.pow(4), logit_gap / 2, (4 * logit_gap).tanh()]
        features = torch.cat([torch.stack(columns, dim=-1), similarity[is_overlap]], dim=-1)
        weights = logits[entity, other].sigmoid() * contained.maximum(containing)
        messages = self.pair_projection(features).relu() * weights[:, None]
        index = (entity * boxes.shape[1] + box)[:, None].expand_as(messages)
        zeros = messages.new_zeros(logits.numel(), _PAIR_WIDTH)
        pooled = [zeros.scatter_reduce(0, index, messages, mode) for mode in ("amax", "sum")]
        return torch.cat(pooled, dim=-1).unflatten(0, logits.shape)
