"""The visual representation v of each region."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.base import NetworkConfig, build_mlp
from refexp.structures import geometry
from refexp.structures.regions import Regions

_INPUT_SCALE = 8.0  # unit vectors have entries too small for default initial weights


class VisualEncoder(nn.Module):
    """Appearance, global context, location and comparison, fused into one vector."""

    def __init__(self, config: NetworkConfig, categories: int) -> None:
        super().__init__()
        width, part_width = config.width, config.width // 8
        self.compares = config.comparison
        self.appearance = nn.Linear(config.dimensions, width // 2)
        self.parts = nn.Linear(config.dimensions, part_width)
        self.global_context = nn.Linear(config.dimensions, part_width)
        self.categories = nn.Parameter(0.1 * torch.randn(categories, 2 * part_width))
        location_size = geometry.LOCATION_DIM + 2
        if self.compares:
            location_size += 5 * geometry.NEIGHBOR_COUNT + 2 * geometry.RELATION_DIM
        self.location = build_mlp(location_size, width, width // 2)
        blocks = (2 + self.compares) * (width // 2) + (config.views + 3) * part_width
        self.dropout = nn.Dropout(0.4)
        self.fuse = nn.Sequential(nn.Linear(blocks, width), nn.LayerNorm(width))

    def forward(self, regions: Regions, relations: Tensor | None = None) -> Tensor:
        """Return v (B, N, W). `relations` is computed if it is not given."""
        appearance = _INPUT_SCALE * self.appearance(regions.object_view)
        image_features = _INPUT_SCALE * self.global_context(regions.image_vector)[:, None].expand(
            -1, regions.count, -1
        )
        appearances = [
            appearance,
            _INPUT_SCALE * self.parts(regions.views).flatten(2),
            image_features,
        ]
        has_image = regions.image_vector.any(-1)[:, None].expand_as(regions.mask)
        location_features = [
            geometry.encode_location(regions.boxes),
            torch.stack([regions.objectness, has_image], dim=-1),
        ]
        if self.compares:
            if relations is None:
                relations = geometry.encode_relations(regions.boxes, regions.mask)
            difference, relative_location = self._compare(appearance, regions, relations)
            appearances.append(difference)
            location_features.append(relative_location)
        blocks = [
            self.dropout(torch.cat(appearances, dim=-1)),
            regions.categories @ self.categories,
            self.location(torch.cat(location_features, dim=-1)),
        ]
        return self.fuse(torch.cat(blocks, dim=-1))

    def _compare(
        self, appearance: Tensor, regions: Regions, relations: Tensor
    ) -> tuple[Tensor, Tensor]:
        difference, neighbors = geometry.compute_comparison_features(
            appearance, regions.boxes, regions.compute_same_category_mask()
        )
        # Soft counts of what lies on each side: of the region's own category, and of any category.
        # (B, 1, N)
        weight = (geometry.compute_salience(regions.boxes) * regions.objectness)[:, None]
        same_category_weight = (regions.categories @ regions.categories.mT) * weight  # (B, N, N)
        # (B, N, 2, N)
        weights = torch.stack([same_category_weight, weight.expand_as(same_category_weight)], dim=2)
        counts = weights @ relations  # (B, N, 2, R)
        relative_location = [
            3 * F.normalize(neighbors, dim=-1),
            2 * counts.flatten(2).float().log1p(),
        ]
        return difference, torch.cat(relative_location, dim=-1)
