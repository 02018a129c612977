"""Layers built directly from a pretrained network's weights file.

Importing transformers would take longer than all the rest of `refexp find`.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from refexp.errors import InputError
from refexp.modeling.pretrained import WEIGHTS

# What a config.json may leave out, as transformers defines it for each tower.
_DEFAULTS = {"num_attention_heads": 12, "layer_norm_eps": 1e-12, "hidden_act": "gelu"}
_MODEL_DEFAULTS = {
    "siglip": {"layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"},
    "owlvit": {"layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"},
}
_TOWER_DEFAULTS: dict[tuple[str, str | None], dict[str, int]] = {
    ("owlvit", "text_config"): {"num_attention_heads": 8}
}


class Checkpoint(NamedTuple):
    """The tensors whose names start with `prefix`. They stay in the mapped file until used."""

    tensors: dict[str, Tensor]
    config: dict[str, Any]
    directory: Path
    device: torch.device
    prefix: str = ""

    @classmethod
    def open(cls, directory: Path, device: torch.device, tower: str | None = None) -> Self:
        """`tower` is a section of the configuration, such as "text_config"."""
        config_file, weights_file = (directory / name for name in WEIGHTS)
        config = json.loads(config_file.read_bytes())
        model = config.get("model_type")
        defaults = (
            _DEFAULTS | _MODEL_DEFAULTS.get(model, {}) | _TOWER_DEFAULTS.get((model, tower), {})
        )
        tower_config = config.get(tower) or {} if tower else config
        return cls(load_file(weights_file), defaults | tower_config, directory, device)

    def with_prefix(self, name: str) -> Self:
        return self._replace(prefix=f"{self.prefix}{name}.")

    def list_layers(self, name: str) -> list[Self]:
        """Return the sub-checkpoints with prefixes `name`.0, `name`.1 and so on."""
        start = f"{self.prefix}{name}."
        numbers = {k[len(start) :].split(".")[0] for k in self.tensors if k.startswith(start)}
        return [self.with_prefix(f"{name}.{number}") for number in range(len(numbers))]

    def get_mapped(self, name: str) -> Tensor:
        """Return a view of the mapped file, so that only the used rows of a table are read."""
        if self.prefix + name not in self.tensors:
            raise InputError(
                f"{self.directory} is not the kind of network that is needed here: "
                f"it has no {self.prefix}{name}"
            )
        return self.tensors[self.prefix + name]

    def copy_tensor(self, name: str) -> Tensor:
        """Return a float32 copy, since a view of the mapped file keeps its read pages in memory."""
        return self.get_mapped(name).to(self.device, torch.float32, copy=True)

    def get_affine(self, name: str) -> tuple[Tensor, Tensor]:
        """Return a layer's weight and bias as views of the mapped file."""
        return self.get_mapped(f"{name}.weight"), self.get_mapped(f"{name}.bias")

    def build_layer_norm(self, name: str) -> nn.LayerNorm:
        weight, bias = self.copy_tensor(f"{name}.weight"), self.copy_tensor(f"{name}.bias")
        layer = nn.LayerNorm(len(weight), self.config["layer_norm_eps"], device=self.device)
        layer.load_state_dict({"weight": weight, "bias": bias})
        return layer.requires_grad_(False)
