"""Finds the rows and columns of boxes in a grid that may be tilted, uneven or incomplete."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.modeling.composer.config import GeometryConfig
from refexp.modeling.composer.graph import GridTable
from refexp.structures.geometry import box_centers, box_sizes

_SLOPE_STEPS = 161  # odd, so that 0 is one of the slopes


class Lines(NamedTuple):
    indexes: Tensor  # (S,) each box's line, from the top or the left; -1 if it is on none
    line_count: int
    is_clear: bool  # the lines are narrow, and no gap is close to the threshold


def find_lines(boxes: Tensor, is_member: Tensor, is_column: bool, config: GeometryConfig) -> Lines:
    """Cluster the `is_member` (S,) boxes into parallel lines, and assign all `boxes` (S, 4).

    Each slope gives a single-linkage clustering of the intercepts. The chosen slope minimizes the
    number of lines plus the squared deviations from them.
    """
    along, across = box_centers(boxes).T.roll(int(is_column), 0)
    size = box_sizes(boxes[is_member])[:, int(not is_column)].median()
    centers = box_centers(boxes[is_member])
    distances = (centers[:, None] - centers).norm(dim=-1).fill_diagonal_(torch.inf)
    spacing = distances.amin(1).median()
    threshold = (config.line_gap * spacing.maximum(size)).minimum(size)

    limit = config.max_grid_slope
    slopes = torch.linspace(-limit, limit, _SLOPE_STEPS, device=boxes.device)
    intercepts = (across - slopes[:, None] * along) / threshold  # (slopes, S)
    ordered = intercepts[:, is_member].sort().values
    gaps = ordered.diff()
    lines = F.pad((gaps > 1).cumsum(1), (1, 0))
    means = torch.zeros_like(ordered).scatter_reduce(1, lines, ordered, "mean", include_self=False)
    deviations = ordered - means.gather(1, lines)
    costs = lines[:, -1] + deviations.square().sum(1) + config.grid_slope_penalty * slopes.abs()
    best = costs.argmin()

    distance, nearest = (intercepts[best, :, None] - ordered[best]).abs().min(1)
    is_borderline = (gaps[best] < config.line_gap_margin) & (
        gaps[best] * config.line_gap_margin > 1
    )
    return Lines(
        lines[best, nearest].where(distance <= 1, -1),
        int(lines[best, -1]) + 1,
        bool(deviations[best].abs().max() <= 1 and not is_borderline.any()),
    )


def evaluate_grid_lines(
    boxes: Tensor,
    instance_probs: Tensor,
    is_labeled: Tensor,
    grid: GridTable,
    line_mask: Tensor,
    config: GeometryConfig,
) -> tuple[Tensor, bool]:
    """Return the probability (S,) of lying on the lines of one `grid` row, and if that is clear.

    The lines are those of the likely instances. Labeled boxes of other classes and a similar size
    count too if they complete a grid, as on a tray of mixed parts.
    """
    is_instance = instance_probs > instance_probs.max() / 2
    if not is_instance.any():
        return torch.zeros_like(instance_probs), True
    is_column = bool(grid.is_column)
    lines = find_lines(boxes, is_instance, is_column, config)
    probs = _select_lines(lines, grid, line_mask)

    scales = box_sizes(boxes).prod(-1).sqrt()
    ratios = scales / scales[is_instance].median()
    is_peer = is_instance | (is_labeled & (ratios.maximum(1 / ratios) < config.peer_size_ratio))
    if not is_peer.equal(is_instance):
        peer_lines = find_lines(boxes, is_peer, is_column, config)
        peer_probs = _select_lines(peer_lines, grid, line_mask)
        if peer_lines.is_clear and not peer_probs[is_instance].equal(probs[is_instance]):
            cross_count = find_lines(boxes, is_peer, not is_column, config).line_count
            is_full = is_peer.sum() >= config.min_grid_fill * peer_lines.line_count * cross_count
            return (
                (peer_probs, True) if is_full and peer_probs[is_instance].any() else (probs, False)
            )
    return probs, lines.is_clear


def _select_lines(lines: Lines, grid: GridTable, line_mask: Tensor) -> Tensor:
    last = lines.line_count - 1
    if grid.is_middle:
        # A line counts by its overlap with the central band, so one of two middle lines is 0.5.
        probs = ((line_mask.sum() + 1) / 2 - (lines.indexes - last / 2).abs()).clamp(0, 1)
    else:
        positions = last - lines.indexes if grid.is_reversed else lines.indexes
        probs = line_mask[positions.clamp(0, last)].float()
    probs = probs * (lines.indexes >= 0)
    return 1 - probs if grid.negated else probs
