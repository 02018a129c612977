"""`box_iou` and `nms` as in torchvision, which is too slow to import at inference time."""

import numpy as np
import torch
from torch import Tensor


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the pairwise IoU (N, M) of `a` (N, 4) and `b` (M, 4)."""
    (x0, y0, x1, y1), (u0, v0, u1, v1) = a.T.contiguous()[..., None], b.T.contiguous()
    intersection = (x1.minimum(u1) - x0.maximum(u0)).relu() * (
        y1.minimum(v1) - y0.maximum(v0)
    ).relu()
    return intersection / ((x1 - x0) * (y1 - y0) + (u1 - u0) * (v1 - v0) - intersection)


def nms(boxes: Tensor, scores: Tensor, iou: float) -> Tensor:
    """Return the indexes kept by non-maximum suppression at threshold `iou`, best first."""
    order = scores.argsort(descending=True, stable=True)
    overlaps = (box_iou(boxes[order], boxes[order]) > iou).triu(1).cpu().numpy()
    suppressed = np.zeros(len(order), bool)
    for row in np.flatnonzero(overlaps.any(1)):
        if not suppressed[row]:
            suppressed |= overlaps[row]
    return order[torch.from_numpy(~suppressed).to(order.device)]
