"""The parse tree of a referring expression. "The second red cup from the left on the tray" is

Entity("cup", (Modifier("red"),), "left", 2, relations=(Relation("on", (Entity("tray"),)),))

An entity is evaluated in this order: `noun`, `modifiers`, `relations`, `comparisons`, `row` and
`column`, `zone`, then `selector`. `exclusions` apply before the selector if `count` is 1 ("the
largest cup except the red one"), and after it otherwise ("the first three except the second").
`conjuncts` are evaluated independently, and combined with the result.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

BasicSelector = Literal[
    "left", "right", "top", "bottom", "middle", "front", "back",
    "top_left", "top_right", "bottom_left", "bottom_right",
    "largest", "smallest", "tallest", "shortest", "widest", "narrowest",
]  # fmt: skip
# The distance to one named edge or corner is a basic selector: "farthest from the left edge" is
# "right". "middle" is the median of the group, whereas "center" refers to the image.
LayoutSelector = Literal[
    "center",  # nearest to the center of the image
    "off_center",  # farthest from the center of the image
    "edge",  # nearest to any edge of the image
    "corner",  # in any corner of the layout: "the four corner tiles"
    "end",  # at either end of the line: "the outer two cups"
    "medium",  # the median size
]
Selector = BasicSelector | LayoutSelector
Zone = Literal["left", "right", "top", "bottom", "front", "back"]
Preposition = Literal[
    "left_of", "right_of", "above", "below", "behind", "in_front_of",
    "just_left_of", "just_right_of",  # the adjacent object on that side
    "next_to",  # also beside, by, near, touching, leaning on
    "nearest", "farthest",  # without a selector, these take the entity's `rank` and `count`
    "between",  # two landmarks, or one that is plural
    "on",  # on top of, sitting on, riding, hanging on
    "in",  # inside
    "of",  # a part of it, or worn or held by it: "the dog's collar", "the cup in her hand"
    "with",  # it has, wears, holds or contains the landmark
]  # fmt: skip
Comparator = Literal[
    "larger", "smaller", "taller", "shorter", "wider", "narrower",  # than the landmark
    "same_size", "same_row", "same_column",  # as the landmark, which itself does not match
    "nearer", "farther",  # two landmarks: "closer to the plate than to the bowl"
]  # fmt: skip
Conjunction = Literal[
    "and",  # the union, in which every operand must have a match
    "or",  # the operands that have a match; several matches of a singular phrase are ambiguous
    "list",  # "cup . spoon .": the union of the operands that have a match, each with count ALL
]
ModifierKind = Literal["attribute", "text", "function"]
SELECTORS: tuple[BasicSelector, ...] = get_args(BasicSelector)
LAYOUT_SELECTORS: tuple[LayoutSelector, ...] = get_args(LayoutSelector)
ZONES: tuple[Zone, ...] = get_args(Zone)
PREPOSITIONS: tuple[Preposition, ...] = get_args(Preposition)
COMPARATORS: tuple[Comparator, ...] = get_args(Comparator)
CONJUNCTIONS: tuple[Conjunction, ...] = get_args(Conjunction)
ALL = 0  # the count of a plural without a number
MAX_RANK = MAX_COUNT = 10  # of generated descriptions and queries; a parsed value is unbounded


@dataclass(frozen=True)
class Modifier:
    """A property of one object. `text` depends on `kind`:

    - "attribute": free text to verify visually, such as "dark brown" or "lying down". A size is an
      attribute if the entity has another selector: "the small cup on the left".
    - "text": the literal that is printed on the object, as typed: "FRAGILE", "23".
    - "function": the purpose of the object: "to cut with", "tells the time".
    """

    text: str
    negated: bool = False
    kind: ModifierKind = "attribute"


@dataclass(frozen=True)
class Relation:
    preposition: Preposition
    landmarks: tuple[Entity, ...]  # one, or two for "between"
    negated: bool = False  # "without a hat", "not on the table"
    verb: str = ""  # "cutting" in "the woman cutting a cake", whose preposition is "with"


@dataclass(frozen=True)
class Comparison:
    """A filter that compares each candidate with a landmark: "taller than the bottle"."""

    comparator: Comparator
    landmarks: tuple[Entity, ...]  # one, or two for "nearer" and "farther"
    negated: bool = False


@dataclass(frozen=True)
class GridLines:
    """Rows or columns of a grid. "The second row from the bottom" is GridLines("bottom", (2,))."""

    origin: Zone | Literal["middle"]  # rows: top, bottom, front or back; columns: left or right
    ranks: tuple[int, ...] = (1,)  # counted from `origin`, from 1; (1, 2) for "the top two rows"
    negated: bool = False  # "not in the top row"


@dataclass(frozen=True)
class Entity:
    noun: str  # singular, with compounds kept whole: "coffee table". Empty for "one" and "thing"
    modifiers: tuple[Modifier, ...] = ()
    selector: Selector | None = None  # orders the objects that pass every filter
    rank: int = 1  # the first selected position: 2 for "second from the left"
    count: int = 1  # the number of objects, or ALL. "Second to fourth" is rank 2 and count 3
    zone: Zone | None = None  # a side of the group to keep: "the FRONT left wheel"
    selector_negated: bool = False  # "not on the left"
    relations: tuple[Relation, ...] = ()
    # Non-consecutive positions: (1, 3) for "first and third", with rank 1 and count 2.
    listed_ranks: tuple[int, ...] = ()
    row: GridLines | None = None
    column: GridLines | None = None
    comparisons: tuple[Comparison, ...] = ()
    # "All the cups except the red one". Each is resolved among this entity's own candidates.
    exclusions: tuple[Entity, ...] = ()
    conjuncts: tuple[Entity, ...] = ()  # the other operands: the spoon in "the cup or the spoon"
    conjunction: Conjunction = "and"
    # "The other cup": not an object that the parent entity matches. The root has no antecedent.
    is_other: bool = False
    set_size: int | None = None  # the stated number of candidates: "the larger of the TWO cups"
    has_possessive: bool = False  # "HIS left hand", in which the side may be the owner's

    @property
    def ranks(self) -> range | tuple[int, ...]:
        """The selected positions, counted from 1. It is empty if `count` is ALL."""
        return self.listed_ranks or range(self.rank, self.rank + self.count)

    def walk(self) -> Iterator[Entity]:
        """Yield this entity, then every entity below it, depth first."""
        yield self
        links: tuple[Relation | Comparison, ...] = (*self.relations, *self.comparisons)
        landmarks = [landmark for link in links for landmark in link.landmarks]
        for child in (*landmarks, *self.exclusions, *self.conjuncts):
            yield from child.walk()


@dataclass(frozen=True)
class Parse:
    """The parser's output for one phrase."""

    target: Entity
    confidence: float = 1.0  # probability that the whole tree is correct
    english_prob: float = 1.0  # probability that the phrase is English, and not nonsense
    in_domain_prob: float = 0.0  # that it is worded like the training data, not like the grammar
    unparsed_words: tuple[str, ...] = ()  # content words that are not in the tree, in order
