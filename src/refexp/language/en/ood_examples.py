"""Out-of-distribution phrases, which the parser learns to classify as not English."""

from random import Random

from refexp.language.en.dictionary import load_foreign_words
from refexp.language.en.lexicon import get_grammar_words, sample_entry

_ADJECTIVE_FIRST = ("de", "nl")
_LANGUAGES = ("es", "fr", "de") * 3 + ("it", "pt", "nl")
_DICTIONARY_LANGUAGES = ("es", "fr", "de")
_MIN_PSEUDOWORD_LENGTH = 5  # A shorter one is too often a real word.


def sample_foreign_phrase(rng: Random) -> str:
    kind = rng.random()
    if kind < 0.15:
        return " ".join(rng.sample(sample_entry("other", rng).split(), rng.randint(1, 5)))
    if kind < 0.3:
        section = rng.choice(("zh word", "ja word"))
        return "".join(sample_entry(section, rng) for _ in range(rng.randint(1, 6)))
    language = rng.choice(_LANGUAGES)

    def sample_optional(part: str, probability: float) -> str:
        if rng.random() >= probability:
            return ""
        is_open_class = part in ("noun", "adjective") and language in _DICTIONARY_LANGUAGES
        if is_open_class and rng.random() < 0.6:
            return rng.choice(load_foreign_words(language))
        return sample_entry(f"{language} {part}", rng)

    def sample_noun_phrase() -> str:
        words = [sample_optional("noun", 1), sample_optional("adjective", 0.5)]
        words = words[::-1] if language in _ADJECTIVE_FIRST else words
        return " ".join([sample_optional("article", 0.8), *words])

    target, position = sample_noun_phrase(), sample_optional("place", 0.3)
    link = sample_optional("link", 0.45)
    return f"{target} {position} {link} {sample_noun_phrase() if link else ''}"


def sample_keyboard_noise(rng: Random) -> str:
    def sample_word() -> str:
        row, length = sample_entry("keyboard row", rng), rng.randint(4, 9)
        start = rng.randrange(len(row) - 3)
        return rng.choice(
            (row[start : start + length], "".join(rng.choices(row, k=length)), row[start] * length)
        )

    return " ".join(sample_word() for _ in range(rng.choice((1, 1, 2, 3))))


def sample_function_words(rng: Random) -> str:
    word_count = rng.choice((0, 1, 1, 2, 2, 3, 4, 5))
    return " ".join(sample_entry("function word", rng) for _ in range(word_count))


def sample_pseudoword(rng: Random) -> str:
    """Return a pronounceable word that is not English, such as "zorblax"."""
    while True:
        word = sample_entry("made up", rng)
        if len(word) >= _MIN_PSEUDOWORD_LENGTH and word not in get_grammar_words():
            return word
