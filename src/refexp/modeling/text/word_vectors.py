"""Any word's vector in the backbone's space: stored if known, else from the text tower."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor

from refexp.errors import InputError
from refexp.modeling.backbones.siglip_text import TextTower, load_text_tower
from refexp.modeling.pretrained import TOKENIZER, WEIGHTS, locate_model
from refexp.modeling.text.vocabulary import Vocabulary

_CACHE_SIZE = 10_000


class WordVectors:
    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self.vocabulary, self.device = vocabulary, device
        self.cache: dict[str, Tensor] = {}
        if vocabulary.text_tower:
            # Download now, so that a new word can later be embedded offline. If that fails, known
            # words still work, and the first unknown one reports the error.
            with suppress(InputError):
                locate_model(vocabulary.text_tower, (*WEIGHTS, TOKENIZER))

    @cached_property
    def text_tower(self) -> TextTower:
        """Loaded at the first unknown word, being larger than all other networks together."""
        assert self.vocabulary.text_tower is not None
        return load_text_tower(self.vocabulary.text_tower, self.device)

    def __call__(self, words: Sequence[str]) -> Tensor:
        """(len(words), D)"""
        return self.vocabulary.lookup(words, self.embed_unseen(words))

    def embed_unseen(self, words: Sequence[str]) -> dict[str, Tensor]:
        """Return the vectors of the `words` that are not in the vocabulary."""
        unknown_words = {word for word in words if word not in self.vocabulary}
        cache = self.cache  # replaced whole and never changed, as threads may share it
        unseen = {word: cache[word] for word in unknown_words if word in cache}
        if self.vocabulary.aligned and (new_texts := sorted(unknown_words.difference(unseen))):
            # Embed singly, or a cached vector would depend on the batch that first contained it.
            unseen |= {word: self.embed([word])[0] for word in new_texts}
            self.cache = unseen | (cache if len(cache) < _CACHE_SIZE else {})
        return unseen

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Return vectors (len(texts), D), embedding each text as a whole."""
        new_texts = [text for text in texts if text not in self.vocabulary]
        vectors = (
            list(self.vocabulary.normalize_vectors(self.text_tower(new_texts))) if new_texts else []
        )
        return self.vocabulary.lookup(texts, dict(zip(new_texts, vectors, strict=True)))
