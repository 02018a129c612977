"""Embeds the crop around a box at the backbone's full input resolution."""

import torch
from PIL import Image
from torch import Tensor

from refexp.config.calibration import ShortlistConfig
from refexp.modeling.backbones.base import Backbone
from refexp.records import Box
from refexp.structures.image_features import ImageFeatures

Window = tuple[int, int, int, int]


def compute_crop_window(box: Box, size: tuple[int, int], config: ShortlistConfig) -> Window:
    """Return the pixels to crop for `box`: enlarged, nearly square, and shifted into the image."""
    x_min, y_min, x_max, y_max = box
    width, height = config.crop_scale * (x_max - x_min), config.crop_scale * (y_max - y_min)
    width, height = (
        min(max(side, other / config.max_aspect_ratio, config.min_crop_side), limit)
        for side, other, limit in ((width, height, size[0]), (height, width, size[1]))
    )
    left = min(max((x_min + x_max - width) / 2, 0), size[0] - width)
    top = min(max((y_min + y_max - height) / 2, 0), size[1] - height)
    return round(left), round(top), round(left + width), round(top + height)


@torch.no_grad()
def embed_crop(backbone: Backbone, image: Image.Image, window: Window) -> Tensor:
    """Return the backbone's own image embedding (D,) of `window`, on the CPU."""
    crop = image.crop(window)
    box = torch.tensor([[0.0, 0.0, *crop.size]], device=backbone.device)
    (tokens,) = backbone.embed([crop], [box])
    features = ImageFeatures(box[0, 2:], torch.tensor(False), tokens)
    return backbone.pool(features, box)[0, backbone.view_names.index("attention")].cpu()
