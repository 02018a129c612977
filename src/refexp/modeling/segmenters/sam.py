"""SAM 2.1: the mask of the object in a box."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from refexp.config.detectors import SegmenterConfig
from refexp.devices import get_compute_dtype, move_to_device, uses_onednn_kernels
from refexp.modeling.backbones.base import IMAGENET, resize_image
from refexp.modeling.layers.kernels import PackedLinear, replace_layers
from refexp.modeling.pretrained import load_frozen, locate_model, release_mapped_file

_LEVELS_PER_LOGIT = 6  # uint8 levels per unit of logit


class CroppedMask(NamedTuple):
    """A mask cropped to its box. The mask is empty outside the box."""

    left: int
    top: int
    pixels: NDArray[np.bool_]  # (rows, columns)


def round_box(box: Sequence[float], size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Round `box` to whole pixels within an image of `size`, keeping at least one pixel."""
    left, top = (min(max(round(v), 0), side - 1) for v, side in zip(box[:2], size, strict=True))
    right, bottom = (min(round(v), side) for v, side in zip(box[2:], size, strict=True))
    return left, top, max(right, left + 1), max(bottom, top + 1)


class Sam:
    def __init__(self, config: SegmenterConfig, device: torch.device) -> None:
        self.config, self.side = config, config.input_size
        self.device, self.dtype = device, get_compute_dtype(device)
        self.network = network = load_frozen(
            "Sam2Model", locate_model(config.model), device, torch.float32
        )
        network.prompt_encoder.input_image_size = self.side
        network.prompt_encoder.image_embedding_size = (self.side // 16, self.side // 16)
        network.backbone_feature_sizes = [(self.side // stride,) * 2 for stride in (4, 8, 16)]
        self.positions = network.get_image_wide_positional_embeddings().to(self.dtype)
        network.mask_decoder.dynamic_multimask_via_stability = False
        # The prompt encoder stays in float32: bfloat16 would move a box by several pixels.
        for part in (network.vision_encoder, network.mask_decoder):
            part.to(self.dtype)
            if uses_onednn_kernels(device):
                replace_layers(part, nn.Linear, PackedLinear)
        # Position encodings took an eighth of the time: some are constant, the rest are for video.
        hiera, neck = network.vision_encoder.backbone, network.vision_encoder.neck
        hiera._get_pos_embed = cache(hiera._get_pos_embed)
        neck.position_encoding.forward = lambda *_: torch.empty(0, 0, 0)
        release_mapped_file(network)

    @torch.no_grad()
    def embed(self, image: Image.Image) -> list[Tensor]:
        """Three maps (1, C, H, W), finest first, which serve every box of the image."""
        pixels = torch.from_numpy(np.array(resize_image(image, (self.side, self.side))))
        pixels, (mean, std) = move_to_device((pixels, 255 * torch.tensor(IMAGENET)), self.device)
        pixels = ((pixels - mean) / std).permute(2, 0, 1)[None]
        return [
            feature_map.to(self.dtype) for feature_map in self.network.get_image_embeddings(pixels)
        ]

    @torch.no_grad()
    def predict_mask(
        self, maps: list[Tensor], box: Sequence[float], size: tuple[int, int]
    ) -> CroppedMask:
        left, top, right, bottom = corners = round_box(box, size)
        normalized_box = torch.tensor(corners, dtype=torch.float64) / torch.tensor(size * 2)
        prompt = move_to_device((normalized_box * self.side).float()[None, None], self.device)
        sparse, dense = self.network.get_prompt_embeddings(input_boxes=prompt)
        logits = self.network.mask_decoder(
            image_embeddings=maps[-1],
            image_positional_embeddings=self.positions,
            sparse_prompt_embeddings=sparse.to(self.dtype),
            dense_prompt_embeddings=dense.to(self.dtype),
            multimask_output=False,
            high_resolution_features=maps[:-1],
        )[0][0, 0, 0]  # (side / 4, side / 4)
        # Only the box is enlarged, and as bytes, since it may cover 120 megapixels.
        levels = (
            ((logits.float() - self.config.mask_threshold) * _LEVELS_PER_LOGIT + 128)
            .clamp(0, 255)
            .byte()
        )
        enlarged = Image.fromarray(levels.cpu().numpy()).resize(
            (right - left, bottom - top),
            Image.Resampling.BILINEAR,
            box=tuple((normalized_box * len(levels)).tolist()),
        )
        return CroppedMask(left, top, np.asarray(enlarged) >= 128)
