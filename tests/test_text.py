import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refexp import limits
from refexp.errors import InputError, LimitError
from refexp.text import check_new_words, check_phrases, tokenize


@pytest.mark.parametrize(
    "typed", ["The WOMAN's t-shirt!", "the woman ' s t - shirt", "the woman\u2019s\u00a0T shirt\n"]
)
def test_tokenize_normalizes_case_and_punctuation(typed):
    assert tokenize(typed) == ["the", "womans", "t", "shirt"]


@given(st.text())
def test_tokens_are_nonempty_without_whitespace(text):
    words = tokenize(text)
    assert " ".join(words).split() == words


def test_other_scripts_keep_their_words():
    assert tokenize("बाईं ओर, Weiße 左边cup") == ["बाईं", "ओर", "weiße", "左", "边", "cup"]


@pytest.mark.parametrize("container", [tuple, iter, np.array, pd.Series, pd.Index, pd.Categorical])
def test_check_phrases_accepts_any_container(container):
    checked = check_phrases(container(["red cup", "café"]))
    assert checked == ["red cup", "café"] and {type(phrase) for phrase in checked} == {str}


@pytest.mark.parametrize(
    ("phrases", "cause"),
    [
        ("red cup", "a list or one column, not str"),
        (None, "not NoneType"),
        (np.array("red cup"), "one column"),
        (pd.DataFrame({"phrase": ["red cup"]}), "not DataFrame"),
        (pd.Series(["red cup", None], index=[7, 3]), "phrase 1 must be text"),
        (itertools.repeat("cup"), "limit of 256"),
    ],
)
def test_check_phrases_rejects_invalid_containers(phrases, cause):
    with pytest.raises(InputError, match=cause):
        check_phrases(phrases)


def test_the_words_of_a_call_are_limited():
    full = ["cup " * (limits.WORDS // limits.PHRASES)] * limits.PHRASES
    assert check_phrases(full) == full
    with pytest.raises(LimitError, match="4,097 words, over the limit of 4,096"):
        check_phrases([*full[1:], full[0] + "mug"])


def test_a_new_word_counts_once():
    new = [f"w{number}" for number in range(limits.NEW_WORDS)]
    check_new_words(new * 2)
    with pytest.raises(LimitError, match=r"129 different words .* limit of 128"):
        check_new_words([*new, "zorblax"])
