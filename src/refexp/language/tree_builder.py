"""Conversion of a tagging into a parse tree."""

from collections import defaultdict
from dataclasses import replace
from itertools import takewhile
from typing import Any

from refexp.language.en.inflection import singularize_word
from refexp.language.en.lexicon import VERB_SECTIONS, get_section_entries
from refexp.language.en.numbers import read_number
from refexp.language.en.selectors import OPPOSITE
from refexp.language.tagging import EXCLUSION, NOUN_ROLES, NUMBER_ROLES, Role, Tagging
from refexp.language.tokenization import PAUSE, POSSESSIVE
from refexp.structures.parse_tree import (
    COMPARATORS,
    CONJUNCTIONS,
    PREPOSITIONS,
    Comparison,
    Entity,
    GridLines,
    Modifier,
    ModifierKind,
    Relation,
)

_MAX_RANGE_LENGTH = 10_000  # The end of a longer range is reported as unparsed.
_MODIFIER_ROLES: dict[Role, tuple[bool, ModifierKind]] = {
    Role.MODIFIER: (False, "attribute"),
    Role.CONTINUED: (False, "attribute"),
    Role.NEGATED: (True, "attribute"),
    Role.TEXT: (False, "text"),
    Role.NEGATED_TEXT: (True, "text"),
    Role.FUNCTION: (False, "function"),
}
_INDEX_ROLES = (Role.RANK, Role.ROW, Role.COLUMN)  # an entity may have several of each
_BINARY_LINKS = ("between", "nearer", "farther")


def build_tree(tagging: Tagging) -> tuple[Entity, set[int]]:
    """Return the tree, and the positions of the words that its nodes contain."""
    builder = _TreeBuilder(tagging)
    return builder.build_entity(0), builder.consumed


