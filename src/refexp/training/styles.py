"""Inferring the speaker style of each dataset's phrases."""

from collections import defaultdict
from collections.abc import Sequence

from refexp.language.en.rendering import POSITION_WORDS
from refexp.records import Record
from refexp.results import STYLES
from refexp.text import tokenize

_SAMPLE_SIZE = 2_000
_FULL_WORDS = 7  # on average. RefCOCOg has 8.4, and the other two 3.6
# Of a dataset's phrases. RefCOCO+ banned position words, and two thirds of RefCOCO's have them.
_MAX_POSITION_FRACTION = 0.2


def infer_styles(records: Sequence[Record]) -> dict[str, int]:
    """Map each `Phrase.source` to an index in STYLES. A single dataset has the default style."""
    texts = defaultdict(list)
    for phrase in (phrase for record in records if record.image for phrase in record.phrases):
        texts[phrase.source].append(phrase.text)
    return (
        {s: _infer_style(source_texts[:_SAMPLE_SIZE]) for s, source_texts in texts.items()}
        if len(texts) > 1
        else {}
    )


def _infer_style(texts: Sequence[str]) -> int:
    sentences = list(map(tokenize, texts))
    if sum(map(len, sentences)) >= _FULL_WORDS * len(sentences):
        return STYLES.index("full")
    position_count = sum(not POSITION_WORDS.isdisjoint(sentence) for sentence in sentences)
    return STYLES.index(
        "appearance" if position_count < _MAX_POSITION_FRACTION * len(sentences) else "short"
    )
