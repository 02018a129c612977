"""The interface of a language."""

from random import Random
from typing import Protocol

from refexp.language.decoding import TagScores
from refexp.language.tokenization import Word
from refexp.structures.parse_tree import Entity, Parse


class Tagger(Protocol):
    """The network that a language parses with."""

    def score_words(self, words: list[Word]) -> TagScores: ...

    def is_in_vocabulary(self, word: str) -> bool:
        """Return whether the pretrained encoder has `word` as a single token."""


class Language(Protocol):
    def parse_phrase(self, phrase: str, tagger: Tagger) -> Parse:
        """Parse any text. Each content word is in the tree or in `Parse.unparsed_words`."""

    def generate_phrase(self, entity: Entity, rng: Random | None = None) -> str:
        """Return the canonical wording of `entity`, or a random wording if `rng` is given."""