class _TreeBuilder:
    def __init__(self, tagging: Tagging) -> None:
        self.tagging, self.tags, self.traits = tagging, tagging.tags, tagging.traits
        self.texts = ["", *(word.text for word in tagging.words)]
        self.consumed: set[int] = set()
        # Each of these is keyed by the position of an entity.
        self.nouns: dict[int, list[str]] = defaultdict(list)
        self.verbs: dict[int, list[str]] = defaultdict(list)
        self.modifiers: dict[int, list[Modifier]] = defaultdict(list)
        self.numbers: dict[int, dict[Role, list[int]]] = defaultdict(dict)
        self.children: dict[int, list[int]] = defaultdict(list)
        self.possessed: set[int] = set()
        self._last_numbers: list[int] = []
        for position in range(1, len(self.tags)):
            if position in self.traits:
                self.children[self.tags[position].owner].append(position)
            if position not in self.consumed:
                self._read_word(position)

    def _read_word(self, position: int) -> None:
        tag, text = self.tags[position], self.texts[position]
        entity = self.tagging.get_entity_position(position)
        if tag.role in NOUN_ROLES:
            is_pronoun = text in get_section_entries("person pronoun")
            noun = "person" if is_pronoun else singularize_word(text) if tag.inflected else text
            self.nouns[entity].append(noun)
            self.consumed.add(position)
        elif tag.role in _MODIFIER_ROLES:
            self._read_modifier(position, entity)
        elif tag.role in NUMBER_ROLES:
            self._read_number(position, entity)
        elif tag.role == Role.VERB:
            is_landmark = self.traits[entity].get("link") in PREPOSITIONS
            if is_landmark and text in get_section_entries(*VERB_SECTIONS):
                self.verbs[entity].append(text)
            else:  # No preposition stands for an unknown verb, so it must be verified visually.
                subject = self.tags[entity].owner if is_landmark else entity
                self.modifiers[subject].append(Modifier(text))
            self.consumed.add(position)
        elif text in ("his", "her", "its", "their") and not self.nouns[entity]:
            self.possessed.add(entity)

    def _read_modifier(self, start: int, entity: int) -> None:
        negated, kind = _MODIFIER_ROLES[self.tags[start].role]
        end = start
        for position in range(start + 1, len(self.tags)):
            is_hyphenated = kind == "text" and self.texts[position - 1] == "-"  # "555-0123"
            if self.tags[position].role == Role.CONTINUED or is_hyphenated:
                end = position
            elif kind == "attribute" or self.texts[position] not in (PAUSE, POSSESSIVE, "-"):
                break
        texts = self.texts[start : end + 1]
        text = " ".join(texts).replace(f" {POSSESSIVE}", POSSESSIVE)
        if kind == "text":
            first, *rest = self.tagging.words[start - 1 : end]
            text = first.surface + "".join(word.separator + word.surface for word in rest)
            value, length = read_number(texts)
            if self.texts[start - 1] == "number" and length == len(texts) and text.isalpha():
                text = str(value)  # "number seven" is printed as 7
        self.modifiers[entity].append(Modifier(text, negated, kind))
        self.consumed.update(range(start, end + 1))

    def _read_number(self, start: int, entity: int) -> None:
        """Consume the number at `start`, unless it is zero or the entity has no use for it."""
        role, numbers = self.tags[start].role, self.numbers[entity]
        span = takewhile(lambda p: self.tags[p].role == role, range(start, len(self.tags)))
        texts = [self.texts[position] for position in span]
        is_next_to_last = self.texts[start : start + 3] == ["next", "to", "last"]
        value, length = (2, 1) if is_next_to_last else read_number(texts)
        if not value or (role in numbers and role not in _INDEX_ROLES):
            return
        if role in (Role.ROW_COUNT, Role.COLUMN_COUNT) and value > _MAX_RANGE_LENGTH:
            return
        if role == Role.RANGE_END:
            previous = self._last_numbers
            if not previous or not 0 < value - previous[-1] <= _MAX_RANGE_LENGTH:
                return
            previous.extend(range(previous[-1] + 1, value + 1))
        else:
            numbers.setdefault(role, []).append(value)
            self._last_numbers = numbers[role] if role in _INDEX_ROLES else []
        self.consumed.update(range(start, start + length))

    def _get_children(self, position: int, *links: str) -> list[int]:
        return [child for child in self.children[position] if self.traits[child]["link"] in links]

    def _find_donor(self, position: int) -> int | None:
        """Return the later operand whose noun an elided entity shares: "the red or blue CUP"."""
        if not self.tags[position].elided:
            return None
        candidates = self._get_children(position, *CONJUNCTIONS, EXCLUSION)
        if self.traits[position].get("link") in CONJUNCTIONS:
            candidates += self._get_children(self.tags[position].owner, *CONJUNCTIONS)
        return next((p for p in candidates if p > position and self.nouns[p]), None)

    def _resolve_noun(self, position: int) -> str:
        tag = self.tags[position]
        if self.nouns[position] or not (tag.elided or tag.role == Role.SAME):
            return " ".join(self.nouns[position])
        if donor := self._find_donor(position):
            return " ".join(self.nouns[donor])
        is_operand = self.traits[position].get("link") in (*CONJUNCTIONS, EXCLUSION)
        return self._resolve_noun(tag.owner if is_operand else 0) if position else ""

    def build_entity(self, position: int) -> Entity:
        traits, numbers = self.traits[position], self.numbers[position]
        children = {child: self.build_entity(child) for child in self.children[position]}
        relations: list[Relation] = []
        comparisons: list[Comparison] = []
        for child in self._get_children(position, *PREPOSITIONS, *COMPARATORS):
            link, negated = self.traits[child]["link"], self.traits[child]["link_negated"]
            if link in PREPOSITIONS:
                verb = " ".join(self.verbs[child])
                _append_link(relations, Relation(link, (children[child],), negated, verb), link)
            else:
                _append_link(comparisons, Comparison(link, (children[child],), negated), link)
        for comparison in comparisons[:]:
            if comparison.comparator in _BINARY_LINKS and len(comparison.landmarks) == 1:
                comparisons.remove(comparison)  # "closer to the plate", with no "than"
                is_nearer = comparison.comparator == "nearer"
                relations.append(
                    Relation(
                        "nearest" if is_nearer else "farthest",
                        comparison.landmarks,
                        comparison.negated,
                    )
                )
        entity = Entity(
            self._resolve_noun(position),
            tuple(self.modifiers[position]),
            zone=traits["zone"],
            relations=tuple(relations),
            row=_build_lines(traits, numbers, "row", Role.ROW, Role.ROW_COUNT),
            column=_build_lines(traits, numbers, "column", Role.COLUMN, Role.COLUMN_COUNT),
            comparisons=tuple(comparisons),
            exclusions=tuple(children[p] for p in self._get_children(position, EXCLUSION)),
            is_other=traits["is_other"],
            set_size=numbers.get(Role.SET_SIZE, [None])[0],
            has_possessive=position in self.possessed and bool(self.nouns[position]),
        )
        entity = _add_selection(entity, traits, numbers)
        if conjunction := traits.get("last_conjunction"):  # set by `apply_constraints`
            end: Any = OPPOSITE[entity.selector or "left"]
            last = replace(entity, selector=end, rank=1, count=1, listed_ranks=())
            entity = replace(entity, conjuncts=(last,), conjunction=conjunction)
        if not (operands := self._get_children(position, *CONJUNCTIONS)):
            return entity
        children[position] = entity
        first, *rest = (
            _share_constraints(children[p], children[donor])
            if (donor := self._find_donor(p)) in operands and donor
            else children[p]
            for p in (position, *operands)
        )
        conjunction = self.traits[operands[-1]]["link"]
        return replace(first, conjuncts=(*first.conjuncts, *rest), conjunction=conjunction)


