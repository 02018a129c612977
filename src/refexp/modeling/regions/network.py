"""The two small networks that read the backbone's features, saved together."""

from refexp.modeling.base import NetworkConfig, VocabularyNetwork
from refexp.modeling.detectors.box_head import BoxHead
from refexp.modeling.regions.encoder import RegionEncoder
from refexp.modeling.text.vocabulary import Vocabulary


class RegionModel(VocabularyNetwork):
    file = "regions.safetensors"

    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        self.box_head = BoxHead(config.grid, config.width) if config.grid else None
        self.encoder = RegionEncoder(config, vocabulary)
