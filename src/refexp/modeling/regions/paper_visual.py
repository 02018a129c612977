"""Both papers' region encoders. Each starts with VGG's classifier, fc8, and fine-tunes it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.base import NetworkConfig
from refexp.structures import geometry
from refexp.structures.regions import Regions

_CLASS_COUNT = 1000
_BLOCK_SCALE = 20.0
REGION_WIDTH = _CLASS_COUNT + 5


class Fc8(nn.Linear):
    def __init__(self, dimensions: int) -> None:
        super().__init__(dimensions, _CLASS_COUNT)


def initialize_from_fc8(network: nn.Module, weights: dict[str, Tensor]) -> None:
    for layer in network.modules():
        if isinstance(layer, Fc8):
            layer.load_state_dict(weights)


class BlockEncoder(nn.Module):
    """Yu et al.'s v: object, image, location and the two comparisons, each a scaled unit vector."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.object, self.global_context = Fc8(config.dimensions), Fc8(config.dimensions)
        self.difference = Fc8(config.dimensions) if config.comparison else None
        blocks = (
            2 * _CLASS_COUNT + 5 + config.comparison * (_CLASS_COUNT + 5 * geometry.NEIGHBOR_COUNT)
        )
        self.scale = nn.Parameter(torch.full((blocks,), _BLOCK_SCALE))
        self.fuse = nn.Linear(blocks, config.width)
        self.dropout = nn.Dropout(0.25)

    def forward(self, regions: Regions, relations: Tensor | None = None) -> Tensor:
        """Return v (B, N, W). `relations` is unused."""
        fc7 = regions.object_view
        image_scores = self.global_context(regions.image_vector)[:, None].expand(
            -1, regions.count, -1
        )
        blocks = [self.object(fc7), image_scores, _append_area(regions.boxes)]
        if self.difference:
            difference, neighbors = geometry.compute_comparison_features(
                fc7, regions.boxes, regions.compute_same_category_mask()
            )
            blocks += [self.difference(difference), neighbors]
        units = torch.cat([F.normalize(block.float(), dim=-1) for block in blocks], dim=-1)
        # Padding repeats the image's real regions, or it would skew the batch norms that follow.
        mask = regions.mask.sum(1, keepdim=True)
        rows = torch.arange(regions.count, device=mask.device) % mask  # (B, N)
        return self.dropout(self.fuse(self.scale * units).take_along_dim(rows[..., None], 1))


class ScoreEncoder(nn.Module):
    """Nagaraja et al.'s region representation: class scores concatenated with the box."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.fc8 = Fc8(config.dimensions)

    def forward(self, regions: Regions) -> Tensor:
        """(B, N, REGION_WIDTH)"""
        scores = 0.025 * self.fc8(regions.object_view) - 0.25
        return torch.cat([scores, _append_area(regions.boxes) - 0.5], dim=-1)


def _append_area(boxes: Tensor) -> Tensor:
    return torch.cat([boxes, geometry.box_sizes(boxes).prod(-1, keepdim=True)], dim=-1)
