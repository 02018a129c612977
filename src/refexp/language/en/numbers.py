"""English cardinal and ordinal numbers, between words and values."""

import re
from collections.abc import Sequence

_UNITS = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten",
    "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen",
    "nineteen",
)  # fmt: skip
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = {"million": 1_000_000, "thousand": 1000, "hundred": 100}
_IRREGULAR_ORDINALS = {
    "one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth",
    "nine": "ninth", "twelve": "twelfth",
}  # fmt: skip
_DIGITS = re.compile(r"([0-9]{1,9})(st|nd|rd|th)?")  # more digits would overflow 32 bits


def _convert_to_ordinal(word: str) -> str:
    return _IRREGULAR_ORDINALS.get(word) or re.sub("y$", "ie", word) + "th"


_CARDINALS = (
    {word: value for value, word in enumerate(_UNITS)}
    | {word: 10 * value for value, word in enumerate(_TENS, start=2)}
    | _SCALES
)
_ORDINALS = {_convert_to_ordinal(word): value for word, value in _CARDINALS.items()}
_ORDINALS |= {"forth": 4, "penultimate": 2}
_VALUES = _CARDINALS | _ORDINALS | {"dozen": 12}
NUMBER_WORDS = frozenset(_VALUES)


def get_word_value(word: str) -> int | None:
    """Return the value of one number word, such as "twelfth", "12" or "12th"; otherwise None."""
    return int(match[1]) if (match := _DIGITS.fullmatch(word)) else _VALUES.get(word)


def is_ordinal(word: str) -> bool:
    return word in _ORDINALS or bool((match := _DIGITS.fullmatch(word)) and match[2])


def read_number(words: Sequence[str]) -> tuple[int, int]:
    """Return the value and the word count of the longest number at the start of `words`.

    The word count is 0 if there is no number. "Twenty first third" gives (21, 2).
    """
    if words and (match := _DIGITS.fullmatch(words[0])):
        return int(match[1]), 1
    total = group = length = 0
    limit = float("inf")  # the next additive word must be below this value
    for index, word in enumerate(words):
        if word == "and" and length == index > 0 and words[index - 1] in _SCALES:
            continue
        if (value := _VALUES.get(word)) is None:
            break
        if (value >= 100 or word == "dozen") and group < value:
            group, limit = max(group, 1) * value, value if value >= 100 else 0
            if value > 100:
                total, group = total + group, 0
        elif value < limit and value < 100:
            group, limit = group + value, 10 if value >= 20 else 0
        else:
            break
        length = index + 1
        if word in _ORDINALS:
            break
    return total + group, length


def spell_cardinal(value: int) -> str:
    """Return `value` in words: 121 gives "one hundred twenty one"."""
    if value < len(_UNITS):
        return _UNITS[value]
    name, scale = next(((n, s) for n, s in _SCALES.items() if value >= s), ("", 10))
    count, remainder = divmod(value, scale)
    head = f"{spell_cardinal(count)} {name}" if name else _TENS[count - 2]
    return f"{head} {spell_cardinal(remainder)}" if remainder else head


def spell_ordinal(value: int) -> str:
    """Return `value` as an ordinal in words: 21 gives "twenty first"."""
    *words, last = spell_cardinal(value).split()
    return " ".join([*words, _convert_to_ordinal(last)])


def abbreviate_ordinal(value: int) -> str:
    """Return `value` as an ordinal in digits: 21 gives "21st"."""
    return f"{value}{spell_ordinal(value)[-2:]}"
