"""Conversion of words into the padded WordPiece sequences that the parser reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor

from refexp.language.tokenization import Shape, Word

_MAX_PIECES_PER_WORD = 8  # The encoder reads only these; the tree still gets the whole word.


class TokenBatch(NamedTuple):
    """B phrases of T word pieces and P positions: the target's, then one for each word."""

    ids: Tensor  # (B, T)
    attention_mask: Tensor  # (B, T), false for padding
    shapes: Tensor  # (B, T), the `Shape` of each piece's word
    starts: Tensor  # (B, P), the index of each position's first piece; 0 for padding


class WordPieceTokenizer:
    def __init__(self, path: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(path))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def has_token(self, word: str) -> bool:
        return self._tokenizer.token_to_id(word) is not None

    def encode_phrases(self, phrases: Sequence[list[Word]]) -> tuple[NDArray[Any], ...]:
        """Return the fields of a `TokenBatch`, as arrays that a worker process can send."""
        id_rows, shape_rows, start_rows = [], [], []
        for words in phrases:
            encoded = self._tokenizer.encode([word.text for word in words], is_pretokenized=True)
            first, *_, last = encoded.ids
            pieces: list[list[int]] = [[] for _ in words]
            for piece, word_index in zip(encoded.ids, encoded.word_ids, strict=True):
                if word_index is not None:
                    pieces[word_index].append(piece)
            ids, shapes, starts = [first], [int(Shape.PLAIN)], [0]
            for word, word_pieces in zip(words, pieces, strict=True):
                starts.append(len(ids))  # A word without pieces shares the next word's first.
                ids += word_pieces[:_MAX_PIECES_PER_WORD]
                shapes += [word.shape] * (len(ids) - len(shapes))
            id_rows.append([*ids, last])
            shape_rows.append([*shapes, Shape.PLAIN])
            start_rows.append(starts)
        padded_ids = _pad_rows(id_rows, -1)
        return padded_ids.clip(0), padded_ids >= 0, _pad_rows(shape_rows), _pad_rows(start_rows)


def _pad_rows(rows: Sequence[list[int]], fill_value: int = 0) -> NDArray[np.int64]:
    padded = np.full((len(rows), max(map(len, rows))), fill_value, np.int64)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return padded
