"""Faster replacements for frozen layers, using oneDNN's x86 kernels.

The int8 layers are for processors without bfloat16. They quantize dynamically, so nothing is
calibrated or stored.
"""

from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from refexp.devices import get_compute_dtype, uses_onednn_kernels

_INPUT_STEPS = 255
_WEIGHT_STEPS = 63  # with more, two products can overflow AVX2's 16-bit sums
_EPSILON = 1e-12
_TYPICAL_TOKEN_COUNT = 196
_CACHED_VALUES = 1 << 18

Activation = Literal["none", "gelu", "swish"]


class _FusedActivation(NamedTuple):
    module: nn.Module
    operation: str  # oneDNN's names for it
    algorithm: str = ""


_ACTIVATIONS: dict[Activation, _FusedActivation] = {
    "none": _FusedActivation(nn.Identity(), "none"),
    "gelu": _FusedActivation(nn.GELU(), "gelu", "none"),
    "swish": _FusedActivation(nn.SiLU(inplace=True), "swish"),
}


class EmptyLinear(nn.Linear):
    """A linear layer without storage, for weights that the caller assigns."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features, device="meta")

    def reset_parameters(self) -> None:
        """Do nothing: initializing a meta tensor imports sympy, which takes seconds."""


def replace_layers[Layer: nn.Module](
    network: nn.Module, layer_type: type[Layer], build_replacement: Callable[[Layer], nn.Module]
) -> None:
    """Replace each `layer_type` in `network` with `build_replacement(layer)`, if oneDNN works."""
    if not _has_onednn_operators():
        return
    for name, layer in list(network.named_modules()):
        if isinstance(layer, layer_type):
            network.set_submodule(name, build_replacement(layer))


def build_linear(
    weight: Tensor,
    bias: Tensor,
    device: torch.device,
    activation: Activation = "none",
    *,
    quantized: bool = False,
) -> nn.Module:
    """Build a frozen linear layer in the compute dtype of `device`.

    If that dtype is float32, `quantized` allows int8. The layer keeps no reference to `weight` or
    `bias`.
    """
    dtype, layer = get_compute_dtype(device), EmptyLinear(weight.shape[1], len(weight))
    use_onednn = uses_onednn_kernels(device) and _has_onednn_operators()
    layer.weight = nn.Parameter(weight.to(device, dtype, copy=not use_onednn), requires_grad=False)
    layer.bias = nn.Parameter(bias.to(device, dtype, copy=True), requires_grad=False)
    if not use_onednn:
        return nn.Sequential(layer, _ACTIVATIONS[activation].module)
    if quantized and dtype == torch.float32:
        return nn.Sequential(Int8Linear(layer), _ACTIVATIONS[activation].module)
    return PackedLinear(layer, activation)


def matmul_transposed(rows: Tensor, table: Tensor) -> Tensor:
    """Return `rows @ table.T` without gradients; torch's matmul uses half of AMD's SIMD width."""
    if not (
        uses_onednn_kernels(rows.device)
        and _has_onednn_operators()
        and rows.numel()
        and table.numel()
    ):
        return rows @ table.T
    return torch.ops.mkldnn._linear_pointwise(rows, table, None, "none", [], "")


class PackedLinear(nn.Module):
    """A linear layer whose weights are reordered for the kernel once, not at every call."""

    def __init__(self, layer: nn.Linear, activation: Activation = "none") -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, _TYPICAL_TOKEN_COUNT)
        self.bias = layer.bias
        _, self.operation, self.algorithm = _ACTIVATIONS[activation]

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            inputs, self.packed, self.bias, self.operation, [], self.algorithm
        )


class Int8Linear(nn.Module):
    """Quantizes per token, since a transformer's outlier tokens would dominate a shared range."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight, self.scales, self.zeros = _quantize_weights(layer.weight)
        self.packed = torch.ops.onednn.qlinear_prepack(weight, None)
        # (O,) the output for an input of ones
        self.sums = weight.sum(1, dtype=torch.int32) * self.scales
        self.bias = layer.bias.clone()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)  # (T, I)
        low, high = rows.amin(1, keepdim=True).clamp(max=0), rows.amax(1, keepdim=True)
        step = (high - low).clamp(min=_EPSILON) / (_INPUT_STEPS - 1)
        # Zero must be exact: most values are near it after a GELU, so its error would accumulate.
        zero = (-low / step).ceil()
        quantized_inputs = torch.empty_like(rows, dtype=torch.uint8)
        # Process a few rows at a time, so that they stay in the CPU cache.
        size = max(1, _CACHED_VALUES // rows.shape[1])
        parts = (tensor.split(size) for tensor in (quantized_inputs, rows, 1 / step, zero + 0.5))
        for destination, values, scale, shift in zip(*parts, strict=True):
            destination.copy_(_cast_to_uint8((values * scale).add_(shift)))
        outputs = torch.ops.onednn.qlinear_pointwise(
            *(quantized_inputs, 1.0, 0, self.packed, self.scales, self.zeros, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )  # (T, O)
        outputs.addr_(zero[:, 0], self.sums, alpha=-1).mul_(step).add_(self.bias)
        return outputs.unflatten(0, inputs.shape[:-1])


class Int8Conv(nn.Module):
    """For one image's activations after a ReLU, which share a range that starts at zero."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        weight, self.scales, self.zeros = _quantize_weights(layer.weight)
        self.layout = (layer.stride, layer.padding, layer.dilation, layer.groups)
        # Packed for no shape at all, AVX-512 repacks some weights at every call, very slowly.
        typical_shape = [1, layer.in_channels, 24, 32]
        self.packed = torch.ops.onednn.qconv_prepack(
            weight, self.scales, 1.0, 0, *self.layout, typical_shape
        )
        self.bias = layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        step = max(inputs.amax().item(), _EPSILON) / _INPUT_STEPS
        quantized_inputs = _cast_to_uint8((inputs * (1 / step)).add_(0.5))
        return torch.ops.onednn.qconv_pointwise(
            *(
                quantized_inputs,
                step,
                0,
                self.packed,
                self.scales,
                self.zeros,
                self.bias,
                *self.layout,
            ),
            *(1.0, 0, torch.float32, "none", [], ""),
        )


@cache
def _has_onednn_operators() -> bool:
    """Return whether the operators run.

    They are private to torch, so any release may change them.
    """
    with torch.random.fork_rng([]):  # keeps the seeded generator's state unchanged
        linear = nn.Linear(8, 8).requires_grad_(False)
        conv = nn.Conv2d(8, 8, 1).requires_grad_(False)
    try:
        PackedLinear(linear)(torch.ones(2, 8))
        Int8Linear(linear)(torch.ones(2, 8))
        Int8Conv(conv)(torch.ones(1, 8, 2, 2))
    except AttributeError, RuntimeError, TypeError:
        return False
    return True


def _cast_to_uint8(values: Tensor) -> Tensor:
    return values.to(torch.int16).to(torch.uint8)  # four times as fast as the direct cast


def _quantize_weights(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return int8 weights, with each output channel's scale and zero point."""
    scales = weight.flatten(1).abs().amax(1).clamp(min=_EPSILON) / _WEIGHT_STEPS
    quantized = (weight.flatten(1) / scales[:, None]).round_().to(torch.int8).view(weight.shape)
    return quantized, scales, torch.zeros_like(scales, dtype=torch.long)
