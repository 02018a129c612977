"""The layers that each value of `proposals.architecture` selects."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from refexp.config.training import ArchitectureName
from refexp.modeling.base import NetworkConfig, build_mlp
from refexp.modeling.regions.paper_visual import REGION_WIDTH, BlockEncoder, ScoreEncoder
from refexp.modeling.regions.visual import VisualEncoder
from refexp.modeling.speaker_listener.listener import Listener
from refexp.modeling.speaker_listener.paper_listener import (
    BatchNorm,
    CosineListener,
    LastStateEncoder,
    build_normalized_layer,
)
from refexp.modeling.text.sentence_encoder import SentenceEncoder
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures import geometry


@dataclass(frozen=True)
class Architecture:
    """Builders take the network's config and the number of categories, or a width."""

    reads_fc7: bool  # views stay as VGG-16 gives them, and the first layer starts as its fc8
    # The speaker, the listener and the reward model
    visual: Callable[[NetworkConfig, int], nn.Module]
    listener: Callable[[NetworkConfig, Vocabulary], Listener | CosineListener]
    speaker_visual_dropout: float
    speaker_always_listens: bool  # even without the listener's loss, to match a starting model
    decoder_dropout: float
    reward_sentence: Callable[[int], nn.Module]
    reward_hidden: Callable[[int], list[nn.Module]]
    reward_product: bool  # whether its input also has the product of region and phrase
    # The context model
    context_visual: Callable[[NetworkConfig, int], nn.Module]
    role_gates: Callable[[int], nn.Module]
    offset_gates: Callable[[int], nn.Module | None]
    initialize_context: Callable[[nn.Module], None]


def _build_role_gates(input_size: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(input_size, 8 * width, bias=False))


def _build_reward_layers(width: int) -> list[nn.Module]:
    first = [nn.Linear(3 * width, width), nn.ReLU(), nn.Dropout(0.2)]
    return [*first, nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.2)]


def _build_normalized_reward_layers(width: int) -> list[nn.Module]:
    return [
        BatchNorm(2 * width),
        *(build_normalized_layer(n, width, 0.2) for n in (2 * width, width)),
    ]


def _initialize_uniformly(network: nn.Module) -> None:
    for name, weights in network.named_parameters():
        nn.init.zeros_(weights) if "bias" in name else nn.init.uniform_(weights, -0.08, 0.08)


ARCHITECTURES: dict[ArchitectureName, Architecture] = {
    "default": Architecture(
        reads_fc7=False,
        visual=VisualEncoder,
        listener=Listener,
        speaker_visual_dropout=0.25,
        speaker_always_listens=True,
        decoder_dropout=0.3,
        reward_sentence=SentenceEncoder,
        reward_hidden=_build_reward_layers,
        reward_product=True,
        context_visual=VisualEncoder,
        role_gates=lambda width: _build_role_gates(width, width, 0.2),
        offset_gates=lambda width: build_mlp(geometry.OFFSET_DIM, width // 4, 4 * width),
        initialize_context=lambda _: None,
    ),
    "paper": Architecture(
        reads_fc7=True,
        visual=lambda config, _: BlockEncoder(config),
        listener=lambda config, _: CosineListener(config.width),
        speaker_visual_dropout=0.0,  # BlockEncoder already applies dropout
        speaker_always_listens=False,
        decoder_dropout=0.5,
        reward_sentence=LastStateEncoder,
        reward_hidden=_build_normalized_reward_layers,
        reward_product=False,
        context_visual=lambda config, _: ScoreEncoder(config),
        role_gates=lambda width: _build_role_gates(REGION_WIDTH, width, 0.0),
        offset_gates=lambda _: None,
        initialize_context=_initialize_uniformly,
    ),
}
