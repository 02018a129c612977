"""The canonical wording of a parse tree, in the full and the short style."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from refexp.language.en.inflection import pluralize, singularize
from refexp.language.en.lexicon import is_in_section
from refexp.language.en.modifiers import get_function_form
from refexp.language.en.numbers import spell_cardinal, spell_ordinal
from refexp.language.en.selectors import SIZES
from refexp.structures.parse_tree import (
    ALL,
    LAYOUT_SELECTORS,
    Comparison,
    Entity,
    GridLines,
    Modifier,
    Relation,
)

POSITION_WORDS = frozenset((
    "left", "right", "top", "bottom", "middle", "center", "centre", "front", "back", "leftmost",
    "rightmost", "upper", "lower", "topmost", "foreground", "background", "corner", "above",
    "below", "first", "second", "third", "fourth", "fifth", "sixth",
))  # fmt: skip
_ARTICLES = ("the", "a", "an", "his", "her", "its")
_LINK_WORDS = ("in", "on", "at", "with", "wearing", "holding", "from", "to", "of")
_POSITION_PREPOSITIONS = {"left": "on", "right": "on", "middle": "in"}  # any other is "at"
_LAYOUT_POSITIONS = {
    "center": "closest to the center",
    "off center": "farthest from the center",
    "edge": "closest to the edge",
    "corner": "in the corner",
    "end": "at the ends",
}
_COMPARISONS = {
    "same_size": "the same size as {}",
    "same_row": "in the same row as {}",
    "same_column": "in the same column as {}",
    "nearer": "closer to {} than to {}",
    "farther": "farther from {} than from {}",
}
_PREPOSITIONS = {
    "left_of": "to the left of",
    "right_of": "to the right of",
    "just_left_of": "directly left of",
    "just_right_of": "directly right of",
    "nearest": "closest to",
    "farthest": "farthest from",
}


def is_person(noun: str) -> bool:
    return any(is_in_section(form, "common person", "person") for form in (noun, singularize(noun)))


def render_phrase(entity: Entity, *, full: bool = True) -> str:
    """Return "the red mug on the left" if `full`, and "left red mug" otherwise."""
    operands = (entity, *entity.conjuncts)
    if entity.conjunction == "list":
        return " . ".join(_render_operand(replace(e, count=1), full=False) for e in operands)
    first = _render_operand(entity, full=full)
    rest = (render_phrase(conjunct, full=full) for conjunct in entity.conjuncts)
    return f" {entity.conjunction} ".join((first, *rest))


def _render_operand(entity: Entity, *, full: bool) -> str:
    noun, article = entity.noun or "one", "the " * full
    attributes = [m for m in entity.modifiers if m.kind == "attribute"]
    words = [modifier.text for modifier in attributes if not modifier.negated]
    head = noun if entity.count == 1 else pluralize(noun)
    # The color of a person is that of their clothes.
    words = [head, "in", *words] if words and is_person(noun) else [*words, head]
    is_ranked = entity.rank > 1 or bool(entity.listed_ranks)
    ordinals = _render_ordinals(entity.ranks or (entity.rank,)) if is_ranked else ""
    side = (entity.selector or "").replace("_", " ")
    position = _LAYOUT_POSITIONS.get(side) or f"{_POSITION_PREPOSITIONS.get(side, 'at')} the {side}"
    if entity.selector and not entity.selector_negated:
        if entity.selector in (*SIZES, "medium"):
            words = [ordinals, side, *words]
        elif entity.selector in LAYOUT_SELECTORS:
            words += [ordinals, position]
        elif is_ranked:
            words = [ordinals, *words, f"from {article}{side}"]
        elif full or entity.count != 1:
            words.append(position if full else position.replace(" the ", " "))
        else:
            words.insert(0, side)
    elif not entity.selector:
        words.insert(0, ordinals)
    if entity.set_size:
        words.append(f"of the {spell_cardinal(entity.set_size)}")
    if entity.zone:
        axis = "column" if entity.zone in ("left", "right") else "row"
        words.append(f"in {article}{entity.zone} {axis}")
    for axis, lines in (("row", entity.row), ("column", entity.column)):
        words += [_render_lines(lines, axis, article)] if lines else []
    words += [_render_clause(m) for m in entity.modifiers if m.kind != "attribute"]
    words += [_render_relation(relation, full) for relation in entity.relations]
    words += [_render_comparison(comparison, full) for comparison in entity.comparisons]
    negated_texts = [modifier.text for modifier in attributes if modifier.negated]
    if entity.selector and entity.selector_negated:
        if is_ranked or entity.selector in SIZES:
            position = f"the {ordinals} {'from the ' * (entity.selector not in SIZES)}{side}"
        negated_texts.append(position)
    if negated_texts:
        verb = "is" if entity.count == 1 else "are"
        words.append(f"that {verb} not {' or '.join(negated_texts)}")
    if entity.exclusions:
        words += ["except", " and ".join(render_phrase(e, full=full) for e in entity.exclusions)]
    count = spell_cardinal(entity.count) if entity.count > 1 and not is_ranked else ""
    words = [
        "all the" if entity.count == ALL else article,
        "other" * entity.is_other,
        count,
        *words,
    ]
    return " ".join(" ".join(words).split())


def _render_ordinals(ranks: Sequence[int]) -> str:
    if len(ranks) > 2 and ranks[-1] - ranks[0] == len(ranks) - 1:
        return f"{spell_ordinal(ranks[0])} to {spell_ordinal(ranks[-1])}"
    return " and ".join(map(spell_ordinal, ranks))


def _render_lines(lines: GridLines, axis: str, article: str) -> str:
    lead = f"{'not ' * lines.negated}in {article}"
    if lines.ranks == (1,):
        return f"{lead}{lines.origin} {axis}"
    plural_suffix = "s" * (len(lines.ranks) > 1)
    return f"{lead}{_render_ordinals(lines.ranks)} {axis}{plural_suffix} from the {lines.origin}"


def _render_clause(modifier: Modifier) -> str:
    if modifier.kind == "text":
        return f'{"not " * modifier.negated}labelled "{modifier.text}"'
    return {"finite": "that ", "base": "you can "}.get(
        get_function_form(modifier), ""
    ) + modifier.text


def _render_comparison(comparison: Comparison, full: bool) -> str:
    template = _COMPARISONS.get(comparison.comparator, f"{comparison.comparator} than {{}}")
    landmarks = (render_phrase(landmark, full=full) for landmark in comparison.landmarks)
    return "not " * comparison.negated + template.format(*landmarks)


def add_articles(phrase: str) -> str:
    """Convert "man in red hat on left" to "the man in a red hat on the left"."""
    words = phrase.split()
    output_words = [] if words[0] in _ARTICLES else ["the"]
    for index, word in enumerate(words):
        if index and words[index - 1] in _LINK_WORDS and word not in _ARTICLES:
            noun_words = list(
                takewhile(lambda next_word: next_word not in _LINK_WORDS, words[index:])
            )
            if word in POSITION_WORDS and words[index : index + 2] != ["front", "of"]:
                output_words.append("the")
            elif (
                noun_words
                and is_in_section(noun_words[-1], "clothing", "thing")
                and not noun_words[-1].endswith("s")
            ):
                output_words.append("an" if word[0] in "aeiou" else "a")
        output_words.append(word)
    return " ".join(output_words)


def _render_relation(relation: Relation, full: bool) -> str:
    landmarks = " and ".join(render_phrase(landmark, full=full) for landmark in relation.landmarks)
    name = _PREPOSITIONS.get(relation.preposition, relation.preposition.replace("_", " "))
    if not full:
        name = name.removeprefix("to the ")
    if relation.negated:
        name = "without" if relation.preposition == "with" else f"that is not {name}"
    return f"{name} {landmarks}"
