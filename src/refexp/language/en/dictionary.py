"""Word lists from the frequency dictionaries of `pyspellchecker`, loaded on first use."""

from collections import Counter
from collections.abc import Mapping
from functools import cache

from spellchecker import SpellChecker

from refexp.language.en.inflection import pluralize_word, singularize_word
from refexp.language.en.lexicon import get_grammar_words

_MIN_FREQUENCY = 60  # The dictionary gives 50 to each word that its corpus lacks.
_FOREIGN_WORD_COUNT = 15_000
_ADJECTIVE_SUFFIXES = ("ish", "ous", "ive", "ful", "less", "able", "ical", "ic")


@cache
def load_word_frequencies() -> Mapping[str, int]:
    return SpellChecker().word_frequency.dictionary


@cache
def load_open_classes() -> dict[str, list[str]]:
    """Return the words that the grammar lacks, by the part of speech that their forms suggest.

    With these, the parser learns to tag a word by its context and not from a closed list.
    """
    known = load_word_frequencies()

    def has_form(word: str, suffix: str) -> bool:
        return any(stem + suffix in known for stem in (word, word[:-1], word + word[-1]))

    classes: dict[str, list[str]] = {}
    for word in sorted(known.keys() - get_grammar_words()):
        if known[word] < _MIN_FREQUENCY or len(word) < 4 or not (word.isalpha() and word.isascii()):
            continue
        if word.endswith("ing"):
            name = "gerund" if word[:-3] + "ed" in known else ""
        elif word.endswith("ed"):
            name = "participle" if word[:-2] + "ing" in known else ""
        elif word.endswith("ly"):
            name = "adverb" if word[:-2] in known else ""
        elif word.endswith(_ADJECTIVE_SUFFIXES) or word[:-1] + "iest" in known:
            name = "adjective" if word + "s" not in known else ""
        elif word + "s" in known and singularize_word(pluralize_word(word)) == word:
            name = "verb" if has_form(word, "ing") and has_form(word, "ed") else "noun"
        else:
            name = ""
        if name:
            classes.setdefault(name, []).append(word)
    return classes


@cache
def load_foreign_words(language: str) -> list[str]:
    """Return the frequent words of `language` that are not English words too."""
    english = load_word_frequencies()
    frequent = Counter(SpellChecker(language).word_frequency.dictionary).most_common(
        _FOREIGN_WORD_COUNT
    )
    return [word for word, _ in frequent if word.isalpha() and word not in english]
