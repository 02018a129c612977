"""Yu et al.'s speaker and listener, sharing one visual encoder and one word embedding."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from refexp.modeling.architectures import ARCHITECTURES
from refexp.modeling.base import NetworkConfig, VocabularyNetwork
from refexp.modeling.speaker_listener.listener import EncodedRegions, ListenerOutput
from refexp.modeling.speaker_listener.speaker import Speaker
from refexp.modeling.text.decoder import Condition, compute_token_log_probs
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.sentence_encoder import WordEmbedding
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures import geometry
from refexp.structures.regions import Regions


class SpeakerListener(VocabularyNetwork):
    file = "joint.safetensors"

    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        architecture = ARCHITECTURES[config.architecture]
        self.visual = architecture.visual(config, len(vocabulary.categories))
        self.embedding = WordEmbedding(config.width, vocabulary)
        self.listener = architecture.listener(config, vocabulary)
        self.speaker = Speaker(config, vocabulary)
        self.baseline = nn.Parameter(torch.tensor(0.5))  # REINFORCE's estimate of the mean reward

    def encode_regions(self, regions: Regions) -> EncodedRegions:
        if not self.config.appearance:
            regions = replace(
                regions, views=0 * regions.views, image_vector=0 * regions.image_vector
            )
        relations = geometry.encode_relations(regions.boxes, regions.mask)
        visual = self.visual(regions, relations)
        return EncodedRegions(regions, relations, visual, self.listener.embed(visual))

    def run_listener(self, encoded: EncodedRegions, phrases: PhraseBatch) -> ListenerOutput:
        return self.listener(phrases, self.embedding(phrases), encoded)

    def build_condition(self, encoded: EncodedRegions) -> Condition:
        """Return the speaker's condition (B, N, ...) for each region."""
        return self.speaker.build_condition(encoded, self.embedding)

    def run_speaker(self, condition: Condition, phrases: PhraseBatch, regions: Tensor) -> Tensor:
        """(P, T, C) log p(word | region) for each phrase's regions (P, C); zero at padding."""
        selected = Condition(
            phrases.gather_regions(condition.gates, regions),
            tuple(phrases.gather_regions(cosines, regions) for cosines in condition.lexical),
        )
        selected = self.speaker.apply_style(selected, phrases.style[:, None])
        return compute_token_log_probs(
            self.speaker.decoder(self.embedding, phrases, selected), phrases
        )
