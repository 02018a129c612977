"""Small random inputs for the networks."""

import torch
import torch.nn.functional as F

from refexp.config.vision import Pretrained
from refexp.modeling.base import NetworkConfig
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.vocabulary import OTHER_CATEGORY, SPECIAL_WORDS, Vocabulary
from refexp.structures.regions import Regions

CONFIG = NetworkConfig(width=16, views=2, dimensions=6, comparison=True)
PAPER = CONFIG.model_copy(update={"architecture": "paper"})
SENTENCES = [["red"], ["left", "red", "zork", "cup"], ["cup", "left"], ["cup", "cup", "red"]]


def build_vocabulary(words=("cup", "left", "red"), categories=("cup", "red")):
    vectors = torch.randn(9, CONFIG.dimensions, generator=torch.Generator().manual_seed(0))
    return Vocabulary(
        words=words,
        output_words=[*SPECIAL_WORDS, *words],
        categories=[OTHER_CATEGORY, *categories],
        banned_words=[],
        text_tower=Pretrained(name="unused"),
        vectors=F.normalize(vectors[: len(words)], dim=-1),
        center=torch.zeros(CONFIG.dimensions),
    )


def encode_phrases(sentences=SENTENCES, images=None):
    return PhraseBatch.encode(sentences, build_vocabulary(), images=images)


def sample_boxes(*shape):
    corner = 0.6 * torch.rand(*shape, 2)
    return torch.cat([corner, corner + 0.05 + 0.35 * torch.rand(*shape, 2)], dim=-1)


def sample_regions(count):
    return Regions(
        boxes=sample_boxes(1, count),
        views=F.normalize(torch.randn(1, count, CONFIG.views, CONFIG.dimensions), dim=-1),
        categories=(3 * torch.randn(1, count, 3)).softmax(-1),
        objectness=torch.ones(1, count),
        mask=torch.ones(1, count, dtype=torch.bool),
        image_vector=F.normalize(torch.randn(1, CONFIG.dimensions), dim=-1),
    )
