"""Training on annotations without images, which supervise position words and grammar."""

import math
from collections import defaultdict
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.data.synthetic.category_phrases import normalize_category
from refexp.records import Record
from refexp.structures.regions import Regions
from refexp.training.examples import Example, Examples, get_gt_boxes
from refexp.training.queries import Query, build_category_queries, build_human_queries

_MAX_WORDS = 8  # longer phrases are mostly about appearance
_MAX_PHRASES = 10  # per image
_SAMPLED_IMAGES = 2_000


class Annotations:
    """Samples examples without appearance features.

    Each region takes the category probabilities of a region with an image, of the same category and
    size, so that its uncertainty is realistic.
    """

    def __init__(self, examples: Examples) -> None:
        self.styles = examples.styles
        self.records = sorted(examples.annotations, key=lambda record: len(record.regions))
        self.categories = {
            category: index for index, category in enumerate(examples.vocabulary.categories)
        }
        self.config = examples.network_config(0, comparison=False)
        self.category_probs: dict[tuple[str, int], list[Tensor]] = defaultdict(list)
        for record in examples.train[:_SAMPLED_IMAGES] if self.records else ():
            category_probs = examples.get(record).regions.categories[0]
            for group, probs in zip(_get_group_keys(record), category_probs, strict=True):
                self.category_probs[group].append(probs)

    def sample(self, count: int, rng: Random) -> tuple[list[Example], list[list[Query]]]:
        # Neighbours in the sorted list have about as many regions, so little is padding.
        center = rng.randrange(len(self.records))
        neighbors = self.records[max(0, center - 8 * count) : center + 8 * count]
        examples = [
            self._build_example(r, rng) for r in rng.sample(neighbors, min(count, len(neighbors)))
        ]
        queries = []
        for example in examples:
            image_queries = build_human_queries(example)
            image_queries = [
                query for query in image_queries if len(query.words) <= _MAX_WORDS
            ] or image_queries
            category_queries = [
                query._replace(trains_speaker=False)
                for query in build_category_queries(example, 3, rng)
            ]
            queries.append(
                rng.sample(image_queries, min(len(image_queries), _MAX_PHRASES)) + category_queries
            )
        return examples, queries

    def _build_example(self, record: Record, rng: Random) -> Example:
        count = len(record.regions)
        regions = Regions(
            boxes=get_gt_boxes(record)[None],
            views=torch.zeros(()).expand(1, count, self.config.views, self.config.dimensions),
            categories=torch.stack(
                [self._sample_category_probs(group, rng) for group in _get_group_keys(record)]
            )[None],
            objectness=torch.ones(1, count),
            mask=torch.ones(1, count, dtype=torch.bool),
            image_vector=torch.zeros(1, self.config.dimensions),
        )
        return Example(record, regions, torch.eye(count), self.styles).subsample(rng)

    def _sample_category_probs(self, group: tuple[str, int], rng: Random) -> Tensor:
        if group in self.category_probs:
            return rng.choice(self.category_probs[group])
        return F.one_hot(
            torch.tensor(self.categories.get(group[0], 0)), len(self.categories)
        ).float()


def _get_group_keys(record: Record) -> list[tuple[str, int]]:
    """Return each region's category and the rounded log10 of its normalized area."""
    groups = []
    for region in record.regions:
        x_min, y_min, x_max, y_max = region.box
        area_fraction = (x_max - x_min) * (y_max - y_min) / (record.width * record.height)
        groups.append(
            (normalize_category(region.category), round(math.log10(max(area_fraction, 0.01))))
        )
    return groups
