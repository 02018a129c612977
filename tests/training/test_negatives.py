from random import Random

from hypothesis import given
from hypothesis import strategies as st

from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD
from refexp.training.negatives import corrupt_phrase

CATEGORIES = ["cup", "dog", "wine glass"]
WORDS = st.lists(st.sampled_from(["left", "gray", "navy", "red", "cup", "dog", "guy"]), min_size=1)


@given(WORDS, st.sampled_from([CATEGORIES, []]), st.integers(0, 999))
def test_corrupt_phrase_changes_one_word_and_keeps_position_words(words, categories, seed):
    corrupted = corrupt_phrase(words, categories, Random(seed))
    assert corrupted.count("left") == words.count("left") and all(
        " " not in word for word in corrupted
    )
    if len(corrupted) == len(words):
        ((original, replacement),) = [
            pair for pair in zip(words, corrupted, strict=True) if pair[0] != pair[1]
        ]
        # "Grey" for "gray" would still be true, and so might a noun that the phrase already has.
        assert (
            BASIC_COLOR_BY_WORD[replacement] != BASIC_COLOR_BY_WORD[original]
            if original in BASIC_COLOR_BY_WORD
            else replacement in categories and replacement not in words
        )
    else:
        assert BASIC_COLOR_BY_WORD.keys().isdisjoint(words)
        assert (corrupted[0] in BASIC_COLOR_BY_WORD and corrupted[1:] == words) or corrupted[
            :-1
        ] == [*words, "with", "a"]
