"""Candidate boxes with pooled features: the visual input of the papers' networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

_PER_REGION = ("boxes", "views", "categories", "objectness", "mask")


@dataclass(frozen=True)
class Regions:
    """B images, padded to N regions each."""

    boxes: Tensor  # (B, N, 4) normalized
    views: Tensor  # (B, N, V, D) centered unit vectors, or VGG's fc7; zero without an image
    categories: Tensor  # (B, N, K) category probabilities; category 0 is OTHER_CATEGORY
    objectness: Tensor  # (B, N) its source's score; 1 for a given box
    mask: Tensor  # (B, N) False at padding
    image_vector: Tensor  # (B, D) the whole image's vector

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_compute_dtype(self) -> Self:
        """Cast the large tensors once to the autocast dtype, or to float32 outside autocast."""
        device = self.boxes.device.type
        is_autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if is_autocast else torch.float32
        return replace(
            self, **{n: getattr(self, n).to(dtype) for n in ("views", "image_vector", "categories")}
        )

    @property
    def count(self) -> int:
        return self.boxes.shape[1]

    @property
    def object_view(self) -> Tensor:
        """(B, N, D) the view of each whole object, which every backbone gives first."""
        return self.views[:, :, 0]

    def compute_same_category_mask(self) -> Tensor:
        """Return a mask (B, N, N): True where region j has the predicted category of i."""
        category_ids = self.categories.argmax(-1)
        return (category_ids[:, :, None] == category_ids[:, None]) & self.mask[:, None]

    def select(self, indexes: Tensor) -> Self:
        return self._map_region_fields(lambda name: getattr(self, name)[:, indexes])

    def join(self, other: Self) -> Self:
        """Concatenate the regions of `other`, which must be of the same images."""
        return self._map_region_fields(
            lambda n: torch.cat([getattr(self, n), getattr(other, n)], dim=1)
        )

    def with_whole_image(self) -> Self:
        """Append the whole image as region N."""
        ones = self.boxes.new_ones(len(self.boxes), 1)
        image = replace(
            self,
            boxes=torch.stack([0 * ones, 0 * ones, ones, ones], dim=-1),
            views=self.image_vector[:, None, None].expand(-1, 1, *self.views.shape[2:]),
            categories=self.categories.new_zeros(len(ones), 1, self.categories.shape[2]),
            objectness=ones,
            mask=ones.bool(),
        )
        return self.join(image)

    @classmethod
    def stack(cls, images: Sequence[Self]) -> Self:
        padded = {
            name: pad_sequence([getattr(image, name)[0] for image in images], batch_first=True)
            for name in _PER_REGION
        }
        return cls(**padded, image_vector=torch.cat([image.image_vector for image in images]))

    def _map_region_fields(self, compute_field: Callable[[str], Tensor]) -> Self:
        return replace(self, **{name: compute_field(name) for name in _PER_REGION})
