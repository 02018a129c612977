"""Geometric features of boxes and box pairs. Boxes are (x0, y0, x1, y1), normalized to [0, 1]."""

import torch
import torch.nn.functional as F
from torch import Tensor

LOCATION_DIM, RELATION_DIM, OFFSET_DIM = 12, 10, 12
NEIGHBOR_COUNT = 5
_MIN_SIZE = 1e-3


def box_centers(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_sizes(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=_MIN_SIZE)


def encode_location(boxes: Tensor) -> Tensor:
    """Return (..., LOCATION_DIM): the papers' corners and area, then center and log size."""
    size, center = box_sizes(boxes), box_centers(boxes) - 0.5
    area = size.prod(-1, keepdim=True)
    parts = [boxes - 0.5, area, center, center.abs(), size.log() / 4 + 0.3, area.sqrt() - 0.3]
    return 3 * torch.cat(parts, dim=-1)


def compute_salience(boxes: Tensor) -> Tensor:
    """Return a size weight (...) in [0, 1], so that ordinals can discount tiny boxes."""
    return (box_sizes(boxes).prod(-1).sqrt() / 0.15).clamp(max=1)


def intersection_area(a: Tensor, b: Tensor) -> Tensor:
    low, high = torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:])
    return (high - low).clamp(min=0).prod(-1)


def elementwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the broadcast IoU (...) of `a` and `b` (..., 4); `box_iou` is the pairwise form."""
    overlap_area = intersection_area(a, b)
    return overlap_area / (box_sizes(a).prod(-1) + box_sizes(b).prod(-1) - overlap_area)


def encode_offsets(region: Tensor, other: Tensor) -> Tensor:
    """Return (..., OFFSET_DIM): the position and size of `other` relative to `region`."""
    size, other_size = box_sizes(region), box_sizes(other)
    shift = box_centers(other) - box_centers(region)
    overlap_area = intersection_area(region, other)[..., None]
    parts = [
        3 * shift,
        (4 * shift / (size + other_size)).tanh(),
        3 * shift.abs(),
        3 * (shift.abs() - (size + other_size) / 2),  # the gap between them
        (other_size / size).log() / 2,
        overlap_area / size.prod(-1, keepdim=True),
        overlap_area / other_size.prod(-1, keepdim=True),
    ]
    return torch.cat(parts, dim=-1)


def encode_relations(boxes: Tensor, mask: Tensor) -> Tensor:
    """Return soft relations (B, N, N, RELATION_DIM) in [0, 1] of box j to box i.

    The columns are left, right, above, below, in front, behind, larger, smaller, close and inside.
    They are zero where j is i or padding.
    """
    region, other = boxes[:, :, None], boxes[:, None]
    size, other_size = box_sizes(region), box_sizes(other)
    shift = box_centers(other) - box_centers(region)
    mean_size = (size + other_size) / 2
    bottom_offset = (other[..., 3:] - region[..., 3:]) / mean_size[..., 1:]
    log_size_ratio = (other_size / size).prod(-1, keepdim=True).log() / 2
    signed = torch.cat(
        [shift / mean_size, 2 * bottom_offset, log_size_ratio], dim=-1
    )  # (B, N, N, 4)
    directional = torch.sigmoid(8 * torch.stack([-signed, signed], dim=-1).flatten(-2) - 1)
    proximity = torch.exp(-(shift / mean_size).square().sum(-1, keepdim=True) / 2)
    inside = (intersection_area(region, other) / other_size.prod(-1))[..., None]
    return torch.cat([directional, proximity, inside], dim=-1) * _build_pair_mask(mask)[..., None]


def _build_pair_mask(mask: Tensor) -> Tensor:
    return mask[:, None] & ~torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)


def find_nearest_neighbors(boxes: Tensor, allowed: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Find each box's `count` nearest neighbors by center among `allowed` (B, N, N).

    Returns indexes (B, N, count) and a mask that is False where there are too few.
    """
    center = box_centers(boxes)
    distance = (center[:, :, None] - center[:, None]).square().sum(-1)
    diagonal = torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
    distance = F.pad(
        distance.masked_fill(~allowed | diagonal, torch.inf), (0, count), value=torch.inf
    )
    distance, index = distance.topk(count, largest=False)
    valid_mask = distance.isfinite()
    return index * valid_mask, valid_mask


def compute_comparison_features(
    appearance: Tensor, boxes: Tensor, same_category: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute Yu et al.'s comparison features against neighbors of `same_category` (B, N, N).

    Returns the mean appearance difference (B, N, W), and each neighbor's relative corners and area
    (B, N, 5 * NEIGHBOR_COUNT). Both are zero without neighbors.
    """
    index, valid_mask = find_nearest_neighbors(boxes, same_category, NEIGHBOR_COUNT)
    weights = valid_mask / valid_mask.sum(-1, keepdim=True).clamp(min=1)  # (B, N, 5)
    weight_matrix = weights.new_zeros(same_category.shape).scatter_add(
        2, index, weights
    )  # (B, N, N)
    difference = weight_matrix @ appearance - valid_mask.any(-1, keepdim=True) * appearance

    neighbors = boxes[torch.arange(len(boxes), device=boxes.device)[:, None, None], index]
    size, center = box_sizes(boxes)[:, :, None], box_centers(boxes)[:, :, None]
    corners = (neighbors - center.tile(2)) / size.tile(2)  # (B, N, 5, 4)
    area = (box_sizes(neighbors) / size).prod(-1, keepdim=True)
    return difference, (torch.cat([corners, area], dim=-1) * valid_mask[..., None]).flatten(-2)
