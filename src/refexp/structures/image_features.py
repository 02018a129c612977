"""The outputs of the pretrained networks for one image, from which all later steps work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor


class Patches(NamedTuple):
    """The open-vocabulary detector's predictions for an image's T patches."""

    boxes: Tensor  # (T, 4) normalized
    keys: Tensor  # (T, E + 1) a text's logit is its query's product with the first E, plus the last
    tokens: Tensor  # (T, C)
    centers: Tensor  # (T, 2) normalized position of the patch itself
    windows: Tensor  # (T, 4) normalized box of the detector's input: a tile, or the whole image

    @classmethod
    def from_grid(cls, boxes: Tensor, keys: Tensor, tokens: Tensor) -> Self:
        """Build the patches of one square grid over the whole image."""
        centers = compute_patch_centers(math.isqrt(len(boxes)), boxes.device)
        return cls(boxes, keys, tokens, centers, boxes.new_tensor([0, 0, 1, 1]).expand_as(boxes))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def select(self, indexes: Tensor) -> Self:
        return type(self)(*(values[indexes] for values in self))


@dataclass(frozen=True)
class ImageFeatures:
    size: Tensor  # (2,) width and height in pixels
    blank: Tensor  # () True if the image is a single flat color
    tokens: Tensor  # (T, C) float16: a square grid of patches, or one row a crop
    crops: Tensor | None = None  # (T, 4) the box behind each row, if the rows are crops
    detections: Tensor | None = None  # (M, 6) box, score and COCO class, if the detector ran
    # From the open-vocabulary detector, if it ran: see `Patches`.
    patch_boxes: Tensor | None = None
    patch_keys: Tensor | None = None
    patch_tokens: Tensor | None = None
    patch_centers: Tensor | None = None  # None, like the windows, for one square grid
    patch_windows: Tensor | None = None
    # The backbone's tokens for K overlapping tiles, if the image was tiled.
    tile_boxes: Tensor | None = None  # (K, 4) pixels
    tile_tokens: Tensor | None = None  # (K, T, C) float16
    thumbnail: Tensor | None = None  # (S, S, 3) uint8, for the color features of small objects

    def tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def to(self, device: torch.device) -> Self:
        return type(self)(**{k: v.to(device) for k, v in self.tensors().items()})

    @property
    def patches(self) -> Patches:
        boxes, keys, tokens = self.patch_boxes, self.patch_keys, self.patch_tokens
        assert boxes is not None and keys is not None and tokens is not None
        if self.patch_centers is None or self.patch_windows is None:
            return Patches.from_grid(boxes, keys, tokens)
        return Patches(boxes, keys, tokens, self.patch_centers, self.patch_windows)

    def with_patches(self, patches: Patches) -> Self:
        return replace(
            self,
            patch_boxes=patches.boxes,
            patch_keys=patches.keys.half(),
            patch_tokens=patches.tokens.half(),
            patch_centers=patches.centers,
            patch_windows=patches.windows,
        )

    @property
    def width_height(self) -> tuple[int, int]:
        width, height = self.size.tolist()
        return width, height

    def normalize_boxes(self, boxes: Tensor) -> Tensor:
        return normalize_boxes(boxes, self.size)

    def denormalize_boxes(self, boxes: Tensor) -> Tensor:
        return boxes * self.size.repeat(2)


def compute_patch_centers(side: int, device: torch.device) -> Tensor:
    """Return the normalized x and y (side * side, 2) of a square grid's patches, row by row."""
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.cartesian_prod(steps, steps).flip(1)


def normalize_boxes(boxes: Tensor, size: Tensor) -> Tensor:
    """Divide pixel `boxes` (N, 4) by `size` (2,), a width and height, and clip to [0, 1]."""
    return (boxes / size.repeat(2)).clamp(0, 1)
