"""The frozen transformer that is in each tower of both SigLIP and OWL-ViT."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.devices import get_compute_dtype, uses_onednn_kernels
from refexp.errors import InputError
from refexp.modeling.layers.kernels import Activation, build_linear
from refexp.modeling.layers.pretrained_weights import Checkpoint

# Each as f(scale * x) / scale, for an f that the product's kernel can apply as it goes.
_ACTIVATIONS: dict[str, tuple[Activation, float]] = {
    "gelu": ("gelu", 1),
    "gelu_pytorch_tanh": ("gelu", 1),  # the exact one is faster, and within 0.001 of it
    "quick_gelu": ("swish", 1.702),
}


class Block(nn.Module):
    """A pre-norm transformer block.

    The residual stream stays in float32, which halves the error.
    """

    def __init__(self, weights: Checkpoint, *, quantized: bool, causal: bool) -> None:
        super().__init__()
        device, self.heads = weights.device, weights.config["num_attention_heads"]
        self.dtype, self.causal = get_compute_dtype(device), causal
        # On a CPU, two bfloat16 products take half the time of torch's fused attention.
        self.uses_matmul_attention = (
            uses_onednn_kernels(device) and self.dtype == torch.bfloat16 and not causal
        )
        self.norms = nn.ModuleList(weights.build_layer_norm(f"layer_norm{n}") for n in (1, 2))
        qkv = (weights.get_affine(f"self_attn.{name}_proj") for name in "qkv")
        weight, bias = map(torch.cat, zip(*qkv, strict=True))
        self.project = build_linear(weight, bias, device, quantized=quantized)
        self.merge = build_linear(
            *weights.get_affine("self_attn.out_proj"), device, quantized=quantized
        )
        self.mlp = build_feed_forward(weights.with_prefix("mlp"), quantized=quantized)

    def forward(self, hidden: Tensor) -> Tensor:
        """(B, T, D) -> (B, T, D)"""
        qkv = self.project(self.norms[0](hidden).to(self.dtype))
        qkv = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)  # (3, B, H, T, d)
        if self.uses_matmul_attention:
            query, key, value = qkv.contiguous()
            scores = query.mul_(query.shape[-1] ** -0.5) @ key.mT  # (B, H, T, T)
            # In place: fresh memory of this size costs more than the softmax.
            attended = torch.softmax(scores, -1, out=scores) @ value
        else:
            query, key, value = qkv
            attended = F.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        hidden = hidden + self.merge(attended.transpose(1, 2).flatten(2))
        return hidden.add_(self.mlp(self.norms[1](hidden).to(self.dtype)))


def build_image_blocks(tower: Checkpoint, *, first_quantized_block: int) -> nn.Sequential:
    layers = enumerate(tower.list_layers("encoder.layers"))
    return nn.Sequential(
        *(Block(w, quantized=n >= first_quantized_block, causal=False) for n, w in layers)
    )


def build_text_blocks(tower: Checkpoint, *, causal: bool, quantized: bool = False) -> nn.Sequential:
    layers = tower.list_layers("encoder.layers")
    return nn.Sequential(
        *(Block(weights, quantized=quantized, causal=causal) for weights in layers)
    )


def build_feed_forward(weights: Checkpoint, *, quantized: bool) -> nn.Sequential:
    if (name := weights.config["hidden_act"]) not in _ACTIVATIONS:
        raise InputError(f"{weights.directory} uses the activation {name!r}, which refexp lacks")
    (activation, scale), device = _ACTIVATIONS[name], weights.device
    (fc1_weight, fc1_bias) = weights.get_affine("fc1")
    (fc2_weight, fc2_bias) = weights.get_affine("fc2")
    if scale != 1:
        fc1_weight, fc1_bias, fc2_weight = fc1_weight * scale, fc1_bias * scale, fc2_weight / scale
    return nn.Sequential(
        build_linear(fc1_weight, fc1_bias, device, activation, quantized=quantized),
        build_linear(fc2_weight, fc2_bias, device, quantized=quantized),
    )


def patchify(pixels: Tensor, side: int) -> Tensor:
    """(B, 3, H, W) -> (B, T, 3 * side * side), so that a linear layer is the patch convolution."""
    grid = pixels.unfold(2, side, side).unfold(3, side, side)  # (B, 3, h, w, side, side)
    return grid.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
