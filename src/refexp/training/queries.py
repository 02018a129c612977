"""Training phrases with their targets: human-written and synthetic."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refexp.boxes import HIT_IOU
from refexp.data.synthetic import category_phrases as synthetic
from refexp.data.synthetic.category_phrases import (
    NegativeSampler,
    SyntheticPhrase,
    group_by_category,
    normalize_category,
)
from refexp.modeling.backbones.siglip import Siglip
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.records import Phrase
from refexp.structures import geometry
from refexp.structures.regions import Regions
from refexp.text import tokenize
from refexp.training.examples import Example, Examples
from refexp.training.word_lists import OBJECT_NOUNS

_NEGATIVE_IOU = 0.25  # IoU under which a box is of something else
_MAX_WORDS = 24  # words of a training phrase
# Thresholds on a region's cosine with a noun: speaker target, positive and negative.
_NOUN_CONFIDENT_COSINE, _NOUN_PRESENT_COSINE, _NOUN_ABSENT_COSINE = 0.34, 0.26, 0.19


class Query(NamedTuple):
    words: Sequence[str]
    target_probs: np.ndarray  # (N,) probability that each candidate is meant; all 0 if none is
    category: np.ndarray  # (N,) 1 if it is of the category named, 0 if not, -1 if unknown
    trains_speaker: bool  # whether the speaker should learn it
    style: int = 0


class Batch(NamedTuple):
    regions: Regions
    phrases: PhraseBatch
    target_probs: Tensor  # (P, N)
    category: Tensor  # (P, N)


def collate(
    examples: Sequence[Example],
    queries: Sequence[Sequence[Query]],
    vocabulary: Vocabulary,
) -> Batch:
    regions = stack_regions(examples)
    flat = [query for image_queries in queries for query in image_queries]
    images = [image for image, image_queries in enumerate(queries) for _ in image_queries]
    target_probs = np.zeros((len(flat), regions.count), np.float32)
    category = target_probs - 1
    for row, query in enumerate(flat):
        target_probs[row, : len(query.target_probs)] = query.target_probs
        category[row, : len(query.target_probs)] = query.category
    phrases = PhraseBatch.encode(
        [query.words for query in flat],
        vocabulary,
        images=images,
        styles=[query.style for query in flat],
    )
    return Batch(regions, phrases, torch.from_numpy(target_probs), torch.from_numpy(category))


def stack_regions(examples: Sequence[Example]) -> Regions:
    return Regions.stack([example.regions for example in examples])


def build_human_queries(example: Example) -> list[Query]:
    return list(map(_Labeler(example).label_human_phrase, example.record.phrases))


def build_category_queries(example: Example, count: int, rng: Random) -> list[Query]:
    labeler = _Labeler(example)
    return [
        labeler.label_synthetic_phrase(m)
        for m in _sample_items(
            list(synthetic.generate_name_phrases(example.record, rng)), count, rng
        )
    ]


class _Labeler:
    """Transfers labels from an image's ground-truth objects to its candidates."""

    def __init__(self, example: Example) -> None:
        self.regions, self.overlap = example.record.regions, example.overlap.numpy()
        self.styles = example.styles
        self.instances = group_by_category(example.record)
        self.is_fully_labeled = example.record.complete and all(
            region.category for region in self.regions
        )

    def label_human_phrase(self, phrase: Phrase) -> Query:
        category_names = {
            normalize_category(self.regions[target].category) for target in phrase.targets
        }
        query = self._build_query(phrase.text, phrase.targets, category_names)
        if not phrase.targets:  # "the red cup" fits nothing among blue cups, which are still cups
            query.category[:] = -1
        return query._replace(style=self.styles.get(phrase.source, 0))

    def label_synthetic_phrase(self, phrase: SyntheticPhrase) -> Query:
        return self._build_query(phrase.text, phrase.targets, {phrase.category})

    def _build_query(self, text: str, targets: Sequence[int], categories: set[str]) -> Query:
        target_probs = self.get_max_ious(targets)
        # The tighter of two hits is the better answer.
        target_probs = np.where(target_probs >= HIT_IOU, target_probs**4, 0)
        category_ious = self.get_max_ious(
            [*targets, *(i for name in categories for i in self.instances.get(name, ()))]
        )
        # Without categories, another object may or may not be of the target's category.
        is_negative = (
            category_ious < _NEGATIVE_IOU
            if self.is_fully_labeled or not targets
            else np.zeros(len(category_ious), bool)
        )
        category = np.where(category_ious >= HIT_IOU, 1, np.where(is_negative, 0, -1))
        if (category_ious >= _NEGATIVE_IOU).any() and not (category_ious >= HIT_IOU).any():
            category[:] = -1  # it is there, but badly boxed
        words = tokenize(text)[:_MAX_WORDS]
        trains_speaker = len(targets) == 1 and bool(target_probs.any()) and bool(words)
        return Query(words, target_probs / max(target_probs.sum(), 1e-6), category, trains_speaker)

    def get_max_ious(self, objects: Sequence[int]) -> np.ndarray:
        """(N,) each candidate's highest overlap with any of those objects."""
        return self.overlap[:, list(objects)].max(1, initial=0)