def _append_link[T: (Relation, Comparison)](links: list[T], link: T, name: str) -> None:
    """Append `link`, or merge it into the previous link as the second of two landmarks."""
    if (
        name in _BINARY_LINKS
        and links
        and len((last := links[-1]).landmarks) == 1
        and name == (last.preposition if isinstance(last, Relation) else last.comparator)
    ):
        links[-1] = replace(last, landmarks=last.landmarks + link.landmarks)
        return
    links.append(link)


def _build_lines(
    traits: dict[str, Any], numbers: dict[Role, list[int]], axis: str, role: Role, count_role: Role
) -> GridLines | None:
    if not (traits[axis] or role in numbers or count_role in numbers):
        return None
    ranks = sorted(set(numbers.get(role, [1])))
    count = numbers.get(count_role, [1])[0]
    ranks += range(ranks[-1] + 1, ranks[0] + count)
    origin: Any = traits[axis] or ("top" if axis == "row" else "left")
    return GridLines(origin, tuple(ranks), traits[f"{axis}_negated"])


def _add_selection(
    entity: Entity, traits: dict[str, Any], numbers: dict[Role, list[int]]
) -> Entity:
    ranks = sorted(set(numbers.get(Role.RANK, [traits["rank"]])))
    count = len(ranks) if len(ranks) > 1 else traits["count"]
    is_consecutive = ranks[-1] - ranks[0] == len(ranks) - 1
    selector = traits["selector"]
    by_distance = any(link.preposition in ("nearest", "farthest") for link in entity.relations)
    if not (selector or by_distance) and (ranks != [1] or Role.RANK in numbers):
        selector = "top" if entity.column and not entity.row else "left"
    return replace(
        entity,
        selector=selector,
        rank=ranks[0],
        count=numbers.get(Role.COUNT, [count])[0],
        listed_ranks=() if is_consecutive else tuple(ranks),
        selector_negated=traits["selector_negated"] and selector is not None,
    )


def _share_constraints(entity: Entity, donor: Entity) -> Entity:
    """Distribute what surrounds a shared noun: "the first and last RED cup IN THE TOP ROW"."""
    if (entity.row or entity.column) and not (donor.row or donor.column):
        return entity  # "the top row and the red cup"
    return replace(
        entity,
        modifiers=entity.modifiers or donor.modifiers,
        relations=entity.relations or donor.relations,
        row=donor.row,
        column=donor.column,
    )
