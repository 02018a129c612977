"""The reinforcer's reward model F, which scores how well a phrase matches a region."""

import torch
from torch import Tensor, nn

from refexp.modeling.architectures import ARCHITECTURES
from refexp.modeling.base import NetworkConfig, VocabularyNetwork
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.sentence_encoder import WordEmbedding
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures.regions import Regions


class RewardModel(VocabularyNetwork):
    """Shares no weights with the speaker, which could otherwise exploit the reward."""

    file = "reward.safetensors"

    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        width, architecture = config.width, ARCHITECTURES[config.architecture]
        self.multiplies = architecture.reward_product
        self.visual = architecture.visual(config, len(vocabulary.categories))
        self.embedding = WordEmbedding(width, vocabulary)
        self.sentence = architecture.reward_sentence(width)
        self.word_weight = nn.Linear(width, 1) if vocabulary.aligned else None
        self.classifier = nn.Sequential(*architecture.reward_hidden(width), nn.Linear(width, 1))

    def forward(self, regions: Regions, *groups: tuple[PhraseBatch, Tensor]) -> Tensor:
        """Return the logit of F for each (P phrases, regions (P, C)) in `groups`, concatenated on
        C.

        The groups form one batch, or batch norm statistics would leak which pairs are positive.
        """
        encoded, pairs, cosines = self.visual(regions), [], []
        for phrases, region_indexes in groups:
            states, summary = self.sentence(self.embedding(phrases), phrases)
            visual = phrases.gather_regions(encoded, region_indexes)  # (P, C, W)
            phrase = summary[:, None].expand_as(visual)
            product = [visual * phrase] if self.multiplies else []
            pairs.append(torch.cat([visual, phrase, *product], dim=-1))
            if self.word_weight:
                weights = nn.functional.softplus(self.word_weight(states))  # (P, T, 1)
                query = weights.mT @ phrases.packing.unpack(phrases.vectors)  # (P, 1, D)
                cosines.append(
                    (query @ phrases.gather_regions(regions.object_view, region_indexes).mT)[:, 0]
                )
        logit = self.classifier(torch.cat(pairs, dim=1))[..., 0].float()
        return logit + 10 * torch.cat(cosines, dim=1) if cosines else logit
