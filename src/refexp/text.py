"""Phrase tokenization and per-call phrase limits."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

import regex

from refexp import limits
from refexp.errors import InputError, LimitError

# RefCOCO spells "woman's" as "womans" and RefCOCOg as "woman ' s"; users type "woman's".
_APOSTROPHE = regex.compile(r" ['\u2019] (?=(?:s|t|re)\b)|['\u2019]")
# Chinese and Japanese have no spaces, so each of their characters is a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\p{{L}}\p{{N}}]\p{{M}}*)+")
_limits_new_words = ContextVar("limits_new_words", default=True)


def tokenize(phrase: str) -> list[str]:
    """Split `phrase` into lowercase NFKC-normalized words, dropping punctuation."""
    normalized = unicodedata.normalize("NFKC", phrase).lower()
    return _WORD.findall(_APOSTROPHE.sub("", normalized))


def get_natural_sort_key(text: str) -> str:
    """Return a key that sorts the numbers in `text` by value: frame2 before frame10."""
    return regex.sub(r"\d+", lambda number: number[0].zfill(20), text)


def check_phrases(phrases: object) -> list[str]:
    """Validate the type, length and count of `phrases`, and return them as plain strings."""
    if (
        not isinstance(phrases, Iterable)
        or isinstance(phrases, str | bytes | Mapping)
        or getattr(phrases, "ndim", 1) != 1  # Iterating a DataFrame yields column names.
    ):
        raise InputError(f"phrases must be a list or one column, not {type(phrases).__name__}")
    phrase_list = list(islice(phrases, limits.PHRASES + 1))
    if len(phrase_list) > limits.PHRASES:
        raise LimitError(f"the phrases are over the limit of {limits.PHRASES} a call")
    checked = [
        check_text(phrase, "the phrase" if len(phrase_list) == 1 else f"phrase {index}")
        for index, phrase in enumerate(phrase_list)
    ]
    word_count = sum(len(tokenize(phrase)) for phrase in checked)
    if word_count > limits.WORDS:
        raise LimitError(
            f"the phrases have {word_count:,} words, over the limit of {limits.WORDS:,} a call"
        )
    return checked


def check_text(text: object, name: str) -> str:
    """Validate one phrase or label. `name` identifies it in the error message."""
    if not isinstance(text, str):
        raise InputError(f"{name} must be text, not {type(text).__name__}")
    if len(text) > limits.PHRASE_CHARACTERS:
        raise LimitError(
            f"{name} has {len(text)} characters, over the limit of {limits.PHRASE_CHARACTERS}"
        )
    if not text.strip():
        raise InputError(f"{name} is empty")
    return str(text)


def check_new_words(new_words: Collection[str]) -> None:
    """Raise LimitError if `new_words` would need too many text encoder passes.

    `new_words` are the words and nouns that the bundle does not store, cached or not, so that
    the result does not depend on earlier calls.
    """
    if _limits_new_words.get() and (count := len(set(new_words))) > limits.NEW_WORDS:
        raise LimitError(
            f"{count:,} different words and names are new to this model, over the limit of "
            f"{limits.NEW_WORDS} a call; ask in several calls"
        )


@contextmanager
def allow_new_words() -> Iterator[None]:
    """Disable `check_new_words` in this context, for batch jobs that need no latency bound."""
    token = _limits_new_words.set(False)
    try:
        yield
    finally:
        _limits_new_words.reset(token)
