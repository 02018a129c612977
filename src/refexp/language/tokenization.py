"""The parser's word tokenizer. Unlike `text.tokenize`, it keeps punctuation, symbols and case."""

import unicodedata
from enum import IntEnum
from typing import NamedTuple

import regex

PAUSE, POSSESSIVE = ",", "'s"
_WORD = regex.compile(
    r"""
    's\b
    | [\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:'(?:t|m|d|re|ve|ll)\b)?
    | (?P<pause>[,;:.!?()]+)
    | (?P<dash>(?<=\d(?:st|nd|rd|th)?\ ?)\p{Pd}(?=\ ?\d))  # a range: "2-4"
    | (?=[\p{S}\#%&*@])\X  # an emoji or a symbol, with its modifiers
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_QUOTATION = regex.compile(r"""["\u201c][^"\u201c\u201d]+["\u201d]|(?<!\w)['\u2018][^']+'(?!\w)""")
_FORMAT_CHARACTER = regex.compile(r"\p{Cf}")  # such as a zero-width space
_SPACED_APOSTROPHE = regex.compile(r" ' (?=(?:s|t|re)\b)")  # as RefCOCOg writes it


class Shape(IntEnum):
    """Typographic evidence that the lower-case text of a word does not carry."""

    PLAIN = 0
    CAPITALIZED = 1
    UPPER_CASE = 2
    QUOTED = 3
    PERIOD = 4  # a `PAUSE` that separates the items of a list: "cup . spoon ."


class Word(NamedTuple):
    text: str  # lower case; `PAUSE` for any punctuation
    surface: str  # as typed
    separator: str = " "  # the characters between the previous word and this one
    shape: Shape = Shape.PLAIN


def tokenize_phrase(phrase: str) -> list[Word]:
    """Split `phrase` into words. Punctuation between two words is one `PAUSE`."""
    text = unicodedata.normalize("NFKC", phrase).replace("\u2019", "'")
    text = _SPACED_APOSTROPHE.sub("'", _FORMAT_CHARACTER.sub("", text)).strip()
    quotations = [range(*match.span()) for match in _QUOTATION.finditer(text) if match[0] != text]
    is_case_informative = any(part[0].islower() for part in text.split())
    words: list[Word] = []
    end = 0
    for match in _WORD.finditer(text):
        surface, shape = match[0], Shape.PLAIN
        if match["pause"]:
            if not words or words[-1].text == PAUSE:
                continue
            normalized, shape = PAUSE, Shape.PERIOD if surface == "." else Shape.PLAIN
        else:
            normalized = "-" if match["dash"] else "and" if surface == "&" else surface.lower()
            if any(match.start() in quotation for quotation in quotations):
                shape = Shape.QUOTED
            elif is_case_informative and surface != surface.lower():
                shape = Shape.UPPER_CASE if surface.isupper() else Shape.CAPITALIZED
        words.append(Word(normalized, surface, text[end : match.start()], shape))
        end = match.end()
    return words[:-1] if words and words[-1].text == PAUSE else words


def split_words(phrase: str) -> list[str]:
    """Return the lower-case text of each word of `phrase`."""
    return [word.text for word in tokenize_phrase(phrase)]


def is_symbol(word: str) -> bool:
    return word not in (PAUSE, POSSESSIVE) and not word[0].isalnum()
