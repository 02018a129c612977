"""Compares the noun of a phrase with the caller's class labels."""

from collections.abc import Collection
from enum import IntEnum
from functools import lru_cache

from refexp.language.en.inflection import find_head_index, singularize
from refexp.language.en.nouns import HYPERNYMS, SYNONYMS
from refexp.language.en.rendering import is_person

_CATEGORY_BY_NAME = {name: category for category, names in SYNONYMS.items() for name in names} | {
    category: category
    for category in (*SYNONYMS, *(name for names in HYPERNYMS.values() for name in names))
}


class LabelMatch(IntEnum):
    SAME = 0  # the noun is true of every box with the label
    POSSIBLE = 1  # it is true of some: "woman" for "person", "coffee mug" for "mug"
    UNRELATED = 2  # nothing is known: "sneaker" for "shoe"
    DIFFERENT = 3  # it is true of none


def match_labels(noun: str, labels: Collection[str]) -> dict[str, LabelMatch]:
    """Return how `noun` relates to each of the distinct `labels`. The empty noun matches all."""
    if not noun:
        return dict.fromkeys(labels, LabelMatch.SAME)
    noun = singularize(noun)
    same = {label for label in labels if _is_kind_of(singularize(label), noun)}
    # A caller who has both "cup" and "mug" distinguishes them.
    same = same or {label for label in labels if _is_synonym(singularize(label), noun)}
    possible = set() if same else {x for x in labels if _is_kind_of(noun, singularize(x))}

    def classify_label(label: str) -> LabelMatch:
        if label in same or label in possible:
            return LabelMatch.SAME if same else LabelMatch.POSSIBLE
        are_known = noun in _CATEGORY_BY_NAME and singularize(label) in _CATEGORY_BY_NAME
        is_exclusive = are_known and noun == _CATEGORY_BY_NAME[noun]
        return LabelMatch.DIFFERENT if same or possible or is_exclusive else LabelMatch.UNRELATED

    return {label: classify_label(label) for label in labels}


@lru_cache(4096)
def _is_kind_of(name: str, general: str) -> bool:
    category = _CATEGORY_BY_NAME.get(name, name)
    if name == general or category in HYPERNYMS.get(general, ()):
        return True
    if general == "person":
        return is_person(name)
    # A "coffee mug" is a mug, but a "hot dog" has its own category.
    if {name, general} <= _CATEGORY_BY_NAME.keys() and category != _CATEGORY_BY_NAME[general]:
        return False
    words = name.split()
    return f" {' '.join(words[: find_head_index(words) + 1])}".endswith(f" {general}")


def _is_synonym(name: str, other: str) -> bool:
    return _CATEGORY_BY_NAME.get(name, name) == _CATEGORY_BY_NAME.get(other, other)
