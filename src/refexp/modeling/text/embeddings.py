"""Text embeddings from the detector and the backbone, and a stored bank of object names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from refexp.config.base import BaseConfig
from refexp.modeling.base import read_stored_config, save_tensors
from refexp.modeling.features.colors import COLORS

Embed = Callable[[Sequence[str]], Tensor]
FILE = "names.safetensors"
GENERIC_NOUN = "object"  # replaces the missing noun of "the red one"
_COLOR_PROMPT_NOUNS = ("object", "shirt", "car", "cup", "bird", "bag")
_CACHE_SIZE = 100_000


class _NameLists(BaseConfig):
    names: list[str]
    canonical_names: list[str]


class NameEmbeddings(NamedTuple):
    """The name bank: the competing names against which a noun's score is compared."""

    names: list[str]
    canonical_names: list[str]  # for each, the first of its synonyms
    queries: Tensor  # (K, E) the open detector's
    vectors: Tensor  # (K, D) the backbone's, centered
    color_queries: Tensor  # (colors, E) what each color adds to a noun's query
    color_vectors: Tensor  # (colors, D)

    @classmethod
    def embed(
        cls, names: Sequence[str], canonical_names: Sequence[str], queries: Embed, vectors: Embed
    ) -> Self:
        colored_queries = queries(
            [f"{color} {noun}" for color in COLORS for noun in _COLOR_PROMPT_NOUNS]
        )
        color_offsets = (
            colored_queries.unflatten(0, (len(COLORS), -1)) - queries(_COLOR_PROMPT_NOUNS)
        ).mean(1)
        return cls(
            list(names),
            list(canonical_names),
            queries(names),
            vectors(names),
            color_offsets,
            vectors(COLORS),
        )

    def save(self, directory: Path) -> None:
        config = _NameLists(names=self.names, canonical_names=self.canonical_names)
        tensors = {k: v.half() for k, v in self._asdict().items() if isinstance(v, Tensor)}
        save_tensors(directory / FILE, tensors, config)

    @classmethod
    def open(cls, directory: Path, device: torch.device) -> Self:
        config = read_stored_config(directory / FILE, _NameLists)
        tensors = {k: v.to(device).float() for k, v in load_file(directory / FILE).items()}
        return cls(config.names, config.canonical_names, **tensors)


class TextEmbedder:
    """Embeds any text, using the bank's rows where it has them.

    `queries` runs the detector's text tower, and `words` the backbone's.
    """

    def __init__(self, bank: NameEmbeddings, queries: Embed, words: Embed) -> None:
        self.bank, self._embed, self._words = bank, queries, words
        self.rows = {name: row for row, name in enumerate(bank.names)}
        self.center = bank.queries.mean(0)
        self.cache: dict[str, Tensor] = {}

    def embed_nouns(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return queries and vectors. A compound such as "box cutter" is embedded as a whole."""
        new_texts = [text for text in texts if text not in self.rows]
        new_vectors = dict(
            zip(new_texts, self._words(new_texts).to(self.center.device), strict=True)
        )
        vectors = [
            new_vectors[text] if text in new_vectors else self.bank.vectors[self.rows[text]]
            for text in texts
        ]
        return self.embed_queries(texts), torch.stack(vectors)

    def embed_queries(self, texts: Sequence[str]) -> Tensor:
        """Return the detector's queries (len(texts), E)."""
        cache = self.cache  # replaced whole when full, as threads may share it
        if len(cache) > _CACHE_SIZE:
            cache = self.cache = {}
        if new_texts := sorted({t for t in texts if t not in self.rows and t not in cache}):
            cache.update(zip(new_texts, self._embed(new_texts).to(self.center.device), strict=True))
        bank = self.bank.queries
        return torch.stack([bank[self.rows[t]] if t in self.rows else cache[t] for t in texts])

    def embed_vectors(self, texts: Sequence[str]) -> Tensor:
        """Return unit vectors (len(texts), D). A text outside the bank is the sum of its words."""
        parts = [[text] if text in self.rows else text.split() for text in texts]
        words = sorted(
            {part for text_parts in parts for part in text_parts if part not in self.rows}
        )
        vectors = dict(zip(words, self._words(words).to(self.center.device), strict=True))
        bank = self.bank.vectors
        rows = [
            torch.stack(
                [bank[self.rows[p]] if p in self.rows else vectors[p] for p in text_parts]
            ).sum(0)
            for text_parts in parts
        ]
        return F.normalize(torch.stack(rows), dim=-1)
