"""A class-agnostic box head on the backbone's own tokens, so that no second network is needed."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.modeling.base import build_mlp
from refexp.structures.box_ops import box_iou, nms
from refexp.structures.geometry import box_centers, box_sizes
from refexp.structures.image_features import compute_patch_centers

_SAMPLES = 6  # sample points per side of the region around a box
_CONTEXT_SCALE = 1.4


class BoxHead(nn.Module):
    """Each token predicts the box of its object; a second stage refines and scores it."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.LayerNorm(channels, elementwise_affine=False), nn.Linear(channels, width)
        )
        self.dropout = nn.Dropout2d(0.15)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.GroupNorm(8, width),
                nn.GELU(),
                nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation),
            )
            for dilation in (1, 2, 3, 1)
        )
        self.head = nn.Sequential(
            nn.GroupNorm(8, width), nn.GELU(), nn.Conv2d(width, 5 + width // 4, 1)
        )
        self.refiner = build_mlp(_SAMPLES**2 * (width // 4) + 2, 2 * width, 5, dropout=0.1)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, T, C) -> boxes (B, T, 4), quality logits (B, T) and the refiner's feature map."""
        side = math.isqrt(tokens.shape[1])
        hidden = self.dropout(self.stem(tokens).unflatten(1, (side, side)).permute(0, 3, 1, 2))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        output = self.head(hidden).float()
        predictions = output[:, :5].flatten(2).mT
        # To the left, top, right and bottom.
        distances = 0.15 * predictions[..., :4].clamp(max=3).exp()
        center = compute_patch_centers(side, tokens.device)
        boxes = torch.cat([center - distances[..., :2], center + distances[..., 2:]], dim=-1)
        return boxes, predictions[..., 4] - 2, output[:, 5:]

    def refine(self, feature_map: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes (B, M, 4) -> refined boxes, and the logit of their IoU with an object (B, M)."""
        steps = torch.linspace(-0.5, 0.5, _SAMPLES, device=boxes.device) * _CONTEXT_SCALE
        size = box_sizes(boxes)
        points = (
            box_centers(boxes)[:, :, None] + torch.cartesian_prod(steps, steps) * size[:, :, None]
        )
        # (B, W / 4, M, S * S)
        samples = F.grid_sample(feature_map, 2 * points - 1, align_corners=False)
        output = self.refiner(
            torch.cat([samples.transpose(1, 2).flatten(2), size.log()], -1)
        ).float()
        return boxes + 0.2 * output[..., :4] * size.tile(2), output[..., 4]

    def propose(self, tokens: Tensor, selection: ProposalFilterConfig) -> tuple[Tensor, Tensor]:
        """(T, C) -> relative boxes (M, 4) and their quality (M,), best first."""
        boxes, coarse_logits, feature_map = self(tokens[None].float())
        coarse_logits, top_indexes = coarse_logits[0].topk(
            min(selection.refined_boxes, len(tokens))
        )
        boxes, refined_logits = self.refine(feature_map, boxes[:, top_indexes].clamp(0, 1))
        boxes = boxes[0].clamp(0, 1)
        quality = (coarse_logits.sigmoid() * refined_logits[0].sigmoid()).sqrt()
        keep = nms(boxes, quality, selection.suppression_iou)
        keep = keep[(box_sizes(boxes[keep]) > selection.min_side).all(-1)][: selection.max_boxes]
        # Box voting: the mean of overlapping predictions is more accurate than any one of them.
        votes = (box_iou(boxes[keep], boxes) > selection.voting_iou) * (quality.square() + 1e-9)
        return votes @ boxes / votes.sum(-1, keepdim=True), quality[keep]
