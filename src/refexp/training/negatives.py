"""Yu et al.'s sampled negatives: a wrong object and a wrong expression for each true pair."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD, COLORS
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.training.queries import Query


class Triplets(NamedTuple):
    phrases: PhraseBatch  # P true phrases
    regions: Tensor  # (P, 2) the target, then a wrong object of the same image
    wrong_phrases: PhraseBatch  # for each, one written for another object
    mask: Tensor  # (P, 2) False where there is no wrong object, or no wrong expression


def sample_triplets(
    queries: Sequence[Sequence[Query]], vocabulary: Vocabulary, rng: Random
) -> Triplets | None:
    """Sample negatives for each image's speaker queries.

    Return None if there are no such queries.
    """
    rows = [
        (image, q, int(q.target_probs.argmax()))
        for image, image_queries in enumerate(queries)
        for q in image_queries
        if q.trains_speaker
    ]
    if not rows:
        return None
    by_image: dict[int, list[tuple[Query, int]]] = {}
    for image, query, target in rows:
        by_image.setdefault(image, []).append((query, target))

    regions, wrong_words, mask = [], [], []
    for image, query, target in rows:
        objects = np.flatnonzero(query.target_probs == 0).tolist()
        wrong_object = _sample_negative(objects, [query.category[o] == 1 for o in objects], rng)
        others = [(q, t) for q, t in by_image[image] if query.target_probs[t] == 0]
        other = _sample_negative(
            list(range(len(others))), [query.category[t] == 1 for _, t in others], rng
        )
        # With no other referred object in the image, any other image's phrase will do.
        random_row = rng.choice(rows)
        wrong_words.append((random_row[1] if other is None else others[other][0]).words)
        regions.append((target, target if wrong_object is None else wrong_object))
        mask.append((wrong_object is not None, other is not None or random_row[0] != image))

    styles = [query.style for _, query, _ in rows]
    images = [image for image, _, _ in rows]
    return Triplets(
        PhraseBatch.encode(
            [query.words for _, query, _ in rows], vocabulary, images=images, styles=styles
        ),
        torch.tensor(regions),
        PhraseBatch.encode(wrong_words, vocabulary, images=images, styles=styles),
        torch.tensor(mask),
    )


def corrupt_phrase(words: Sequence[str], categories: Sequence[str], rng: Random) -> list[str]:
    """Replace or add one color or noun in `words`, keeping the position words."""
    names = [name for name in categories if name not in words and " " not in name]
    swaps = [
        (i, [c for c in COLORS if c != BASIC_COLOR_BY_WORD[w]])
        for i, w in enumerate(words)
        if w in BASIC_COLOR_BY_WORD
    ]
    swaps += [(i, names) for i, word in enumerate(words) if word in categories and names]
    if swaps:
        index, others = rng.choice(swaps)
        return [*words[:index], rng.choice(others), *words[index + 1 :]]
    if names and rng.random() < 0.5:
        return [*words, "with", "a", rng.choice(names)]
    return [rng.choice(COLORS), *words]


def _sample_negative(options: list[int], same_category: Sequence[bool], rng: Random) -> int | None:
    """Sample an option: with probability 0.5 one of the same category, if there is one."""
    same_options = [option for option, same in zip(options, same_category, strict=True) if same]
    other_options = [
        option for option, same in zip(options, same_category, strict=True) if not same
    ]
    pool = (
        same_options
        if same_options and (not other_options or rng.random() < 0.5)
        else other_options
    )
    return rng.choice(pool) if pool else None
