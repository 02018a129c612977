"""OWL-ViT: for each patch of an image, a box and a vector that any noun can be scored against."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from refexp.devices import get_compute_dtype
from refexp.modeling.backbones.base import normalize_images, resize_image
from refexp.modeling.detectors.base import PatchDetector, build_patch_keys, convert_center_boxes
from refexp.modeling.detectors.owlvit_text import OwlVitTextTower
from refexp.modeling.layers.kernels import build_linear
from refexp.modeling.layers.pretrained_weights import Checkpoint
from refexp.modeling.layers.transformer import build_image_blocks, patchify
from refexp.modeling.pretrained import WEIGHTS
from refexp.structures.image_features import Patches

FILES = (*WEIGHTS, "vocab.json", "merges.txt")
CLIP_MEAN_STD = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))


class OwlVit(PatchDetector):
    def __init__(self, directory: Path, device: torch.device, side: int) -> None:
        self.directory, self.side = directory, side
        self.device, self.dtype = device, get_compute_dtype(device)
        weights = Checkpoint.open(directory, device, "vision_config")
        tower = weights.with_prefix("owlvit.vision_model")
        kernel = tower.get_mapped("embeddings.patch_embedding.weight")
        self.patch_size = kernel.shape[-1]
        self.to_tokens = build_linear(kernel.flatten(1), kernel.new_zeros(len(kernel)), device)
        positions = tower.copy_tensor("embeddings.position_embedding.weight")
        self.class_token = tower.copy_tensor("embeddings.class_embedding") + positions[:1]  # (1, C)
        self.positions = _resample_positions(positions[1:], side // self.patch_size)  # (T, C)
        self.pre_norm = tower.build_layer_norm("pre_layernorm")
        self.blocks = build_image_blocks(tower, first_quantized_block=0)
        self.post_norm = tower.build_layer_norm("post_layernorm")
        self.norm = weights.build_layer_norm("layer_norm")
        self.box_head = nn.Sequential(
            *(
                build_linear(*weights.get_affine(f"box_head.dense{n}"), device, "gelu")
                for n in (0, 1)
            )
        )
        self.to_key = build_linear(*weights.get_affine("class_head.dense0"), device)
        # These few outputs stay in float32: bfloat16 would move a box by whole pixels.
        self.to_box, self.to_shift, self.to_scale = (
            (weights.copy_tensor(f"{name}.weight"), weights.copy_tensor(f"{name}.bias"))
            for name in ("box_head.dense2", "class_head.logit_shift", "class_head.logit_scale")
        )
        self.box_bias = _compute_box_bias(side // self.patch_size).to(device)

    @torch.no_grad()
    def encode_image(self, image: Image.Image) -> Patches:
        resized = resize_image(image, (self.side, self.side))
        pixels = normalize_images([resized], CLIP_MEAN_STD, self.device).to(self.dtype)
        hidden = self.to_tokens(patchify(pixels, self.patch_size))[0] + self.positions
        hidden = self.pre_norm(torch.cat([self.class_token, hidden]))
        hidden = self.post_norm(self.blocks(hidden[None])[0])
        tokens = self.norm(hidden[1:] * hidden[:1])  # (T, C)
        cast_tokens = tokens.to(self.dtype)
        offsets = F.linear(self.box_head(cast_tokens).float(), *self.to_box) + self.box_bias
        keys = build_patch_keys(
            self.to_key(cast_tokens).float(),
            F.linear(tokens, *self.to_shift),
            F.linear(tokens, *self.to_scale),
        )
        return Patches.from_grid(convert_center_boxes(offsets.sigmoid()).clamp(0, 1), keys, tokens)

    def embed_queries(self, texts: Sequence[str]) -> Tensor:
        return self._text_tower(texts)

    @cached_property
    def _text_tower(self) -> OwlVitTextTower:
        """Loaded lazily: a bundle stores the queries of the names that it knows."""
        return OwlVitTextTower(self.directory, self.device)


def _resample_positions(positions: Tensor, grid_size: int) -> Tensor:
    """Interpolate position embeddings (T, C) to (grid_size * grid_size, C)."""
    grid = positions.T.unflatten(1, (math.isqrt(len(positions)), -1))[None]
    return F.interpolate(grid, (grid_size, grid_size), mode="bicubic")[0].flatten(1).T.contiguous()


def _compute_box_bias(grid_size: int) -> Tensor:
    """Return logits (T, 4) of a one-patch box centered on each patch's bottom right corner."""
    steps = torch.arange(1, grid_size + 1) / grid_size
    boxes = F.pad(torch.cartesian_prod(steps, steps).flip(1), (0, 2), value=1 / grid_size)
    return (boxes + 1e-4).log() - (1e-4 - boxes).log1p()
