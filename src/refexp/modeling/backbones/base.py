"""The interface of a frozen image network."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from refexp.devices import get_compute_dtype, move_to_device
from refexp.modeling.pretrained import compute_weights_digest
from refexp.structures.geometry import box_centers
from refexp.structures.image_features import ImageFeatures
from refexp.structures.tiles import map_into_tiles

INPUT_SIDE = 224
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Backbone(ABC):
    preprocessing: str  # change it whenever `embed` or `pool` changes its output
    aligned = False  # True if a text tower embeds words in the space of the pooled features
    needs_boxes = False  # True if it must see each box's pixels, and so has no token grid
    fc8: dict[str, Tensor] | None = None  # the weights of VGG-16's classifier

    view_names: tuple[str, ...]  # in the order that `pool` gives them, "object" first
    second_view: str  # the view that `sum_views` adds to "object"
    detail_view: str  # the category probe's second input, with that sum

    def __init__(self, directory: Path, device: torch.device) -> None:
        self.device = device
        self.dtype = get_compute_dtype(device)
        self.fingerprint = f"{self.preprocessing}:{compute_weights_digest(directory)}"

    @abstractmethod
    def embed(self, images: Sequence[Image.Image], boxes: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return each image's tokens (T, C). `boxes` is read only if `needs_boxes`."""

    @abstractmethod
    def pool(self, features: ImageFeatures, boxes: Tensor) -> Tensor:
        """Pixel boxes (N, 4) -> (N, V, D): V views of each, as in `view_names`."""

    @classmethod
    def view(cls, views: Tensor, name: str) -> Tensor:
        """(..., V, D) -> (..., D)"""
        return views[..., cls.view_names.index(name), :]

    @classmethod
    def sum_views(cls, views: Tensor) -> Tensor:
        """(..., V, D) -> (..., D) the sum of the two views that best predict the category."""
        return cls.view(views, "object") + cls.view(views, cls.second_view)


class GridBackbone(Backbone):
    """A backbone whose tokens are a square grid of patches, from which any box can be pooled."""

    @abstractmethod
    def pool_grid(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        """Tokens (T, C) and normalized boxes (N, 4) -> (N, V, D)."""

    def pool(self, features: ImageFeatures, boxes: Tensor) -> Tensor:
        """Pool each box from the nearest tile that contains it, or else from the whole image."""
        views = self.pool_grid(features.tokens, features.normalize_boxes(boxes))
        if features.tile_boxes is None or features.tile_tokens is None:
            return views
        in_tiles = map_into_tiles(boxes[:, None], features.tile_boxes)  # (N, K, 4)
        is_inside = ((in_tiles - 0.5).abs() <= 0.5 + 1e-3).all(-1)
        distances = (box_centers(in_tiles) - 0.5).norm(dim=-1).masked_fill(~is_inside, torch.inf)
        tile_indexes = distances.argmin(1).where(is_inside.any(1), -1)
        for tile_index in set(tile_indexes.tolist()) - {-1}:
            rows = tile_indexes == tile_index
            tile_boxes = in_tiles[rows, tile_index].clamp(0, 1)
            views[rows] = self.pool_grid(features.tile_tokens[tile_index], tile_boxes)
        return views


def normalize_images(
    images: Sequence[Image.Image],
    statistics: tuple[Sequence[float], Sequence[float]],
    device: torch.device,
) -> Tensor:
    """Stack equal-sized `images` into a standardized batch (B, 3, H, W) on `device`."""
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image in images]))
    pixels, (mean, std) = move_to_device((pixels, 255 * torch.tensor(statistics)), device)
    # Channels first, as arithmetic along an axis of three is not vectorised.
    planes = pixels.permute(0, 3, 1, 2).contiguous().float()
    return planes.sub_(mean[:, None, None]).div_(std[:, None, None])


def resize_image(
    image: Image.Image, size: tuple[int, int] = (INPUT_SIDE, INPUT_SIDE)
) -> Image.Image:
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)


def read_model_type(directory: Path) -> str:
    config = json.loads((directory / "config.json").read_bytes())
    return str(config.get("model_type") or config.get("architecture"))
