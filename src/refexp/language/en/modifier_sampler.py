"""Random modifiers: attributes, printed text and functions."""

import re
from collections.abc import Callable, Mapping
from random import Random
from string import ascii_uppercase

from refexp.language.en.dictionary import load_open_classes, load_word_frequencies
from refexp.language.en.inflection import pluralize_word
from refexp.language.en.lexicon import sample_entry
from refexp.language.en.modifiers import Category, Clause
from refexp.language.en.ood_examples import sample_pseudoword
from refexp.structures.parse_tree import Modifier


def sample_weighted[T](weights: Mapping[T, float], rng: Random) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def sample_modifier(
    kind: str, rng: Random, sample_noun: Callable[[], str], *, is_target: bool, allow_size: bool
) -> Modifier:
    """Sample a modifier for a noun of `kind`. `sample_noun` gives a noun of a similar kind."""
    is_being = kind in ("person", "animal")
    weights = {
        "colour": 30 if kind == "person" else 52, "material": 0 if is_being else 8,
        "adjective": 18, "made adjective": 12, "nationality": 1, "pseudoword": 1.5,
        "size": 14 * allow_size, "category": 2 * is_target,
        "action": 16 if is_being else 2, "long action": 7 if is_being else 1.5,
        "made action": 13 if is_being else 5,
        "text": 4 if is_being else 14, "function": 0 if is_being else 4 * is_target,
    }  # fmt: skip
    negated = rng.random() < (0.11 if is_target else 0.04)
    match category := sample_weighted(weights, rng):
        case "colour":
            return Modifier(sample_color(rng), negated)
        case "text":
            return Modifier(_sample_printed_text(rng), negated and rng.random() < 0.4, "text")
        case "function":
            return sample_function(rng)
        case "pseudoword":
            return Modifier(sample_pseudoword(rng) + rng.choice(("", "", "y", "ish")), negated)
        case "category":
            return Modifier(Category(sample_noun()), rng.random() < 0.93)
    text = _fill_open_classes(sample_entry(category, rng), rng)
    return Modifier(Clause(text) if category == "made action" else text, negated)


def sample_color(rng: Random) -> str:
    color = sample_entry("basic colour" if rng.random() < 0.75 else "colour", rng)
    if rng.random() < 0.12 and " " not in color:
        return f"{sample_entry('shade', rng)} {color}"
    return f"{color} and {sample_entry('basic colour', rng)}" if rng.random() < 0.07 else color


def sample_function(rng: Random) -> Modifier:
    is_listed = rng.random() < 0.8
    verb = sample_entry("purpose verb", rng) if is_listed else _fill_open_classes("VERB", rng)
    stems = (verb.removesuffix("e"), verb + verb[-1], verb)
    gerund = max((stem + "ing" for stem in stems), key=lambda w: load_word_frequencies().get(w, 0))
    forms = {f"to {verb}": 5, f"for {gerund}": 2, pluralize_word(verb): 2.5, verb: 2.5}
    text = sample_entry("purpose", rng).replace("VERB", sample_weighted(forms, rng))
    return Modifier(_fill_open_classes(text, rng).replace(" 's", "'s"), kind="function")


def _fill_open_classes(text: str, rng: Random) -> str:
    return re.sub("[A-Z]+", lambda match: rng.choice(load_open_classes()[match[0].lower()]), text)


def _sample_printed_text(rng: Random) -> str:
    def sample_number() -> str:
        return str(rng.randint(0, rng.choice((12, 99, 99, 999, 3000, 99999))))

    def sample_letters() -> str:
        return "".join(rng.choices(ascii_uppercase, k=rng.randint(1, 4)))

    def sample_word() -> str:
        if rng.random() < 0.3:
            return sample_pseudoword(rng)
        if rng.random() < 0.5:
            return _fill_open_classes(rng.choice(("NOUN", "NOUN", "VERB", "ADJECTIVE")), rng)
        return sample_entry(rng.choice(("brand", "scene", "stuff", "adjective", "colour")), rng)

    match sample_weighted({"number": 24, "code": 12, "slogan": 18, "brand": 10, "words": 36}, rng):
        case "number":
            return sample_number()
        case "code":
            parts = [sample_letters(), sample_number(), sample_letters()]
            start, end = rng.choice(((0, 1), (0, 2), (0, 2), (1, 3), (0, 3)))
            return rng.choice(("", "", " ")).join(parts[start:end])
        case "words":
            words = [sample_word() for _ in range(rng.choice((1, 1, 1, 2, 2, 3)))]
            if rng.random() < 0.1:
                words.insert(rng.choice((0, len(words))), sample_number())
            text = " ".join(words)
        case section:
            text = sample_entry(section, rng)
    return rng.choice((str.lower, str.upper, str.title, str.title))(text)
