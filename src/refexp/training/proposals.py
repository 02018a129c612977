"""Training the box head on the backbone's tokens."""

import math
from collections.abc import Sequence
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou

from refexp.boxes import HIT_IOU
from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.modeling.detectors.box_head import BoxHead
from refexp.modeling.extraction.store import FeatureStore
from refexp.records import Record
from refexp.structures.geometry import box_centers, box_sizes, elementwise_iou
from refexp.structures.image_features import compute_patch_centers
from refexp.training.examples import get_gt_boxes
from refexp.training.loop import Objective

_COUNTED_BOXES = 15  # limits validation, so that excess proposals do not raise recall
_REFINED_BOXES = 32  # per image


class ProposalObjective(Objective[tuple[Tensor, Tensor]]):
    name = "proposals"
    network: BoxHead

    def __init__(
        self, network: BoxHead, store: FeatureStore, train: Sequence[Record], val: Sequence[Record]
    ) -> None:
        self.network, self.store = network, store
        self.train, self.val = (
            [r for r in split if _get_object_boxes(r).numel()] for split in (train, val)
        )
        self.sizes = [len(record.regions) for record in self.train]

    def build_batch(self, images: list[int], rng: Random) -> tuple[Tensor, Tensor]:
        records = [self.train[image] for image in images]
        tokens = torch.stack([self.store[record.id].tokens for record in records])
        objects = pad_sequence([_get_object_boxes(record) for record in records], batch_first=True)
        return _flip_randomly(tokens, objects, rng)

    def compute_losses(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        tokens, objects = batch[0].float(), batch[1]
        boxes, quality, feature_map = self.network(tokens)

        # (B, T, 4), (B, T)
        assigned_boxes, weight = _assign_tokens(objects, math.isqrt(tokens.shape[1]))
        overlap = elementwise_iou(boxes, assigned_boxes)
        quality_target = (overlap.detach() * weight.clamp(max=1).sqrt()) * (weight > 0.05)
        focal_weight = (quality.sigmoid() - quality_target).square()
        focal = focal_weight * F.binary_cross_entropy_with_logits(
            quality, quality_target, reduction="none"
        )
        # Or large objects dominate.
        weight = weight / box_sizes(assigned_boxes).prod(-1).clamp(min=0.01).sqrt()

        # The second stage trains on Gumbel-sampled first-stage boxes, with jitter.
        sampled = (quality.detach() - torch.rand_like(quality).log().neg().log()).topk(
            min(_REFINED_BOXES, quality.shape[1])
        )
        coarse_boxes = boxes.detach().take_along_dim(sampled.indices[..., None], 1)
        coarse_boxes = (
            coarse_boxes + 0.1 * torch.randn_like(coarse_boxes) * box_sizes(coarse_boxes).tile(2)
        ).clamp(0, 1)
        refined, refined_logits = self.network.refine(feature_map, coarse_boxes)
        coarse_iou, nearest = elementwise_iou(coarse_boxes[:, :, None], objects[:, None]).max(-1)
        target = objects.take_along_dim(nearest[..., None], 1)
        refined_iou = elementwise_iou(refined.detach(), target)
        return {
            "box": _compute_box_loss(boxes, assigned_boxes, weight),
            "quality": 10 * focal.mean(),
            "refined_box": _compute_box_loss(refined, target, coarse_iou * (coarse_iou > 0.3)),
            "refined_quality": F.binary_cross_entropy_with_logits(
                refined_logits, (2 * refined_iou - 0.6).clamp(0, 1)
            ),
        }

    def validate(self) -> dict[str, float]:
        best, weights, count, selection = [], [], 0, ProposalFilterConfig()
        for record in self.val:
            tokens = self.store[record.id].tokens.to(self.device)
            boxes, quality = self.network.propose(tokens, selection)
            boxes = boxes[quality > selection.min_quality][:_COUNTED_BOXES]
            objects = _get_object_boxes(record)
            best.append(F.pad(box_iou(objects, boxes.cpu()), (0, 1)).amax(1))
            weights.append(box_sizes(objects).prod(-1).sqrt())
            count += len(boxes)
        overlap, weight = torch.cat(best), F.normalize(torch.cat(weights), p=1, dim=0)
        return {
            "loss": 1 - (overlap @ weight).item(),
            "recall": ((overlap >= HIT_IOU).float() @ weight).item(),
            "boxes": count / len(self.val),
        }


def _get_object_boxes(record: Record) -> Tensor:
    return get_gt_boxes(record, (region for region in record.regions if not region.crowd))


def _flip_randomly(tokens: Tensor, objects: Tensor, rng: Random) -> tuple[Tensor, Tensor]:
    """With probability 0.5, flip the token grid and its boxes horizontally."""
    if rng.random() < 0.5:
        return tokens, objects
    side = math.isqrt(tokens.shape[1])
    x_min, y_min, x_max, y_max = objects.unbind(-1)
    flipped = torch.stack([1 - x_max, y_min, 1 - x_min, y_max], dim=-1)
    return tokens.unflatten(1, (side, side)).flip(2).flatten(1, 2), flipped


def _assign_tokens(objects: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Each token's object (B, T, 4), and how central the token is to it (B, T), from 0 to 1."""
    size = box_sizes(objects)[:, None]  # (B, 1, G, 2)
    shift = compute_patch_centers(side, objects.device)[:, None] - box_centers(objects)[:, None]
    spread = size.clamp(min=1.5 / side)
    centerness = torch.exp(-(shift / (0.25 * spread)).square().sum(-1) / 2)  # (B, T, G)
    centerness = centerness * (objects[:, None, :, 3] > 0) * (shift.abs() < spread / 2).all(-1)
    object_indexes = (centerness / spread.prod(-1).pow(0.25)).argmax(-1, keepdim=True)
    return objects.take_along_dim(object_indexes, 1), centerness.take_along_dim(object_indexes, -1)[
        ..., 0
    ]


def _compute_box_loss(boxes: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """IoU, plus the edges' error in object sizes, which still pulls when there is no overlap."""
    error = ((boxes - targets) / box_sizes(targets).tile(2).clamp(min=0.05)).abs().mean(-1)
    return (weight * (1 - elementwise_iou(boxes, targets) + error)).sum() / weight.sum().clamp(
        min=1e-6
    )
