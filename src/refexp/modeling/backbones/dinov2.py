"""DINOv2: a backbone trained without text, used by the independent listener."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from refexp.modeling.backbones.base import IMAGENET, GridBackbone, normalize_images, resize_image
from refexp.modeling.backbones.roi_weights import compute_gaussian_weights
from refexp.modeling.pretrained import load_frozen


class Dino(GridBackbone):
    preprocessing = "dino-squashed-v1"
    view_names = ("object", "top", "middle", "bottom")
    second_view, detail_view = "bottom", "top"

    def __init__(self, directory: Path, device: torch.device) -> None:
        super().__init__(directory, device)
        self.network = load_frozen("Dinov2Model", directory, device, self.dtype)

    def embed(self, images: Sequence[Image.Image], boxes: Sequence[Tensor]) -> Sequence[Tensor]:
        """Concatenate the last layer's tokens with an early layer's, which retain color."""
        pixels = normalize_images([resize_image(image) for image in images], IMAGENET, self.device)
        output = self.network(pixels.to(self.dtype), output_hidden_states=True)
        early_tokens = output.hidden_states[len(output.hidden_states) // 4]
        early_tokens = torch.nn.functional.layer_norm(early_tokens, early_tokens.shape[-1:])
        return torch.cat([output.last_hidden_state, early_tokens], dim=-1)[:, 1:].unbind()

    def pool_grid(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        return compute_gaussian_weights(boxes, math.isqrt(len(tokens))) @ tokens.float()
