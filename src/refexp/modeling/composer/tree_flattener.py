"""Flattens parse trees into the rows of a graph's tables."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

import torch

from refexp.language.en.size_words import SIZE_SELECTOR_BY_WORD
from refexp.modeling.composer.graph import (
    SELECTOR_NAMES,
    Check,
    ComparisonTable,
    EntityTable,
    GridTable,
    LinkTable,
    ModifierTable,
    OperandTable,
    RelationTable,
)
from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD
from refexp.structures.parse_tree import (
    ALL,
    COMPARATORS,
    CONJUNCTIONS,
    PREPOSITIONS,
    Comparison,
    Entity,
    GridLines,
    Relation,
    Selector,
)

_TABLE_TYPES = {
    "entities": EntityTable,
    "operands": OperandTable,
    "modifiers": ModifierTable,
    "relations": RelationTable,
    "comparisons": ComparisonTable,
    "grids": GridTable,
    "early_exclusions": LinkTable,
    "late_exclusions": LinkTable,
    "unions": LinkTable,
}
_RANKING_PREPOSITIONS = ("nearest", "farthest")
_MAX_INTEGER = 1 << 30  # exceeds any number of boxes, so clamping to it changes no answer


class TreeFlattener:
    """`compounds` are the known compound nouns. `has_label` tests if a label matches a noun."""

    def __init__(self, compounds: Container[str], has_label: Callable[[str], bool]) -> None:
        self._compounds, self._has_label = compounds, has_label
        self.roots: list[int] = []
        self.entities: list[Entity] = []
        self.checks: list[Check] = []
        self.grid_lines: list[GridLines] = []
        self.shortlist_owners: list[int] = []  # for each entity, the row whose shortlist it uses
        self._records: dict[str, list[dict[str, int]]] = defaultdict(list)
        self._landmark_rows: dict[int, int] = {}  # by id(), within the current operand

    def add_phrase(self, tree: Entity) -> None:
        root, operands = len(self.entities), list(_iter_operands(tree))
        is_mixed = len({e.conjunction for e in operands if e.conjuncts}) > 1
        rows: list[int] = []
        for operand in operands:
            self._landmark_rows = {}
            row = self._add_entity(operand, root)
            record = self._records["entities"][row]
            record["is_root"] = True
            if operand.is_other:
                for antecedent in rows:
                    self._add_record("early_exclusions", entity=row, other=antecedent)
            lacks_antecedent = operand.is_other and not (rows or operand.exclusions)
            record["is_unverified"] |= is_mixed or lacks_antecedent
            conjunction = CONJUNCTIONS.index(tree.conjunction)
            self._records["operands"].append(
                {"phrase": len(self.roots), "entity": row, "conjunction": conjunction}
            )
            rows.append(row)
        self.roots.append(root)

    def build_tables(self, device: torch.device) -> dict[str, tuple]:
        """Return the tables by their field name in `Graph`."""
        return {
            name: table_type(
                *(
                    torch.tensor(
                        [record[field] for record in self._records[name]],
                        dtype=torch.bool if _is_flag(field) else torch.long,
                        device=device,
                    )
                    for field in table_type._fields  # type: ignore[attr-defined]
                )
            )
            for name, table_type in _TABLE_TYPES.items()
        }

    def _add_entity(self, entity: Entity, shortlist_owner: int | None = None) -> int:
        """Add `entity` without its conjuncts, and return its row."""
        entity = _exclude_negated_rankings(self._merge_compound(entity))
        entity, zone = self._extract_size_zone(self._exclude_negated_labels(entity))
        row = len(self.entities)
        owner = row if shortlist_owner is None else shortlist_owner
        self.entities.append(entity)
        self.shortlist_owners.append(owner)
        operand = len(self._records["operands"])
        self._records["entities"].append(_describe_entity(entity, zone) | {"operand": operand})
        for modifier in entity.modifiers:
            check = self._add_check(Check(modifier.text, modifier.kind, modifier.negated, row))
            self._add_record("modifiers", entity=row, check=check, negated=modifier.negated)
        for relation in entity.relations:
            self._add_relation(row, relation)
        for comparison in entity.comparisons:
            self._add_comparison(row, comparison)
        for is_column, lines in enumerate((entity.row, entity.column)):
            if lines:
                self._add_grid_lines(row, lines, bool(is_column))
        is_late = entity.count != 1 and _is_ranked(entity)
        for exclusion in entity.exclusions:
            for excluded in _iter_operands(exclusion):
                other = self._add_entity(_inherit_filters(excluded, entity), owner)
                table = "late_exclusions" if is_late else "early_exclusions"
                self._add_record(table, entity=row, other=other)
        return row

    def _add_relation(self, row: int, relation: Relation) -> None:
        for landmarks in _distribute(relation.landmarks, relation.preposition == "between"):
            rows = [self._add_landmark(landmark, relation.landmarks) for landmark in landmarks]
            first = landmarks[0]
            words = [m.text for m in first.modifiers if not m.negated and m.kind == "attribute"]
            text = " ".join([*words, first.noun or "thing"])
            check = Check(text, "landmark", relation.negated, row, rows[0], relation.verb)
            self._add_record(
                "relations",
                entity=row,
                landmark=rows[0],
                second_landmark=rows[-1],
                check=self._add_check(check),
                preposition=PREPOSITIONS.index(relation.preposition),
                negated=relation.negated,
                has_verb=bool(relation.verb),
            )

    def _add_comparison(self, row: int, comparison: Comparison) -> None:
        for landmarks in _distribute(comparison.landmarks, is_binary=False):
            rows = [self._add_landmark(landmark, comparison.landmarks) for landmark in landmarks]
            self._add_record(
                "comparisons",
                entity=row,
                landmark=rows[0],
                second_landmark=rows[-1],
                comparator=COMPARATORS.index(comparison.comparator),
                negated=comparison.negated,
            )

    def _add_grid_lines(self, row: int, lines: GridLines, is_column: bool) -> None:
        self.grid_lines.append(lines)
        self._add_record(
            "grids",
            entity=row,
            is_column=is_column,
            is_reversed=lines.origin in ("bottom", "front", "right"),
            is_middle=lines.origin == "middle",
            negated=lines.negated,
        )

    def _add_landmark(self, landmark: Entity, stated: Sequence[Entity]) -> int:
        """Add the union of the operands of `landmark`, unless `_distribute` separated them.

        Exclusions inherit their parent's relations, so rows are reused to keep the graph small.
        """
        if id(landmark) not in self._landmark_rows:
            row = self._landmark_rows[id(landmark)] = self._add_entity(landmark)
            if not _is_distributed(stated):
                for operand in list(_iter_operands(landmark))[1:]:
                    self._add_record("unions", entity=row, other=self._add_entity(operand, row))
        return self._landmark_rows[id(landmark)]

    def _add_check(self, check: Check) -> int:
        self.checks.append(check)
        return len(self.checks) - 1

    def _add_record(self, table: str, **record: int) -> None:
        """Append `record`, and raise its entity's level above the entities that it reads."""
        self._records[table].append(record)
        entities = self._records["entities"]
        owner = entities[record["entity"]]
        for field in record.keys() & {"landmark", "second_landmark", "other"}:
            owner["level"] = max(owner["level"], entities[record[field]]["level"] + 1)

    def _merge_compound(self, entity: Entity) -> Entity:
        """Join a compound that the parser split: a "hard hat" is not a hat that is hard."""
        for last in entity.modifiers[-1:]:
            compound = f"{last.text} {entity.noun}"
            is_plain = last.kind == "attribute" and not last.negated
            if is_plain and compound in self._compounds and last.text not in BASIC_COLOR_BY_WORD:
                return replace(entity, noun=compound, modifiers=entity.modifiers[:-1])
        return entity

    def _exclude_negated_labels(self, entity: Entity) -> Entity:
        """Rewrite "that is not a cup" as "except the cups", if a label says which those are."""
        negated = [
            modifier
            for modifier in entity.modifiers
            if modifier.negated
            and modifier.kind == "attribute"
            and modifier.text not in BASIC_COLOR_BY_WORD
            and self._has_label(modifier.text)
        ]
        exclusions = [Entity(modifier.text, count=ALL) for modifier in negated]
        modifiers = tuple(modifier for modifier in entity.modifiers if modifier not in negated)
        return replace(entity, modifiers=modifiers, exclusions=(*entity.exclusions, *exclusions))

    def _extract_size_zone(self, entity: Entity) -> tuple[Entity, Selector | None]:
        """Return `entity` and its zone. Among labeled boxes, "small" is a zone, not a modifier."""
        for modifier in entity.modifiers if not entity.zone else ():
            size = SIZE_SELECTOR_BY_WORD.get(modifier.text)
            is_plain = modifier.kind == "attribute" and not modifier.negated
            if size and is_plain and self._has_label(entity.noun):
                others = tuple(other for other in entity.modifiers if other != modifier)
                return replace(entity, modifiers=others), size
        return entity, entity.zone


