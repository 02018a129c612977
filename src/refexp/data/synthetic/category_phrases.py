"""Template phrases generated from category labels.

RefCOCO's targets are large and have same-category distractors. These phrases add small, unique and
absent objects.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from random import Random
from typing import NamedTuple

from refexp.records import Record
from refexp.text import tokenize

_MIN_POSITION_GAP = 0.5  # in object sizes, between the extreme instance and the next
_SIDES = (  # axis, direction, templates
    (0, -1, ("left {}", "the {} on the left", "{} on left", "leftmost {}")),
    (0, 1, ("right {}", "the {} on the right", "{} on right", "rightmost {}")),
    (1, -1, ("top {}", "the {} at the top", "upper {}")),
    (1, 1, ("bottom {}", "the {} at the bottom", "lower {}")),
)
TEMPLATE_WORDS = {"a", *tokenize(" ".join(w for *_, templates in _SIDES for w in templates))}
_MIN_NAMING_COUNT, _MIN_NAMING_FRACTION, _MIN_NAMING_RATIO = 5, 0.9, 4


class SyntheticPhrase(NamedTuple):
    text: str
    category: str
    targets: tuple[int, ...]  # indexes of all matching regions; empty if absent


def normalize_category(category: str | None) -> str:
    """Return `category` as lowercase words ("Wine_Glass" is "wine glass"), or "" for None."""
    return " ".join(tokenize(category or ""))


def group_by_category(record: Record) -> dict[str, list[int]]:
    """Map each normalized category to the indexes of its regions."""
    indexes_by_category = defaultdict(list)
    for index, region in enumerate(record.regions):
        if category := normalize_category(region.category):
            indexes_by_category[category].append(index)
    return indexes_by_category


def sample_name_phrase(name: str, rng: Random) -> str:
    return rng.choice(("{}", "{}", "the {}", "the {}", "a {}")).format(name)


def generate_name_phrases(record: Record, rng: Random) -> Iterator[SyntheticPhrase]:
    """Yield a name phrase for each category without crowd regions, targeting all instances."""
    for category, indexes in group_by_category(record).items():
        if not any(record.regions[index].crowd for index in indexes):
            yield SyntheticPhrase(sample_name_phrase(category, rng), category, tuple(indexes))


def sample_unique_names(record: Record, count: int, rng: Random) -> list[tuple[str, int]]:
    """Sample up to `count` (phrase, region index) pairs of categories with one instance."""
    unique_names = [
        (phrase.text, phrase.targets[0])
        for phrase in generate_name_phrases(record, rng)
        if len(phrase.targets) == 1
    ]
    return rng.sample(unique_names, min(count, len(unique_names)))


def generate_position_phrases(record: Record, rng: Random) -> Iterator[SyntheticPhrase]:
    """Yield phrases such as "the cup on the left" where one instance is clearly extreme."""
    for category, indexes in group_by_category(record).items():
        boxes = [record.regions[index].box for index in indexes]
        for axis, direction, templates in _SIDES if len(indexes) > 1 else ():
            positions = [direction * (box[axis] + box[axis + 2]) / 2 for box in boxes]
            second, first = sorted(range(len(boxes)), key=positions.__getitem__)[-2:]
            size = max(boxes[i][axis + 2] - boxes[i][axis] for i in (first, second))
            is_separated = positions[first] - positions[second] > _MIN_POSITION_GAP * size
            if is_separated and not record.regions[indexes[first]].crowd:
                yield SyntheticPhrase(
                    rng.choice(templates).format(category), category, (indexes[first],)
                )


class NegativeSampler:
    """Samples human phrases from other images that name a category absent from this one.

    A phrase names its target's category if it contains the category name, or a word used almost
    only for that category, such as "guy" or "shirt". "The left one" names none.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        phrases = [
            (phrase.text, category, tokenize(phrase.text))
            for record in records
            for phrase in record.phrases
            if phrase.target is not None
            and (category := normalize_category(record.regions[phrase.target].category))
        ]
        word_counts = Counter(word for _, _, words in phrases for word in words)
        pair_counts = Counter((word, category) for _, category, words in phrases for word in words)
        category_counts = Counter(category for _, category, _ in phrases)
        naming_pairs = set()
        for (word, category), count in pair_counts.items():
            # If one category dominates the data, every word passes the fraction test, so also
            # compare with the word's frequency in other categories.
            other_frequency = (word_counts[word] - count + 1) / (
                len(phrases) - category_counts[category] + 1
            )
            is_typical = count / category_counts[category] > _MIN_NAMING_RATIO * other_frequency
            if is_typical and count >= max(
                _MIN_NAMING_COUNT, _MIN_NAMING_FRACTION * word_counts[word]
            ):
                naming_pairs.add((word, category))
        self.phrases = [
            SyntheticPhrase(text, category, ())
            for text, category, words in phrases
            if f" {category} " in f" {' '.join(words)} "
            or any((w, category) in naming_pairs for w in words)
        ]

    def sample(self, record: Record, count: int, rng: Random) -> list[SyntheticPhrase]:
        """Sample up to `count` phrases; none if any region of `record` has no category."""
        if not all(region.category for region in record.regions):
            return []
        categories = group_by_category(record)
        sampled = rng.sample(self.phrases, min(len(self.phrases), 10 * count))
        return [phrase for phrase in sampled if phrase.category not in categories][:count]
