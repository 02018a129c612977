"""Correction of misspelled words that are one edit away from exactly one likely word."""

from collections.abc import Callable, Iterator
from functools import cache
from string import ascii_lowercase

from refexp.language.en.dictionary import load_word_frequencies
from refexp.language.en.inflection import pluralize_word
from refexp.language.en.lexicon import get_grammar_words, get_section_entries
from refexp.language.en.numbers import NUMBER_WORDS
from refexp.language.tokenization import Shape, Word

_KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_VOWELS = "aeiouy"
_MIN_RARE_WORD_LENGTH = 6  # of a word that is corrected to one outside the grammar


def correct_spelling(words: list[Word], is_in_vocabulary: Callable[[str], bool]) -> list[Word]:
    """Replace the `text` of each misspelled word. Quotations and names are left unchanged."""
    return [
        word._replace(text=_correct_word(word.text, is_in_vocabulary))
        if word.shape == Shape.PLAIN or (index == 0 and word.shape == Shape.CAPITALIZED)
        else word
        for index, word in enumerate(words)
    ]


def _correct_word(word: str, is_in_vocabulary: Callable[[str], bool]) -> str:
    likely_words = _get_likely_words()
    is_ascii_word = word.isascii() and word.isalpha()
    if len(word) < 3 or not is_ascii_word or word in likely_words or is_in_vocabulary(word):
        return word
    tiers = list(_generate_edits(word))
    candidates = next(filter(None, (edits & likely_words for edits in tiers)), set())
    if not candidates and len(word) >= _MIN_RARE_WORD_LENGTH:
        edits = tiers[0] | tiers[1]
        candidates = {e for e in edits if is_in_vocabulary(e) and e in load_word_frequencies()}
    if len(candidates) > 1:  # "gren" is more probably a color than "grin"
        candidates &= _get_operator_words()
    if candidates & NUMBER_WORDS:  # "eigth" may be "eight" or "eighth", so it is left unparsed
        candidates |= set().union(*tiers) & NUMBER_WORDS
    # The dictionary is consulted last, because loading it takes longer than a parse.
    is_misspelled = len(candidates) == 1 and word not in load_word_frequencies()
    return candidates.pop() if is_misspelled else word


def _generate_edits(word: str) -> Iterator[set[str]]:
    """Yield the sets of words within one edit of `word`, the most probable typing error first."""
    splits = [(word[:index], word[index:]) for index in range(len(word))]
    transposed = {a + b[1] + b[0] + b[2:] for a, b in splits if len(b) > 1}
    undoubled = {a + b[1:] for a, b in splits if a.endswith(b[0])}
    yield transposed | undoubled | {a + b[0] + b for a, b in splits if a}
    yield {a + letter + b for a, b in (*splits[1:], (word, "")) for letter in ascii_lowercase}
    if len(word) > 3:
        substituted = {a + c + b[1:] for a, b in splits if a for c in _get_confusable_letters(b[0])}
        yield substituted | {a + b[1:] for a, b in splits[1:-1] if len(word) > 4}


def _get_confusable_letters(letter: str) -> str:
    row = next(row for row in _KEYBOARD_ROWS if letter in row)
    index = row.index(letter)
    return row[max(0, index - 1) : index + 2] + _VOWELS * (letter in _VOWELS)


@cache
def _get_likely_words() -> frozenset[str]:
    nouns = get_section_entries("thing", "container", "support", "vehicle", "animal", "part")
    return get_grammar_words() | NUMBER_WORDS | {pluralize_word(noun) for noun in nouns}


@cache
def _get_operator_words() -> frozenset[str]:
    return NUMBER_WORDS | get_section_entries("basic colour", "frequent word")
