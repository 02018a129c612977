"""Regularized linear fits, and thresholds that meet a target on val."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from refexp.config.training import BundleConfig

_L2_WEIGHT = 2.0  # regularizes toward the initial values, for small val splits


def make_logistic_loss(
    features: Tensor, labels: Tensor, weight: Tensor | None = None
) -> Callable[[Tensor], Tensor]:
    return lambda w: F.binary_cross_entropy_with_logits(
        features @ w, labels.float(), weight, reduction="sum"
    )


def fit_weights(
    loss: Callable[[Tensor], Tensor],
    initial: tuple[float, ...],
    lower_bounds: tuple[float | None, ...] = (),
) -> Tensor:
    def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        total = loss(weights) + _L2_WEIGHT * (weights - torch.tensor(initial)).square().sum()
        return total.item(), torch.autograd.grad(total, weights)[0].double().numpy()

    bounds = [(low, None) for low in lower_bounds] or None
    return torch.tensor(
        minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds).x
    ).float()


def fit_absent_threshold(
    present: Tensor, has_target: Tensor, initial_threshold: float, config: BundleConfig
) -> float:
    """Return the lowest threshold that reaches `absent_recall`, capped by `false_absent`."""
    recall_threshold = initial_threshold
    if not has_target.all():
        recall_threshold = present[~has_target].quantile(config.absent_recall).item()
    ceiling = present[has_target].quantile(config.false_absent).item() if has_target.any() else 1.0
    minimum, maximum = config.absent_between
    return round(min(max(recall_threshold, minimum), 0.99 * ceiling, maximum), 4)


def fit_precision_threshold(
    confidence: Tensor, is_correct: Tensor, precision: float, initial_threshold: float
) -> float:
    """Return the lowest confidence above which the precision is at least `precision`."""
    confidence, order = confidence.sort(descending=True)
    meets_precision = is_correct[order].cumsum(0) >= precision * torch.arange(1, len(order) + 1)
    threshold = confidence[meets_precision].min().item() if meets_precision.any() else 1.0
    if meets_precision[-1]:  # all of val meets the precision, so do not raise the threshold
        threshold = min(threshold, initial_threshold)
    return round(threshold, 4)


def round_weights(values: Tensor) -> tuple:
    return tuple(round(value, 4) for value in values.tolist())
