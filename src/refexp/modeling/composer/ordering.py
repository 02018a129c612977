"""Orders one entity's candidates by box geometry alone. Boxes have equal units on both axes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.modeling.composer.config import GeometryConfig
from refexp.structures.geometry import box_centers, box_sizes
from refexp.structures.parse_tree import Selector
from refexp.structures.spatial_predicates import SIZE_WEIGHTS

_TIE_BREAK = 1e-4  # leaves the strict order's choice as the most probable of a tie


def compute_sort_keys(
    selector: Selector, boxes: Tensor, probs: Tensor, shape: Tensor, config: GeometryConfig
) -> Tensor:
    """Return keys (S, 2) that `selector` maximizes, in units of the tie tolerance.

    The first key gives the order. The second is another reading of the same word, such as the edge
    instead of the center. `probs` (S,) weigh the instances, and `shape` (2,) is the image's size.
    """
    centers, sizes = box_centers(boxes), box_sizes(boxes)
    weights = F.normalize(probs.square(), p=1, dim=0, eps=1e-12)
    unit = (weights @ sizes).clamp(min=1e-3) * config.position_tolerance  # (2,)
    if selector in SIZE_WEIGHTS:
        size_weights = sizes.new_tensor(SIZE_WEIGHTS[selector])
        key = sizes.log() @ size_weights / config.log_ratio_tolerance
    elif selector == "medium":
        scales = sizes.log().mean(1, keepdim=True) / config.log_ratio_tolerance
        key = -_compute_imbalance(scales, probs)[:, 0] / config.position_tolerance
    elif selector in ("middle", "end"):
        # Each axis counts by its variance, so that jitter across a line does not.
        variance = weights @ (centers - weights @ centers).square()
        axis_weights = F.normalize(variance, p=1, dim=0, eps=1e-12) / config.position_tolerance
        key = _compute_imbalance(centers / unit, probs) @ axis_weights
        key = key if selector == "end" else -key
    elif selector in ("center", "off_center"):
        key = (centers - shape / 2).norm(dim=1) / unit.mean()
        key = key if selector == "off_center" else -key
    elif selector == "edge":
        distances = [centers.minimum(shape - centers), boxes[:, :2].minimum(shape - boxes[:, 2:])]
        return -torch.stack(distances, dim=1).amin(-1) / unit.mean()
    elif selector == "corner":
        diagonals = (centers / unit) @ centers.new_tensor([[1, 1, -1, -1], [1, -1, 1, -1]])
        is_likely = probs >= probs.max() / 2
        key = (diagonals - diagonals[is_likely].amax(0)).amax(1)
    else:
        pairs = (("right", "left"), ("bottom", "top"))
        direction = centers.new_tensor(
            [(high in selector) - (low in selector) for high, low in pairs]
        )
        if direction.all():
            alternative = -(centers - shape * (direction + 1) / 2).norm(dim=1) / unit.mean()
        else:
            alternative = (centers + direction * sizes / 2) / unit @ direction
        return torch.stack([centers / unit @ direction, alternative], dim=1)
    return key[:, None].expand(-1, 2)


def compute_strict_order(keys: Tensor) -> Tensor:
    """Return (S, S): 1 where candidate j precedes candidate i by `keys` (S, 2), else 0."""
    positions = keys[:, 0].argsort(descending=True, stable=True).argsort()
    return (positions < positions[:, None]).float()


def spread_over_ties(selected: Tensor, probs: Tensor, keys: Tensor) -> Tensor:
    """Share the probability of the `selected` (S,) instances with those that tie with them.

    Two candidates tie if their `keys` (S, 2) are within the tolerance or give opposite orders.
    """
    primary, alternative = (keys - keys[:, None]).unbind(-1)
    ties = ((primary.abs() <= 1) | (primary.sign() * alternative < -1)).float()
    unselected, shares = probs - selected, selected / (ties @ probs).clamp(min=1e-12)
    transfer = unselected * (ties @ shares) - shares * (ties @ unselected)
    return (selected + (1 - _TIE_BREAK) * transfer).clamp(0, 1)


def select_group(keys: Tensor, probs: Tensor, *, is_strict: bool, config: GeometryConfig) -> Tensor:
    """Return the probability (S,) of being in the leading group by `keys` (S,): "the small cups".

    The group ends at a dominant gap. Without one it is the extreme instances, and the rest of the
    leading half is borderline unless `is_strict`.
    """
    ordered = keys[probs >= probs.max() / 2].sort(descending=True).values
    gaps = F.pad(-ordered.diff(), (0, 2))
    (largest, second), (position, _) = gaps.topk(2)
    if largest > 1 and largest >= config.group_gap_ratio * second:
        return (keys > ordered[position] - largest / 2).float()
    midpoint = (ordered[0] + ordered[-1]) / 2
    is_extreme = keys >= (ordered[0] - config.group_tolerance).maximum(midpoint - 1)
    is_borderline = (keys > midpoint + 1) & (not is_strict)
    return torch.where(is_extreme, 1.0, is_borderline * config.borderline_prob)


def _compute_imbalance(values: Tensor, probs: Tensor) -> Tensor:
    """Return (S, A) how many more instances lie on one side of each of `values` than the other."""
    differences = values - values[:, None]  # (S, S, A)
    return (differences.sign() * (differences.abs() > 1) * probs[:, None]).sum(1).abs()
