"""A model's known words, the subset that the speaker can output, and its categories."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from refexp.config.vision import Pretrained
from refexp.files import write_json

END, UNKNOWN = 0, 1  # END also starts a sentence
SPECIAL_WORDS = ("<end>", "<unknown>")
OTHER_CATEGORY = "<other>"
FILES = ("vocabulary.json", "vocabulary.safetensors")
_WORD_LISTS = ("words", "output_words", "categories", "banned_words")


class Vocabulary:
    """`output_words` and `categories` index trained weights, so fine-tuning only appends."""

    def __init__(
        self,
        *,
        words: Sequence[str],
        output_words: Sequence[str],
        categories: Sequence[str],
        banned_words: Sequence[str],
        text_tower: Pretrained | None,
        vectors: Tensor,
        center: Tensor,
    ) -> None:
        self.words = list(words)
        # SPECIAL_WORDS first; a word's position here is its id
        self.output_words = list(output_words)
        self.categories = list(categories)  # OTHER_CATEGORY first
        self.banned_words = list(banned_words)  # output words that were banned after training
        self.text_tower = text_tower
        self.vectors = vectors.half()  # (words, D) centered unit vectors; D is 0 with no tower
        self.center = center  # (D,)
        self.ids = {word: index for index, word in enumerate(self.output_words)}
        self._rows = {word: row for row, word in enumerate(self.words, start=1)}
        self._table = F.pad(self.vectors.float(), (0, 0, 1, 0))  # row 0 is for missing words

    def __contains__(self, word: str) -> bool:
        return word in self._rows

    @property
    def aligned(self) -> bool:
        """Whether words share a space with regions."""
        return self.text_tower is not None

    def normalize_vectors(self, raw: Tensor) -> Tensor:
        """Center, normalize and round the text tower's output, to match the stored vectors."""
        return F.normalize(raw - self.center, dim=-1).half().float()

    def lookup(self, words: Sequence[str], unseen: Mapping[str, Tensor] | None = None) -> Tensor:
        """(len(words), D); zero for a word that is neither known nor in `unseen`."""
        rows = torch.tensor([self._rows.get(word, 0) for word in words], dtype=torch.long)
        vectors = self._table.index_select(0, rows)
        for index, word in enumerate(words if unseen else ()):
            if unseen and word in unseen:
                vectors[index] = unseen[word]
        return vectors

    def save(self, directory: Path) -> None:
        fields = {name: getattr(self, name) for name in _WORD_LISTS}
        text_tower = self.text_tower and self.text_tower.model_dump()
        write_json(directory / FILES[0], fields | {"text_tower": text_tower})
        save_file({"vectors": self.vectors, "center": self.center}, directory / FILES[1])

    @classmethod
    def open(cls, directory: Path) -> Self:
        fields = json.loads((directory / FILES[0]).read_bytes())
        fields["text_tower"] = fields["text_tower"] and Pretrained(**fields["text_tower"])
        return cls(**fields | load_file(directory / FILES[1]))
