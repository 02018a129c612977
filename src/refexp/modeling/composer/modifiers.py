"""Predicts whether each modifier, and each landmark's words, are true of each candidate."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.base import build_mlp
from refexp.modeling.composer.evidence import MODIFIER_FEATURE_DIM
from refexp.modeling.composer.graph import Graph
from refexp.modeling.composer.outputs import Residuals
from refexp.modeling.composer.probability import to_log_prob, to_logit


class Modifiers(NamedTuple):
    check_logits: Tensor  # (M, S) before negation
    log_probs: Tensor  # (E, S) that all of the entity's modifiers hold
    preference: Tensor  # (E, S) relative logits: "the dark one" may be only the darker
    certainty: Tensor  # (E, S) 1 where pixels decide all of them


class ModifierHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.check_head = build_mlp(MODIFIER_FEATURE_DIM + 1, width, 1, dropout=0.05)
        self.contrast_head = build_mlp(4, width // 2, 2)

    def forward(self, graph: Graph, instance_probs: Tensor, residuals: Residuals) -> Modifiers:
        is_landmark = torch.zeros_like(graph.checks[..., :1]).index_fill(
            0, graph.relations.check, 1
        )
        check_logits = self.check_head(torch.cat([graph.checks, is_landmark], dim=-1))[..., 0]
        if residuals.checks is not None:
            check_logits = check_logits + residuals.checks
        check_logits = check_logits.lerp(to_logit(graph.color_probs), graph.color_weights)

        owners, checks, negated = graph.modifiers
        logits, sign = check_logits[checks], 1 - 2.0 * negated[:, None]
        weights = F.normalize(instance_probs[owners].detach(), p=1, eps=1e-6)
        contrast = logits - (weights * logits).sum(1, keepdim=True)
        columns = [logits / 3, contrast / 2, 1 - weights.square().sum(1, keepdim=True), sign]
        shift, gain = self.contrast_head(torch.stack(torch.broadcast_tensors(*columns), -1)).unbind(
            -1
        )
        is_decided = graph.color_weights[checks] > 0
        exact = to_log_prob((graph.color_probs[checks] - negated[:, None].float()).abs())
        log_probs = exact.where(is_decided, F.logsigmoid(sign * (logits + shift)))

        zeros = torch.zeros_like(instance_probs)
        return Modifiers(
            check_logits,
            zeros.index_add(0, owners, log_probs),
            zeros.index_add(0, owners, sign * contrast * gain.sigmoid()),
            (zeros.index_add(0, owners, (~is_decided).float()) == 0).float(),
        )
