"""The listener: how well a phrase matches each region, and whether its category is present."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.base import NetworkConfig, build_mlp
from refexp.modeling.speaker_listener.word_alignment import WordAlignment
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.sentence_encoder import SentenceEncoder
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures.regions import Regions

COSINE_SCALE = 10.0  # a score is the paper's S(r, o) times this, so that it can serve as a logit


class EncodedRegions(NamedTuple):
    """Regions encoded once, for any number of phrases."""

    regions: Regions
    relations: Tensor  # (B, N, N, R)
    visual: Tensor  # (B, N, W) v
    region_embedding: Tensor  # (B, N, W) e


class ListenerOutput(NamedTuple):
    score: Tensor  # (P, N); -inf at padding
    presence: Tensor  # (P, N) logit that the region is of the category named; -inf at padding


class Listener(nn.Module):
    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        width = config.width
        self.sentence = SentenceEncoder(width)
        self.region_head = build_mlp(width, width, width, dropout=0.1)
        self.phrase_head = build_mlp(width, width, width, dropout=0.1)
        self.region_category = nn.Linear(width, width // 4)
        self.phrase_category = nn.Linear(width, width // 4)
        self.word_alignment = WordAlignment(config, vocabulary) if vocabulary.aligned else None

    def embed(self, visual: Tensor) -> Tensor:
        """(B, N, W) the paper's e, a unit vector for each region."""
        return F.normalize(self.region_head(visual).float(), dim=-1)

    def forward(
        self, phrases: PhraseBatch, words: Tensor, encoded: EncodedRegions
    ) -> ListenerOutput:
        regions, relations, visual, region_embedding = encoded
        states, summary = self.sentence(words, phrases)
        phrase = F.normalize(self.phrase_head(summary).float(), dim=-1)
        score = (
            COSINE_SCALE
            * (phrases.by_image(phrase, len(region_embedding)) @ region_embedding.mT).float()
        )
        category = phrases.by_image(self.phrase_category(summary), len(region_embedding))
        presence = (category @ self.region_category(visual).mT).float() / category.shape[-1] ** 0.5
        if self.word_alignment:
            score, presence = self.word_alignment(
                phrases, states, summary, regions, relations, score, presence
            )
        padding = ~regions.mask[phrases.image]
        return ListenerOutput(
            *(
                phrases.by_phrase(x).float().masked_fill(padding, -torch.inf)
                for x in (score, presence)
            )
        )
