"""The encoding of a parse tree as labels on words: the parser's training target and its output.

Position 0 represents the target entity, and the words follow from position 1. Every other entity
is at the position of its head word. A saved parser stores label indexes, so labels may be appended
but not reordered.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from refexp.language.tokenization import Word
from refexp.structures.parse_tree import (
    COMPARATORS,
    CONJUNCTIONS,
    LAYOUT_SELECTORS,
    PREPOSITIONS,
    SELECTORS,
    ZONES,
)


class Role(IntEnum):
    OTHER = 0  # an article, a request frame, or a word that a trait represents: "left", "under"
    NOUN = 1
    MODIFIER = 2  # the first word of an attribute
    NEGATED = 3  # the first word of a negated attribute
    CONTINUED = 4  # a later word of any modifier
    LANDMARK = 5  # the head noun of any entity but the target
    SAME = 6  # a head that repeats a noun: "the red ONE"
    ANYTHING = 7  # a head without a noun: "SOMETHING red"
    UNPARSED = 8  # a content word that no tree can represent
    VERB = 9  # of a relation
    TEXT = 10  # the first word of printed text
    NEGATED_TEXT = 11
    FUNCTION = 12  # the first word of a purpose
    RANK = 13  # From here on, each role is a number whose value is computed from its words.
    COUNT = 14
    SET_SIZE = 15
    ROW = 16
    COLUMN = 17
    ROW_COUNT = 18
    COLUMN_COUNT = 19
    RANGE_END = 20  # ends a range that the previous number starts


HEAD_ROLES = (Role.LANDMARK, Role.SAME, Role.ANYTHING)
NOUN_ROLES = (Role.NOUN, Role.LANDMARK)
NUMBER_ROLES = frozenset(role for role in Role if role >= Role.RANK)
EXCLUSION = "except"
# The values of each per-entity label. The first value is the default.
TRAITS: dict[str, tuple[Any, ...]] = {
    "selector": (None, *SELECTORS, *LAYOUT_SELECTORS),
    # These two apply only without a tagged number: "last but one", "both".
    "rank": tuple(range(1, 11)),
    "count": tuple(range(11)),
    "zone": (None, *ZONES),
    "selector_negated": (False, True),
    "link": (*PREPOSITIONS, *COMPARATORS, *CONJUNCTIONS, EXCLUSION),  # to the parent entity
    "link_negated": (False, True),
    "row": (None, "top", "bottom", "front", "back", "middle"),
    "row_negated": (False, True),
    "column": (None, "left", "right", "middle"),
    "column_negated": (False, True),
    "is_other": (False, True),
}
TARGET_TRAITS = tuple(name for name in TRAITS if name not in ("link", "link_negated"))


class Tag(NamedTuple):
    role: Role = Role.OTHER
    # The position of the entity that the word describes, or of the parent if the word is a head.
    # A preposition describes its landmark. A word of no entity has its own position.
    owner: int = 0
    inflected: bool = False  # a plural noun
    # The entity has no noun word and shares another's, so this word is its head: "the RED or the
    # blue cup", "all cups but the LAST". The word keeps its role within that entity.
    elided: bool = False

    @property
    def is_head(self) -> bool:
        return self.elided or self.role in HEAD_ROLES


@dataclass(frozen=True)
class Tagging:
    """`words[p - 1]` and `tags[p]` belong to position p. Of `tags[0]`, only `elided` is used."""

    words: list[Word]
    tags: list[Tag]
    traits: dict[int, dict[str, Any]]  # by the position of each entity

    def get_entity_position(self, position: int) -> int:
        """Return the position of the entity that the word at `position` is part of."""
        return position if position in self.traits else self.tags[position].owner
