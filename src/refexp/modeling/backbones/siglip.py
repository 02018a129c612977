"""SigLIP 2: one forward pass per image, then any box pooled into the text embedding space."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from refexp.modeling.backbones.base import GridBackbone, normalize_images, resize_image
from refexp.modeling.backbones.roi_weights import compute_coverage, compute_gaussian_weights
from refexp.modeling.layers.kernels import build_linear
from refexp.modeling.layers.pretrained_weights import Checkpoint
from refexp.modeling.layers.transformer import build_feed_forward, build_image_blocks, patchify


class Siglip(GridBackbone):
    preprocessing = "siglip-squashed-v1"
    aligned = True
    view_names = ("object", "texture", "top", "middle", "bottom", "attention")
    second_view, detail_view = "attention", "texture"

    def __init__(self, directory: Path, device: torch.device) -> None:
        super().__init__(directory, device)
        tower = Checkpoint.open(directory, device, "vision_config").with_prefix("vision_model")
        kernel, bias = tower.get_affine("embeddings.patch_embedding")
        self.positions = tower.copy_tensor("embeddings.position_embedding.weight")  # (T, D)
        self.patch_size, self.grid_size = kernel.shape[-1], math.isqrt(len(self.positions))
        self.side = tower.config.get("image_size", 224)
        self.to_tokens = build_linear(kernel.flatten(1), bias, device)
        # Quantizing the first two blocks would cause more error than all the others together.
        self.blocks = build_image_blocks(tower, first_quantized_block=2)
        self.norm = tower.build_layer_norm("post_layernorm")

        head, self.heads = tower.with_prefix("head"), tower.config["num_attention_heads"]
        to_query, to_keys, to_values = head.copy_tensor("attention.in_proj_weight").chunk(3)
        # Softmax ignores the keys' bias.
        query_bias, _, value_bias = head.copy_tensor("attention.in_proj_bias").chunk(3)
        query = F.linear(head.copy_tensor("probe")[0], to_query, query_bias).view(self.heads, 1, -1)
        # With a single query, the key projection can be folded into it.
        self.folded_query = (query @ to_keys.unflatten(0, (self.heads, -1)))[:, 0]  # (H, D)
        self.folded_query /= math.sqrt(query.shape[-1])
        self.to_values = build_linear(to_values, value_bias, device)
        self.merge = build_linear(*head.get_affine("attention.out_proj"), device)
        self.head_norm = head.build_layer_norm("layernorm")
        self.head_mlp = build_feed_forward(head.with_prefix("mlp"), quantized=True)

    def embed(self, images: Sequence[Image.Image], boxes: Sequence[Tensor]) -> Sequence[Tensor]:
        # Batching gives no speedup on a CPU, and single images give bit-identical results.
        batches = [[image] for image in images] if self.device.type == "cpu" else [list(images)]
        return [tokens for batch in batches for tokens in self._embed(batch)]

    def _embed(self, images: Sequence[Image.Image]) -> Sequence[Tensor]:
        """Concatenate the last layer's tokens with the middle layer's, which localize better."""
        resized = [resize_image(image, (self.side, self.side)) for image in images]
        pixels = normalize_images(resized, ((0.5,) * 3,) * 2, self.device).to(self.dtype)
        hidden = self.to_tokens(patchify(pixels, self.patch_size)) + self.positions  # (B, T, D)
        for depth, block in enumerate(self.blocks):
            if depth == len(self.blocks) // 2:
                middle = F.layer_norm(hidden, hidden.shape[-1:])
            hidden = block(hidden)
        return torch.cat([self.norm(hidden), middle], dim=-1).unbind()

    def pool_grid(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        """Apply SigLIP's pooling head, with attention replaced by Gaussians or masked to the box.

        Only "texture" is outside the text embedding space: it is pooled from the middle layer.
        """
        tokens, middle = tokens.float().chunk(2, dim=-1)  # each (T, D)
        values = self.to_values(tokens.to(self.dtype))  # (T, D)
        attention_logits = self.folded_query @ tokens.T  # (H, T)
        log_coverage = compute_coverage(boxes, self.grid_size).log()  # (N, T)
        attention = (attention_logits[:, None] + log_coverage).softmax(-1)  # (H, N, T)
        by_head = values.unflatten(-1, (self.heads, -1)).transpose(0, 1)  # (H, T, d)
        attended = (attention.to(self.dtype) @ by_head).transpose(0, 1).flatten(1)  # (N, D)
        weights = compute_gaussian_weights(boxes, self.grid_size)  # (N, G, T)
        averaged = weights.to(self.dtype) @ values  # (N, G, D)
        views = self.merge(torch.cat([averaged, attended[:, None]], dim=1)).float()
        views += self.head_mlp(self.head_norm(views).to(self.dtype))
        return torch.cat([views[:, :1], weights[:, :1] @ middle, views[:, 1:]], dim=1)
