"""A trainable head that adapts the open-vocabulary detector to a dataset's classes and boxes."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from refexp.config.base import BaseConfig
from refexp.modeling.base import Network
from refexp.structures.geometry import LOCATION_DIM, box_centers, box_sizes, encode_location
from refexp.structures.image_features import Patches
from refexp.structures.tiles import map_into_tiles


class ClassHeadConfig(BaseConfig):
    names: tuple[str, ...]
    token_channels: int  # C
    query_dimensions: int  # E
    width: int


class ClassHead(nn.Module):
    """Learns a residual on the frozen detector's logit for each class name, and on its box."""

    queries: Tensor

    def __init__(self, config: ClassHeadConfig) -> None:
        super().__init__()
        self.config, self.names = config, list(config.names)
        class_count, width = len(config.names), config.width
        self.register_buffer("queries", torch.zeros(class_count, config.query_dimensions))
        self.frozen_scale = nn.Parameter(torch.ones(class_count))
        self.hidden = nn.Sequential(
            nn.Dropout(0.2),
            nn.Linear(config.token_channels + LOCATION_DIM + 2, width),
            nn.GELU(),
            nn.Dropout(0.1),
        )
        self.output = nn.Linear(width, class_count + 5)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor]:
        """Each class's logit (..., T, K), and corrected boxes (..., T, 4)."""
        boxes, keys, tokens, centers, windows = (values.float() for values in patches)
        frozen_logits = (keys[..., :-1] @ self.queries.T).float() + keys[..., -1:]
        # The box may be inaccurate for unfamiliar objects, so the patch position is an input too.
        shift = (centers - box_centers(boxes)) / box_sizes(boxes)
        location = encode_location(map_into_tiles(boxes, windows))  # as the detector saw it
        inputs = torch.cat([tokens, location, shift.clamp(-3, 3)], dim=-1)
        class_residuals, shared_residual, box_deltas = (
            self.output(self.hidden(inputs)).float().split([len(self.names), 1, 4], dim=-1)
        )
        corrected = boxes + 0.2 * box_deltas * box_sizes(boxes).tile(2)
        return self.frozen_scale * frozen_logits + class_residuals + shared_residual, corrected


class ClassHeadsConfig(BaseConfig):
    heads: tuple[ClassHeadConfig, ...]


class ClassHeads(Network[ClassHeadsConfig]):
    """One head for each training dataset, oldest first."""

    file = "classes.safetensors"
    config_type = ClassHeadsConfig

    def __init__(self, config: ClassHeadsConfig) -> None:
        super().__init__(config)
        self.heads = nn.ModuleList(map(ClassHead, config.heads))


def save_heads(heads: Sequence[ClassHead], directory: Path) -> None:
    network = ClassHeads(ClassHeadsConfig(heads=tuple(head.config for head in heads)))
    network.heads = nn.ModuleList(heads)
    network.save(directory)


def open_heads(directory: Path, device: torch.device) -> list[ClassHead]:
    network = ClassHeads.open(directory).to(device).requires_grad_(False)
    return [head for head in network.heads if isinstance(head, ClassHead)]
