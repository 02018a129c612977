import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refexp.language.en.numbers import (
    abbreviate_ordinal,
    read_number,
    spell_cardinal,
    spell_ordinal,
)


@pytest.mark.parametrize(
    ("text", "value", "word_count"),
    [
        ("twelfth", 12, 1),
        ("twenty first", 21, 2),
        ("a", 0, 0),
        ("hundred and third", 103, 3),
        ("two thousand and forty", 2040, 4),
        ("three hundredth", 300, 2),
        ("two dozen", 24, 2),
        ("first second", 1, 1),
        ("three four", 3, 1),
        ("twenty twelve", 20, 1),
        ("five and six", 5, 1),
        ("112th 3", 112, 1),
        ("9" * 40, 0, 0),
    ],
)
def test_read_number(text, value, word_count):
    assert read_number(text.split()) == (value, word_count)


def test_ordinal_suffixes():
    actual = [abbreviate_ordinal(value) for value in (1, 2, 3, 11, 12, 22, 40, 113)]
    assert actual == ["1st", "2nd", "3rd", "11th", "12th", "22nd", "40th", "113th"]


@settings(derandomize=True)
@given(st.integers(1, 999_999_999))
def test_spelled_numbers_round_trip(value):
    for spell in (spell_cardinal, spell_ordinal, abbreviate_ordinal):
        words = spell(value).split()
        assert read_number(words) == (value, len(words))