def _describe_entity(entity: Entity, zone: Selector | None) -> dict[str, int]:
    """Return the columns of `EntityTable` that depend only on `entity`."""
    is_ranked = _is_ranked(entity)
    # In "the two cups that are not on the left", the count is not the selector's.
    has_group = is_ranked and (
        entity.count == ALL or (entity.selector_negated and entity.count > 1)
    )
    is_whole_set = entity.count > 1 and (has_group or not is_ranked)
    last_rank = max(entity.listed_ranks, default=entity.rank + max(entity.count, 1) - 1)
    has_side = any(side in f"{entity.selector} {zone}" for side in ("left", "right"))
    set_size = entity.set_size or (entity.count if is_whole_set and not has_group else 0)
    return {
        "level": 0,
        "is_root": False,
        "selector": 0 if has_group else SELECTOR_NAMES.index(entity.selector),
        "selector_negated": entity.selector_negated and not has_group,
        "zone": SELECTOR_NAMES.index(zone),
        "has_group": has_group,
        "group": SELECTOR_NAMES.index(entity.selector) if has_group else 0,
        "group_negated": entity.selector_negated and has_group,
        "is_ranked": is_ranked,
        "is_other": entity.is_other,
        "first_rank": min(entity.rank, _MAX_INTEGER),
        "last_rank": min(last_rank, _MAX_INTEGER),
        "count": min(entity.count, _MAX_INTEGER),
        "set_size": min(set_size, _MAX_INTEGER),
        "is_unverified": (entity.has_possessive and has_side)
        or (entity.count == ALL and entity.rank > 1),
    }


