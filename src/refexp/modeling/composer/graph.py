"""Parse trees flattened into tables of tensors, which the composer executes level by level."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

from refexp.structures.parse_tree import LAYOUT_SELECTORS, SELECTORS, Entity, ModifierKind

SELECTOR_NAMES = (None, *SELECTORS, *LAYOUT_SELECTORS)
MAX_PAIRS = 1 << 20  # candidate pairs that one step holds in memory


class EntityTable(NamedTuple):
    """Columns (E,). `selector`, `zone` and `group` index `SELECTOR_NAMES`."""

    operand: Tensor  # the row of `Graph.operands` whose tree contains it
    level: Tensor  # greater than that of every entity that it depends on
    is_root: Tensor  # it is an operand of a phrase, not a landmark or an exclusion
    selector: Tensor
    selector_negated: Tensor
    zone: Tensor
    has_group: Tensor  # it keeps a whole side, as in "the cups on the left"
    group: Tensor  # that side; none if a "nearest" or "farthest" relation gives the order
    group_negated: Tensor
    is_ranked: Tensor  # a selector, or a "nearest" or "farthest" relation, orders its candidates
    is_other: Tensor
    first_rank: Tensor
    last_rank: Tensor
    count: Tensor  # type: ignore[assignment]
    set_size: Tensor  # the stated number of matching objects; 0 if none
    is_unverified: Tensor  # part of its meaning cannot be checked


class ModifierTable(NamedTuple):
    entity: Tensor
    check: Tensor
    negated: Tensor


class RelationTable(NamedTuple):
    entity: Tensor
    landmark: Tensor
    second_landmark: Tensor  # equal to `landmark` if there is only one
    check: Tensor
    preposition: Tensor  # index into PREPOSITIONS
    negated: Tensor
    has_verb: Tensor


class ComparisonTable(NamedTuple):
    entity: Tensor
    landmark: Tensor
    second_landmark: Tensor
    comparator: Tensor  # index into COMPARATORS
    negated: Tensor


class GridTable(NamedTuple):
    entity: Tensor
    is_column: Tensor
    is_reversed: Tensor  # counted from the bottom or the right
    is_middle: Tensor
    negated: Tensor


class LinkTable(NamedTuple):
    """Pairs of entities that share a shortlist."""

    entity: Tensor
    other: Tensor


class OperandTable(NamedTuple):
    """The operands of each phrase's "and" or "or", in order. A simple phrase has one."""

    phrase: Tensor
    entity: Tensor
    conjunction: Tensor  # index into CONJUNCTIONS


class Graph(NamedTuple):
    """P phrases with E entities and M checks. Each entity has a shortlist of S candidates."""

    roots: Tensor  # (P,) each phrase's first operand, whose shortlist all its operands share
    shortlists: Tensor  # (E, S) indexes into the pool
    valid_mask: Tensor  # (E, S) False at padding
    is_truncated: Tensor  # (E,) the pool has more candidates than the shortlist
    boxes: Tensor  # (E, S, 4) normalized to [0, 1]
    shapes: Tensor  # (E, 2) the image's width and height, the longer being 1
    nouns: Tensor  # (E, S, NOUN_FEATURE_DIM)
    similarity: Tensor  # (E, S, S, 2)
    is_labeled: Tensor  # (E, S)
    label_weights: Tensor  # (E, S) 1 where `label_probs` replaces the instance head, else 0
    label_probs: Tensor  # (E, S)
    label_conflicts: Tensor  # (E, S) the candidate's label is unrelated to the noun
    rank_mask: Tensor  # (E, S) the selected positions in the entity's order
    checks: Tensor  # (M, S, MODIFIER_FEATURE_DIM) of each modifier and each landmark's words
    color_weights: Tensor  # (M, S) 1 where `color_probs` replaces the check head, else 0
    color_probs: Tensor  # (M, S)
    line_mask: Tensor  # (G, S) the selected lines of each row of `grids`
    entities: EntityTable
    operands: OperandTable
    modifiers: ModifierTable
    relations: RelationTable
    comparisons: ComparisonTable
    grids: GridTable
    early_exclusions: LinkTable  # `other` is removed before the entity's selector applies
    late_exclusions: LinkTable  # or after it
    unions: LinkTable  # `other` is an alternative to a landmark

    @classmethod
    def join(cls, graphs: Sequence[Self]) -> Self:
        """Concatenate `graphs`, which must have the same shortlist size."""
        shifted, entity, check, phrase, operand = [], 0, 0, 0, 0
        for graph in graphs:
            offsets = dict.fromkeys(("roots", "entity", "landmark", "second_landmark"), entity)
            offsets |= {"other": entity, "check": check, "phrase": phrase, "operand": operand}
            shifted.append(_add_offsets(graph, offsets))
            entity, check = entity + len(graph.shortlists), check + len(graph.checks)
            phrase, operand = phrase + len(graph.roots), operand + len(graph.operands.entity)
        return _concatenate(shifted)

    def get_scaled_boxes(self, rows: Tensor | int) -> Tensor:
        """Return the boxes (..., S, 4) of entity `rows` with equal units on both axes."""
        return self.boxes[rows] * self.shapes[rows].tile(2)[..., None, :]

    def split_rows(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Split `rows` into non-empty chunks of about `MAX_PAIRS` candidate pairs."""
        return rows.split(max(1, MAX_PAIRS // self.shortlists.shape[1] ** 2)) if len(rows) else ()


class Check(NamedTuple):
    """A text that is verified on each candidate of `entity_row`."""

    text: str
    kind: ModifierKind | Literal["landmark"]
    negated: bool
    entity_row: int
    landmark_row: int | None = None
    verb: str = ""


class GraphRows(NamedTuple):
    """The meaning of each entity row and each check row of a `Graph`."""

    entities: list[Entity]
    checks: list[Check]


def select_rows[T: tuple](table: T, rows: Tensor | int) -> T:
    return type(table)(*(column[rows] for column in table))


def _add_offsets[T: NamedTuple](table: T, offsets: dict[str, int]) -> T:
    return table._make(
        _add_offsets(value, offsets)  # type: ignore[type-var]
        if isinstance(value, tuple)
        else (value + offsets[name] if name in offsets else value)
        for name, value in table._asdict().items()
    )


def _concatenate[T: NamedTuple](tables: Sequence[T]) -> T:
    return tables[0]._make(
        _concatenate(parts) if isinstance(parts[0], tuple) else torch.cat(parts)
        for parts in zip(*tables, strict=True)
    )
