"""Labeled boxes with identical appearance, so that only labels, colors and geometry differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple
from zlib import crc32

import torch
import torch.nn.functional as F

from refexp.modeling.composer.candidate_features import PATCHES_PER_BOX, CandidateFeatures
from refexp.modeling.composer.config import ComposerNetworkConfig
from refexp.modeling.composer.graph_builder import build_graph
from refexp.modeling.composer.label_priors import LabelPriors
from refexp.modeling.composer.network import Composer
from refexp.modeling.features.colors import COLORS
from refexp.modeling.text.embeddings import NameEmbeddings, TextEmbedder

CONFIG, WIDTH = ComposerNetworkConfig(width=16), 8


@dataclass(frozen=True)
class Item:
    box: tuple[float, float, float, float]
    label: str = "cup"
    color: str | None = None  # None gives the box every color equally
    row: int = 0
    column: int = 0


class Result(NamedTuple):
    indexes: list[int]
    presence: float
    correctness: float
    certainty: float
    is_flagged: bool

    @property
    def is_confident(self):
        return self.certainty == 1 and self.correctness > 0.99 and not self.is_flagged


def embed_texts(texts):
    generators = [torch.Generator().manual_seed(crc32(text.encode())) for text in texts]
    rows = [torch.randn(1, WIDTH, generator=generator) for generator in generators]
    return F.normalize(torch.cat([torch.zeros(0, WIDTH), *rows]))


@cache
def get_lexicon():
    names = ["cup", "dog", "book", "lamp"]
    bank = NameEmbeddings.embed(names, names, embed_texts, embed_texts)
    return TextEmbedder(bank, embed_texts, embed_texts)


@cache
def get_untrained_composer():
    torch.manual_seed(0)
    return Composer(CONFIG).eval().requires_grad_(False)


def make_pool(items: Sequence[Item], size):
    count = len(items)
    colors = torch.tensor([[float(item.color in (c, None)) for c in COLORS] for item in items])
    return CandidateFeatures(
        boxes=torch.tensor([item.box for item in items]) / torch.tensor(size * 2),
        views=torch.zeros(count, 5, WIDTH),
        patch_keys=torch.zeros(count, PATCHES_PER_BOX, WIDTH + 1),
        patch_iou=torch.ones(count, PATCHES_PER_BOX),
        pooled_key=torch.zeros(count, WIDTH + 1),
        top_name_scores=torch.zeros(count, 6),
        mean_label_embedding=torch.zeros(count, WIDTH),
        color_fractions=F.normalize(colors, p=1)[:, None].expand(-1, 3, -1),
        scores=torch.ones(count),
        given=torch.ones(count, dtype=torch.bool),
        class_logits=torch.zeros(count, 0),
    )


def get_image_size(items):
    return tuple(max(item.box[axis] for item in items) + 10 for axis in (2, 3))


def make_graph(items, trees, size=None, shortlist=8, scores=(), can_grow=True):
    size = size or get_image_size(items)
    pool, priors = make_pool(items, size), LabelPriors((), [item.label for item in items], scores)
    settings = {"allowed": pool.given, "size": size, "shortlist": shortlist, "config": CONFIG}
    return build_graph(get_lexicon(), pool, priors, trees, can_grow=can_grow, **settings)


def execute_trees(items, trees, **settings):
    graph, _ = make_graph(items, trees, **settings)
    output = get_untrained_composer()(graph)
    columns = (
        output.presence_logit.sigmoid(),
        output.correctness_logit.sigmoid(),
        output.certainty,
        output.has_count_mismatch | output.is_unverified,
    )
    answers = map(sorted, output.get_answer_indexes(graph))
    return list(map(Result, answers, *(column.tolist() for column in columns), strict=True))


def make_row(*descriptions):
    """Return equal boxes from left to right, each described as "cup" or "red cup"."""
    return [
        Item((100 * i, 50, 100 * i + 80, 130), noun, color or None)
        for i, (color, _, noun) in enumerate(text.rpartition(" ") for text in descriptions)
    ]
