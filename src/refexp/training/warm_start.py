"""The weights that a trainer starts from."""

from pathlib import Path

import torch

from refexp.devices import select_device
from refexp.modeling.base import NetworkConfig, VocabularyNetwork
from refexp.modeling.text.vocabulary import Vocabulary


def initialize_network[N: VocabularyNetwork](
    network_type: type[N],
    config: NetworkConfig,
    vocabulary: Vocabulary,
    parent: Path | None,
    seed: int,
) -> N:
    """Build a network with random weights, then copy in those of the bundle `parent`, if given."""
    torch.manual_seed(seed)
    network = network_type(config, vocabulary)
    if parent and (parent / network_type.file).exists():  # the reward model is optional
        network.warm_start_from(network_type.open(parent, Vocabulary.open(parent)))
    return network.to(select_device())
