"""The papers' features: VGG-16's fc7 on each box's crop."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor

from refexp.errors import InputError
from refexp.modeling.backbones.base import (
    IMAGENET,
    INPUT_SIDE,
    Backbone,
    normalize_images,
    resize_image,
)
from refexp.structures.image_features import ImageFeatures

FC8 = "fc8.safetensors"  # stored with the candidates, to initialize the papers' layers
_BATCH_SIZE = 8
_MEAN_COLOR = tuple(round(255 * channel) for channel in IMAGENET[0])


class Vgg(Backbone):
    preprocessing = "vgg-fc7-crops-v1"
    needs_boxes = True
    view_names = ("object",)
    second_view = detail_view = "object"

    def __init__(self, directory: Path, device: torch.device) -> None:
        import timm

        super().__init__(directory, device)
        with torch.device("meta"):
            network: Any = timm.create_model("vgg16")
        network.load_state_dict(load_file(directory / "model.safetensors"), assign=True)
        self.fc8 = network.get_classifier().state_dict()
        network.reset_classifier(0)
        self.network = network.eval().requires_grad_(False).to(device, self.dtype)

    def embed(self, images: Sequence[Image.Image], boxes: Sequence[Tensor]) -> Sequence[Tensor]:
        return [
            self._embed(image, image_boxes)
            for image, image_boxes in zip(images, boxes, strict=True)
        ]

    def _embed(self, image: Image.Image, boxes: Tensor) -> Tensor:
        rows = []
        for batch_boxes in boxes.split(_BATCH_SIZE):
            crops = [crop_box(image, box) for box in batch_boxes.tolist()]
            pixels = normalize_images(crops, IMAGENET, self.device)
            rows.append(self.network(pixels.to(self.dtype, memory_format=torch.channels_last)))
        return torch.cat(rows)

    def pool(self, features: ImageFeatures, boxes: Tensor) -> Tensor:
        assert features.crops is not None
        is_stored, row = (boxes[:, None] == features.crops).all(-1).max(-1)
        if not is_stored.all():
            raise InputError("VGG-16 features hold only the boxes that they were made for")
        return features.tokens[row, None].float()


def crop_box(image: Image.Image, box: Sequence[float]) -> Image.Image:
    """Crop `box`, at least 2 pixels a side, scale it to the input and pad with the mean color."""
    if tuple(box) == (0, 0, *image.size):
        return resize_image(image)
    left = max(0, min(math.floor(box[0]), image.width - 2))
    top = max(0, min(math.floor(box[1]), image.height - 2))
    right = max(left + 2, min(math.ceil(box[2]), image.width))
    bottom = max(top + 2, min(math.ceil(box[3]), image.height))
    scale = INPUT_SIDE / max(right - left, bottom - top)
    size = (max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale)))
    scaled = resize_image(image.crop((left, top, right, bottom)), size)
    return ImageOps.pad(scaled, (INPUT_SIDE, INPUT_SIDE), color=_MEAN_COLOR)
