"""A detector that runs another on overlapping tiles, so that objects keep their shape and size."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from refexp.config.detectors import TilingConfig
from refexp.modeling.detectors.base import PatchDetector
from refexp.structures.image_features import Patches, normalize_boxes
from refexp.structures.tiles import Tile, compute_strip_tiles, find_uncut_boxes


class TiledDetector(PatchDetector):
    def __init__(self, detector: PatchDetector, config: TilingConfig) -> None:
        self.detector, self.config = detector, config

    def encode_image(self, image: Image.Image) -> Patches:
        """Encode `image`, in tiles if its aspect ratio is extreme.

        The pass over the whole image then contributes only the boxes that fit in no tile.
        """
        patches = self.detector.encode_image(image)
        if not (tiles := compute_strip_tiles(image.size, self.config)):
            return patches
        windows = _normalize_tiles(tiles, image).to(patches.boxes.device)
        fits_tile = find_uncut_boxes(patches.boxes[:, None], windows, self.config.edge_margin)
        return Patches.concatenate(
            [patches.select(~fits_tile.any(1)), self.encode_tiles(image, tiles)]
        )

    def encode_tiles(self, image: Image.Image, tiles: Sequence[Tile]) -> Patches:
        """Return the patches of all `tiles` in image coordinates, without those of cut boxes."""
        parts = []
        for tile, window in zip(tiles, _normalize_tiles(tiles, image), strict=True):
            patches = self.detector.encode_image(image.crop(tile))
            window = window.to(patches.boxes.device)
            start, end = window.chunk(2)
            patches = patches._replace(
                boxes=start.tile(2).lerp(end.tile(2), patches.boxes),
                centers=start.lerp(end, patches.centers),
                windows=window.expand_as(patches.boxes),
            )
            is_uncut = find_uncut_boxes(patches.boxes, window, self.config.edge_margin)
            parts.append(patches.select(is_uncut))
        return Patches.concatenate(parts)

    def embed_queries(self, texts: Sequence[str]) -> Tensor:
        return self.detector.embed_queries(texts)


def _normalize_tiles(tiles: Sequence[Tile], image: Image.Image) -> Tensor:
    return normalize_boxes(torch.tensor(tiles), torch.tensor(image.size))
