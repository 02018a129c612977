"""Size adjectives, and the selector whose order each one names."""

from refexp.structures.parse_tree import Selector

_WORDS: dict[Selector, str] = {
    "largest": "big large huge giant bigger larger",
    "smallest": "small little tiny smaller",
    "tallest": "tall taller",
    "shortest": "short shorter",
    "widest": "wide wider",
    "narrowest": "narrow narrower",
}
SIZE_SELECTOR_BY_WORD = {word: name for name, words in _WORDS.items() for word in words.split()}
