"""Nagaraja et al.'s model: p(phrase | region, context), the context never being labelled."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from refexp.config.training import Pooling
from refexp.modeling.architectures import ARCHITECTURES
from refexp.modeling.base import NetworkConfig, VocabularyNetwork
from refexp.modeling.text.decoder import Condition, Decoder, compute_lexical_logits
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.sentence_encoder import WordEmbedding
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures import geometry
from refexp.structures.regions import Regions


class ProjectedRegions(NamedTuple):
    """Each region's contribution to the LSTM gates in either role. Index N is the whole image."""

    boxes: Tensor  # (B, N + 1, 4)
    as_region: Tensor  # (B, N + 1, 4W)
    as_context: Tensor  # (B, N + 1, 4W)
    lexical: Tensor | None  # (B, N + 1, words)


class ContextModel(VocabularyNetwork):
    file = "mil.safetensors"

    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        width, architecture = config.width, ARCHITECTURES[config.architecture]
        self.visual = architecture.context_visual(config, len(vocabulary.categories))
        self.embedding = WordEmbedding(width, vocabulary)
        self.role_gates = architecture.role_gates(width)
        self.offset_gates = architecture.offset_gates(width)
        self.decoder = Decoder(
            width,
            len(vocabulary.output_words),
            2 * vocabulary.aligned,
            architecture.decoder_dropout,
        )
        architecture.initialize_context(self)

    def project(self, regions: Regions) -> ProjectedRegions:
        regions = regions.with_whole_image()
        # The negatives are proposed boxes, so objectness would leak the label.
        regions = replace(regions, objectness=torch.ones_like(regions.objectness))
        as_region, as_context = self.role_gates(self.visual(regions)).chunk(2, dim=-1)
        lexical = (
            compute_lexical_logits(regions, self.embedding) if self.embedding.aligned else None
        )
        return ProjectedRegions(regions.boxes, as_region, as_context, lexical)

    def forward(
        self, projected: ProjectedRegions, phrases: PhraseBatch, region: Tensor, context: Tensor
    ) -> Tensor:
        """Logits (tokens, C, words) for each phrase's pairs, `region` and `context` (P, C)."""
        boxes, as_region, as_context, lexical = projected
        gates = phrases.gather_regions(as_region, region) + phrases.gather_regions(
            as_context, context
        )
        if self.offset_gates:
            offsets = geometry.encode_offsets(
                phrases.gather_regions(boxes, region), phrases.gather_regions(boxes, context)
            )
            gates = gates + self.offset_gates(offsets)
        pair_lexical = (
            ()
            if lexical is None
            else tuple(phrases.gather_regions(lexical, r) for r in (region, context))
        )
        return self.decoder(self.embedding, phrases, Condition(gates, pair_lexical))


def select_contexts(regions: Regions, count: int) -> tuple[Tensor, Tensor]:
    """For each region, the whole image and then its nearest objects: indexes and mask (B, N, C)."""
    count = min(count, regions.count - 1)
    index, valid_mask = geometry.find_nearest_neighbors(regions.boxes, regions.mask[:, None], count)
    pad = nn.functional.pad
    return pad(index, (1, 0), value=regions.count), pad(valid_mask, (1, 0), value=True)


def pool_contexts(scores: Tensor, mask: Tensor, pooling: Pooling) -> Tensor:
    """(..., C) mean log-probabilities, the whole image's first -> (...) a log-scale score.

    Noisy-or, 1 - prod(1 - q), saturates, so it is ranked by the equivalent -sum(log(1 - q)).
    """
    if pooling == "image":
        return scores[..., 0]
    scores = scores.masked_fill(~mask, -torch.inf)
    if pooling == "max":
        return scores.amax(-1)
    return (-torch.log1p(-scores.exp().clamp(max=1 - 1e-6)).sum(-1)).clamp(min=1e-30).log()
