"""The weight of each patch of a token grid in a box's pooled features."""

import torch
from torch import Tensor

# Each is (center y, sigma x, sigma y) as fractions of the box's size: the whole object, then its
# top, middle and bottom, which separate a hat, a shirt and shoes.
_GAUSSIANS = ((0.5, 0.25, 0.25), (0.15, 0.25, 0.12), (0.45, 0.18, 0.12), (0.82, 0.3, 0.14))


def compute_gaussian_weights(boxes: Tensor, side: int) -> Tensor:
    """(N, 4) relative boxes -> (N, Gaussians, side * side), each row summing to 1."""
    center, sigma_x, sigma_y = boxes.new_tensor(_GAUSSIANS).T[..., None]  # each (V, 1)
    # (N, V, side)
    x = _integrate_gaussian(_compute_patch_edges(boxes[:, 0], boxes[:, 2], side), 0.5, sigma_x)
    y = _integrate_gaussian(_compute_patch_edges(boxes[:, 1], boxes[:, 3], side), center, sigma_y)
    return (y[..., :, None] * x[..., None, :]).flatten(-2)


def compute_coverage(boxes: Tensor, side: int) -> Tensor:
    """(N, 4) normalized boxes -> (N, side * side): the fraction of the box in each patch."""
    x = _compute_patch_edges(boxes[:, 0], boxes[:, 2], side).diff()
    y = _compute_patch_edges(boxes[:, 1], boxes[:, 3], side).diff()
    return (y[:, :, None] * x[:, None, :]).flatten(-2)


def _compute_patch_edges(low: Tensor, high: Tensor, side: int) -> Tensor:
    """(N, side + 1) the patches' edges, from 0 at the box's start to 1 at its end."""
    length = (high - low).clamp(min=1e-4)
    low = torch.minimum(low, 1 - length)
    edges = torch.linspace(0, 1, side + 1, device=low.device)
    return ((edges - low[:, None]) / length[:, None]).clamp(0, 1)


def _integrate_gaussian(edges: Tensor, center: Tensor | float, sigma: Tensor) -> Tensor:
    # Integrating over each patch, not sampling its centre, keeps one-pixel boxes well defined.
    mass = torch.special.ndtr((edges[:, None] - center) / sigma).diff()
    return mass / mass.sum(-1, keepdim=True)