class SyntheticQueries:
    """Generates what human phrases lack: small, unique, absent and unlabeled objects."""

    def __init__(self, examples: Examples) -> None:
        vocabulary = examples.vocabulary
        self.sampler = NegativeSampler(examples.train)
        # Not the starting model's categories: what it called a cup, this data may label a mug.
        self.categories = sorted(
            {category for record in examples.train for category in group_by_category(record)}
        )
        nouns = OBJECT_NOUNS if vocabulary.aligned else ()
        self.nouns = [t for t in nouns if t in vocabulary and t not in self.categories]
        self.noun_vectors = vocabulary.lookup(self.nouns + vocabulary.categories[1:])

    def __call__(self, example: Example, rng: Random) -> list[Query]:
        record, labeler = example.record, _Labeler(example)
        phrases = []
        if labeler.is_fully_labeled:
            phrases += _sample_items(list(synthetic.generate_position_phrases(record, rng)), 2, rng)
            phrases += self.sampler.sample(record, 2, rng)
            missing = [
                category
                for category in _sample_items(self.categories, 2, rng)
                if category not in labeler.instances
            ]
            phrases += [
                SyntheticPhrase(synthetic.sample_name_phrase(category, rng), category, ())
                for category in missing
            ]
        queries = [
            *map(labeler.label_synthetic_phrase, phrases),
            *build_category_queries(example, 4, rng),
        ]
        # For a human style, the speaker trains on these only for objects without a phrase.
        referred = (
            labeler.get_max_ious([target for phrase in record.phrases for target in phrase.targets])
            >= HIT_IOU
        )
        return [
            query._replace(
                trains_speaker=query.trains_speaker
                and query.words[0] != "a"
                and not referred[query.target_probs.argmax()]
                and rng.random() < 0.6
            )
            for query in queries + self._pseudo_label_nouns(example, rng)
        ]

    def _pseudo_label_nouns(self, example: Example, rng: Random) -> list[Query]:
        """Pseudo-label nouns outside the dataset's categories by their backbone cosine."""
        if not self.nouns:
            return []
        vectors = Siglip.sum_views(example.regions.views[0]) / 2  # no other has a text tower
        # Use torch: numpy's BLAS threads would keep spinning on the cores that torch needs.
        cosines = (vectors @ self.noun_vectors.T).numpy()  # (N, nouns)
        is_unlabeled = example.overlap.amax(1).numpy() < _NEGATIVE_IOU
        best = cosines.argmax(1)
        is_present = (
            is_unlabeled & (best < len(self.nouns)) & (cosines.max(1) > _NOUN_PRESENT_COSINE)
        )
        highest = cosines[:, : len(self.nouns)].max(0)
        absent = np.flatnonzero(highest < _NOUN_ABSENT_COSINE)
        hard_negatives = absent[highest[absent].argsort()[-40:]]
        size = geometry.box_sizes(example.regions.boxes[0]).prod(-1).pow(0.35).numpy()
        queries = []
        for noun in _sample_items(sorted(set(best[is_present])), 2, rng) + _sample_items(
            list(hard_negatives), 1, rng
        ):
            cosine = cosines[:, noun]
            category = np.where(
                cosine > _NOUN_PRESENT_COSINE, 1, np.where(cosine < _NOUN_ABSENT_COSINE, 0, -1)
            )
            # Prefers whole objects to parts.
            target_probs = np.exp(30 * cosine) * size * (category == 1)
            words = tokenize(synthetic.sample_name_phrase(self.nouns[noun], rng))
            is_confident = (
                bool(target_probs.any())
                and is_unlabeled[target_probs.argmax()]
                and cosine[target_probs.argmax()] > _NOUN_CONFIDENT_COSINE
            )
            queries.append(
                Query(words, target_probs / max(target_probs.sum(), 1e-6), category, is_confident)
            )
        return queries


def _sample_items(items: list, count: int, rng: Random) -> list:
    return rng.sample(items, min(count, len(items)))