def _is_flag(field: str) -> bool:
    return field.startswith(("is_", "has_")) or field.endswith("negated")


def _is_ranked(entity: Entity) -> bool:
    return bool(entity.selector) or any(
        relation.preposition in _RANKING_PREPOSITIONS for relation in entity.relations
    )


def _iter_operands(entity: Entity) -> Iterator[Entity]:
    yield entity
    for conjunct in entity.conjuncts:
        yield from _iter_operands(conjunct)


def _is_distributed(landmarks: Sequence[Entity]) -> bool:
    return len(landmarks) == 1 and landmarks[0].conjunction == "and"


def _distribute(landmarks: Sequence[Entity], is_binary: bool) -> list[Sequence[Entity]]:
    """Split "left of the cup and the plate" into one predicate for each operand."""
    if not _is_distributed(landmarks):
        return [landmarks]
    operands = list(_iter_operands(landmarks[0]))
    return [operands] if is_binary else [[operand] for operand in operands]


def _exclude_negated_rankings(entity: Entity) -> Entity:
    """Rewrite "not nearest to the plate" as "except the one nearest to the plate".

    A plural with a negated ordinal, "the cups that are not second", is rewritten likewise.
    """
    if entity.selector_negated and entity.count == ALL and entity.rank > 1:
        exclusions = (
            *entity.exclusions,
            Entity(entity.noun, selector=entity.selector, rank=entity.rank),
        )
        entity = replace(
            entity, selector=None, selector_negated=False, rank=1, exclusions=exclusions
        )
    negated = [r for r in entity.relations if r.negated and r.preposition in _RANKING_PREPOSITIONS]
    excluded = [Entity(entity.noun, relations=(replace(r, negated=False),)) for r in negated]
    relations = tuple(r for r in entity.relations if not any(r is other for other in negated))
    return replace(entity, relations=relations, exclusions=(*entity.exclusions, *excluded))


def _inherit_filters(excluded: Entity, parent: Entity) -> Entity:
    """Rank an exclusion among its parent's candidates: "the red cups except the leftmost"."""
    excluded = replace(excluded, noun=excluded.noun or parent.noun)
    if not _is_ranked(excluded):
        return excluded
    relations = [r for r in parent.relations if r.preposition not in _RANKING_PREPOSITIONS]
    return replace(
        excluded,
        modifiers=(*parent.modifiers, *excluded.modifiers),
        relations=(*relations, *excluded.relations),
        comparisons=(*parent.comparisons, *excluded.comparisons),
        row=excluded.row or parent.row,
        column=excluded.column or parent.column,
        zone=excluded.zone or parent.zone,
    )
