"""Hard constraints on a predicted tagging, for the choices that the tagged words determine.

The network decides which words form an entity and what role each has. The direction of counting
then follows from those words, as the value of a number does.
"""

from itertools import pairwise

from refexp.language.en.lexicon import get_section_entries
from refexp.language.en.links import OUTWARD_SELECTORS
from refexp.language.en.numbers import is_ordinal
from refexp.language.en.selectors import OPPOSITE
from refexp.language.tagging import NOUN_ROLES, Role, Tagging

_INDEX_ROLES = (Role.RANK, Role.ROW, Role.COLUMN)
_NEXT_TO_LAST = ["next", "to", "last"]
_AXIS_ROLES = {"row": Role.ROW, "column": Role.COLUMN}


def apply_constraints(tagging: Tagging) -> None:
    """Correct the tags and traits of `tagging` in place."""
    texts = ["", *(word.text for word in tagging.words), "", ""]
    _constrain_number_roles(tagging, texts)
    for entity in tagging.traits:
        positions = [
            position
            for position, tag in enumerate(tagging.tags)
            if position
            and tagging.get_entity_position(position) == entity
            and tag.role in (Role.OTHER, Role.RANK)
        ]
        _constrain_penultimate(tagging, texts, entity, positions)
        _constrain_direction(tagging, texts, entity, positions)
        _remove_selector_from_noun(tagging, texts, entity, positions)


def _constrain_number_roles(tagging: Tagging, texts: list[str]) -> None:
    """Give an index the role of the word that it modifies: "ROW 2", "second COLUMN"."""
    tags = tagging.tags
    for position, tag in enumerate(tags):
        if tag.role not in _INDEX_ROLES:
            continue
        if not is_ordinal(texts[position]):
            role = _AXIS_ROLES.get(texts[position - 1], tag.role)
        elif position + 1 < len(tags) and tags[position + 1].role in NOUN_ROLES:
            role = Role.RANK
        else:
            role = _AXIS_ROLES.get(texts[position + 1], tag.role)
        tags[position] = tag._replace(role=role)


def _constrain_penultimate(
    tagging: Tagging, texts: list[str], entity: int, positions: list[int]
) -> None:
    """Set the rank for the ordinals of value 2 that count from the end."""
    traits, tags = tagging.traits[entity], tagging.tags
    for position in positions:
        start = position - 2 if texts[position - 2 : position + 1] == _NEXT_TO_LAST else position
        is_penultimate = start < position or texts[position] == "penultimate"
        if is_penultimate and tags[start].role in (Role.OTHER, Role.UNPARSED, Role.RANK):
            owner = tags[start].owner if tags[start].is_head else entity
            tags[start] = tags[start]._replace(role=Role.RANK, owner=owner)
            if traits["selector"] in (None, "left"):
                traits["selector"] = "bottom" if traits["column"] else "right"


def _remove_selector_from_noun(
    tagging: Tagging, texts: list[str], entity: int, positions: list[int]
) -> None:
    """Keep one word from being both the selector and a part of the noun: "the TOP box"."""
    tags, selector = tagging.tags, tagging.traits[entity]["selector"]
    other_words = {texts[position] for position in positions}
    if other_words <= get_section_entries("article", "stop word", "row word", "column word"):
        for position, (tag, following) in enumerate(pairwise(tags)):
            is_in_compound = tag.role == Role.NOUN and following.role in NOUN_ROLES
            if is_in_compound and tag.owner == entity and texts[position] == selector:
                tags[position] = tag._replace(role=Role.OTHER)


def _constrain_direction(
    tagging: Tagging, texts: list[str], entity: int, positions: list[int]
) -> None:
    """Set the selector of `entity`, whose operator words are at `positions`."""
    traits, tags = tagging.traits[entity], tagging.tags
    lines = get_section_entries("row word", "column word", "plural row word", "plural column word")
    # In "farthest from the cup on the left", "farthest" is the preposition of this entity.
    is_distance = traits.get("link") in ("farthest", "farther")
    reversals = [
        position
        for position in positions
        if texts[position] in get_section_entries("reversing word")
        and not (is_distance and texts[position].startswith(("far", "fur")))
        and lines.isdisjoint(texts[position + 1 : position + 3])
    ]
    origins = {
        position: texts[position]
        for position in positions
        if texts[position] in OPPOSITE and "from" in texts[max(0, position - 2) : position]
    }
    for reversal in reversals:
        previous = [text for text in texts[max(0, reversal - 3) : reversal] if text != "the"][-2:]
        if len(previous) == 2 and is_ordinal(previous[0]) and previous[1] in ("and", "or"):
            if any(tags[p].role == Role.RANK and reversal - 3 <= p < reversal for p in positions):
                traits["last_conjunction"] = previous[1]  # "the first and last cup"
                traits["selector"], traits["count"] = next(iter(origins.values()), None), 1
            return
        for position, side in origins.items():
            if position > reversal and traits["selector"] == side:  # "last from the right"
                traits["selector"] = OPPOSITE[side]
                return
    is_bare_ordinal = any(tags[position].role == Role.RANK for position in positions) and all(
        tags[position].role == Role.RANK
        or texts[position] in get_section_entries("article", "stop word", "proform")
        for position in positions
    )
    if is_bare_ordinal and not traits["row"] and not traits["column"]:
        for child, link in tagging.traits.items():  # "the second cup left of the plate"
            if child and tags[child].owner == entity and not link["link_negated"]:
                traits["selector"] = OUTWARD_SELECTORS.get(link["link"], traits["selector"])
