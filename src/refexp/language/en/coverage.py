"""Word coverage: which words of a phrase its parse tree does not account for.

A word outside the tree's nodes is accounted for only if the grammar uses it to express an operator
that the tree has. So whatever the network predicts, a word that the grammar lacks is reported.
"""

from functools import cache
from itertools import pairwise

from refexp.language.en.lexicon import (
    CONTENT_SECTIONS,
    get_section_entries,
    get_template_words,
    load_sections,
)
from refexp.language.en.numbers import get_word_value
from refexp.language.en.selectors import OPPOSITE
from refexp.language.tagging import NOUN_ROLES, Role, Tagging
from refexp.language.tokenization import PAUSE, POSSESSIVE
from refexp.structures.parse_tree import Entity

_CUE_PREFIX = "cue "
_FRAME_DETERMINERS = ("the", "this", "my")  # "in THE photo"
# Each file of templates/ that expresses operators. `_collect_operators` returns these names too.
_OPERATOR_TEMPLATES = (
    "selectors", "grid", "relations", "comparisons", "coordination", "attribute", "text",
    "function", "determiners",
)  # fmt: skip


def find_unparsed_words(tagging: Tagging, target: Entity, consumed: set[int]) -> tuple[str, ...]:
    """Return the unaccounted words as typed. `consumed` has the positions in the tree's nodes."""
    operators = _collect_operators(target)
    texts = ["", *(word.text for word in tagging.words), ""]
    bigrams = [" ".join(pair) for pair in pairwise(texts)]
    if not get_section_entries("reversing word", "reversing pair").isdisjoint((*texts, *bigrams)):
        operators |= {OPPOSITE[name] for name in operators & OPPOSITE.keys()}
    operator_words = [get_template_words(name) for name in _OPERATOR_TEMPLATES if name in operators]
    numbers = {value for entity in target.walk() for value in (entity.rank, entity.count)}
    first, last = min(consumed, default=len(texts)), max(consumed, default=0)

    is_target_first = bool(consumed) and tagging.get_entity_position(first) == 0
    is_target_first = is_target_first and tagging.tags[first].role in (Role.NOUN, Role.MODIFIER)

    def is_accounted_for(position: int) -> bool:
        text, role = texts[position], tagging.tags[position].role
        if position in consumed or text in (PAUSE, POSSESSIVE, *get_section_entries("article")):
            return True
        if role not in (Role.OTHER, Role.SAME, Role.ANYTHING):
            return False
        if not get_section_entries("idiom").isdisjoint(bigrams[position - 1 : position + 1]):
            return True
        if position < first and text in ("not", "neither") and is_target_first:
            return False  # No tree negates its own target: "neither the cup nor the spoon".
        is_undescribed = all(tag.role in NOUN_ROLES for tag in tagging.tags[position + 1 :])
        is_unspecified = bigrams[position - 1] == "but one" and is_undescribed
        if is_unspecified and any(entity.exclusions for entity in target.walk()):
            return False  # "All but one" does not say which to exclude.
        if text in _load_cues():
            return not operators.isdisjoint(_load_cues()[text])
        if text in get_section_entries("stop word", "proform"):
            return True
        if (value := get_word_value(text)) is not None:
            return value in numbers
        is_outside = not first < position < last or texts[position - 1] in (PAUSE, "i")
        is_frame = is_outside and text in get_template_words("requests")
        if (
            text in get_section_entries(*CONTENT_SECTIONS)
            and texts[position - 1] not in _FRAME_DETERMINERS
        ):
            # "Water the plant" is a request, but "water bottle" and "pink label" are not.
            following = texts[position + 1]
            is_frame &= following in get_template_words("determiners") | get_section_entries(
                "stop word"
            )
        return is_frame or any(text in words for words in operator_words)

    return tuple(
        word.surface
        for position, word in enumerate(tagging.words, start=1)
        if not is_accounted_for(position)
    )


def _collect_operators(target: Entity) -> set[str]:
    """Return the names of the operators in the tree, as lists/coverage.txt refers to them."""
    operators = {"determiners"}
    for entity in target.walk():
        lines = [line for line in (entity.row, entity.column) if line]
        operators.update((entity.selector or "").split("_"), (entity.zone or "",))
        operators.update(line.origin for line in lines)
        operators.update(relation.preposition for relation in entity.relations)
        operators.update(comparison.comparator for comparison in entity.comparisons)
        operators.update(modifier.kind for modifier in entity.modifiers)
        negatable = (entity.modifiers, entity.relations, entity.comparisons, lines)
        has_negation = any(node.negated for nodes in negatable for node in nodes)
        has_negation |= entity.selector_negated or bool(entity.exclusions)
        flags = {
            "selectors": entity.selector or entity.zone or entity.rank > 1,
            "grid": lines or entity.zone,
            "relations": entity.relations,
            "comparisons": entity.comparisons,
            "coordination": entity.conjuncts or has_negation,
            "negation": has_negation,
            "other": entity.is_other,
            "or": entity.conjunction == "or",
        }
        operators.update(name for name, is_present in flags.items() if is_present)
    return operators


@cache
def _load_cues() -> dict[str, set[str]]:
    """Return, for each cue word, the operators of which the tree must have at least one."""
    cues: dict[str, set[str]] = {}
    for name, words in load_sections().items():
        if name.startswith(_CUE_PREFIX):
            for word in words:
                cues.setdefault(word, set()).update(name.removeprefix(_CUE_PREFIX).split())
    return cues
