"""Nagaraja et al.'s heat map of target positions, given a phrase and one context box."""

from dataclasses import replace

import torch
from torch import Tensor

from refexp.inference.ensemble import Ensemble, Sentence
from refexp.modeling.text.decoder import compute_mean_log_prob, compute_token_log_probs
from refexp.structures.geometry import box_sizes
from refexp.structures.image_features import compute_patch_centers

_GRID_SIZE = 24


def compute_heat_map(ensemble: Ensemble, sentence: Sentence, target: int, context: int) -> Tensor:
    """Return MIL's per-word probability (rows, columns) with `target` centered on each cell.

    The target keeps its appearance and size. `context` N is the whole image.
    """
    modules, regions, cell_count = ensemble.modules, ensemble.regions, _GRID_SIZE * _GRID_SIZE
    centers, half_size = (
        compute_patch_centers(_GRID_SIZE, modules.device),
        box_sizes(regions.boxes[0, target]) / 2,
    )
    copies = regions.select(torch.full((cell_count,), target, device=modules.device))
    copies = replace(
        copies, boxes=torch.cat([centers - half_size, centers + half_size], dim=-1)[None]
    )
    projected = modules.mil.project(copies.join(regions))
    phrases, region = (
        modules.encode([sentence]),
        torch.arange(cell_count, device=modules.device)[None],
    )
    logits = modules.mil(projected, phrases, region, torch.full_like(region, cell_count + context))
    return (
        compute_mean_log_prob(compute_token_log_probs(logits, phrases), phrases)
        .exp()
        .view(_GRID_SIZE, _GRID_SIZE)
    )
