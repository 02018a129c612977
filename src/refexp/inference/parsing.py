"""Parsing of phrases that contain custom class names: "RBC", "7 of hearts", "left turn sign"."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count

from refexp.language.en.inflection import pluralize, singularize
from refexp.language.en.lexicon import get_grammar_words, load_sections
from refexp.structures.parse_tree import Entity, Parse


def parse_with_names(parse: Callable[[str], Parse], phrase: str, names: Collection[str]) -> Parse:
    """Parse `phrase`, and keep each of `names` that it contains as one noun.

    The parser was not trained on `names`. If it splits or respells one, the phrase is parsed again
    with a common noun as a placeholder for that name.
    """
    result, text = parse(phrase), unicodedata.normalize("NFKC", phrase)
    entities = list(result.target.walk())
    nouns = {singularize(entity.noun) for entity in entities}
    modifier_texts = [modifier.text for entity in entities for modifier in entity.modifiers]
    tree_words = set(" ".join((*nouns, *modifier_texts)).lower().split())
    placeholders, replaced = _generate_placeholders(text.lower()), {}
    for name in sorted(names, key=lambda candidate: (-len(candidate), candidate)):
        singular = singularize(name)
        is_intact_word = " " not in name and (
            singular in tree_words or singular in get_grammar_words() or name.isdigit()
        )
        if singular in nouns or is_intact_word:
            continue
        placeholder = None
        for form in dict.fromkeys([singular, name, pluralize(singular)]):
            pattern = r"(?i)(?<!\w){}(?!\w)".format(r"[\W_]+".join(map(re.escape, form.split())))
            if form.split()[0] in text.lower() and re.search(pattern, text):
                placeholder = placeholder or next(placeholders)
                replaced[placeholder] = singular
                inflected = placeholder if form == singular else pluralize(placeholder)
                text = re.sub(pattern, inflected, text)
    if replaced:
        result = parse(text)
        result = replace(
            result,
            target=_restore_names(result.target, replaced),
            unparsed_words=tuple(_restore_text(word, replaced) for word in result.unparsed_words),
        )
    is_custom_name = singularize(result.target.noun) in map(singularize, names)
    return replace(result, english_prob=1.0) if is_custom_name else result


def _generate_placeholders(text: str) -> Iterator[str]:
    """Yield any number of distinct nouns that do not occur in `text`."""
    nouns = chain(load_sections()["placeholder"], (f"widget{index}" for index in count()))
    return (noun for noun in nouns if noun not in text)


def _restore_text(text: str, names: Mapping[str, str]) -> str:
    return " ".join(names.get(singularize(word), word) for word in text.split(" "))


def _restore_names(entity: Entity, names: Mapping[str, str]) -> Entity:
    def restore_all(entities: tuple[Entity, ...]) -> tuple[Entity, ...]:
        return tuple(_restore_names(child, names) for child in entities)

    return replace(
        entity,
        noun=_restore_text(entity.noun, names),
        modifiers=tuple(replace(m, text=_restore_text(m.text, names)) for m in entity.modifiers),
        relations=tuple(replace(r, landmarks=restore_all(r.landmarks)) for r in entity.relations),
        comparisons=tuple(
            replace(c, landmarks=restore_all(c.landmarks)) for c in entity.comparisons
        ),
        exclusions=restore_all(entity.exclusions),
        conjuncts=restore_all(entity.conjuncts),
    )
