"""A batch of phrases as tensors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from refexp.modeling.text.vocabulary import END, SPECIAL_WORDS, UNKNOWN, Vocabulary


class Packing:
    """Orders tokens step by step, longest phrase first, so that an LSTM skips all padding."""

    def __init__(self, lengths: Sequence[int]) -> None:
        order = np.argsort(-np.asarray(lengths), kind="stable")
        is_active = np.arange(max(lengths))[:, None] < np.asarray(lengths)[order]  # (T, P)
        steps, ranks = is_active.nonzero()
        self.sizes: list[int] = is_active.sum(1).tolist()  # phrases still running at each step
        self.order = torch.as_tensor(order)  # (P,)
        self.rows = torch.as_tensor(order[ranks])  # (tokens,) each token's phrase
        self.steps = torch.as_tensor(steps)  # (tokens,) and its position
        self._starts = torch.as_tensor(np.cumsum([0, *self.sizes]))
        self._ranks = torch.as_tensor(np.argsort(order))

    def token(self, rows: Tensor, steps: Tensor) -> Tensor:
        """Return the packed index of the token of phrase `rows` at position `steps`."""
        return self._starts[steps] + self._ranks[rows]

    def pack(self, padded: Tensor) -> Tensor:
        """(P, T, ...) -> (tokens, ...)"""
        return padded.flatten(0, 1).index_select(0, self.rows * len(self.sizes) + self.steps)

    def unpack(self, packed: Tensor) -> Tensor:
        """(tokens, ...) -> (P, T, ...), zero at padding."""
        padded = packed.new_zeros(len(self.order), len(self.sizes), *packed.shape[1:])
        return padded.index_put((self.rows, self.steps), packed)


@dataclass(frozen=True)
class PhraseBatch:
    """P phrases about B images. Each closes with END, which counts towards its length."""

    ids: Tensor  # (P, T) index in the output vocabulary, or UNKNOWN
    vectors: Tensor  # (tokens, D) aligned word vectors, in the packing's order
    lengths: Tensor  # (P,)
    image: Tensor  # (P,) which of the B images it is about
    slot: Tensor  # (P,) its position among that image's phrases
    slots: int
    style: Tensor  # (P,) index in STYLES, which only the speaker reads
    packing: Packing

    @classmethod
    def encode(
        cls,
        sentences: Sequence[Sequence[str]],
        vocabulary: Vocabulary,
        *,
        images: Sequence[int] | None = None,
        styles: Sequence[int] | None = None,
        unseen: Mapping[str, Tensor] | None = None,
    ) -> Self:
        terminated = [(*sentence, SPECIAL_WORDS[END]) for sentence in sentences]
        lengths = [len(sentence) for sentence in terminated]
        by_length = sorted(terminated, key=len, reverse=True)
        words = [s[step] for step in range(max(lengths)) for s in by_length if step < len(s)]
        packing = Packing(lengths)
        ids = torch.tensor([vocabulary.ids.get(word, UNKNOWN) for word in words])
        images = images or [0] * len(terminated)
        slot_counts: Counter[int] = Counter()
        slots = []
        for image in images:
            slots.append(slot_counts[image])
            slot_counts[image] += 1
        return cls(
            ids=packing.unpack(ids),
            vectors=vocabulary.lookup(words, unseen),
            lengths=torch.tensor(lengths),
            image=torch.tensor(images),
            slot=torch.tensor(slots),
            slots=max(slots) + 1,
            style=torch.tensor(styles or [0] * len(terminated)),
            packing=packing,
        )

    @property
    def mask(self) -> Tensor:
        """(P, T) False at padding."""
        return torch.arange(self.ids.shape[1], device=self.ids.device) < self.lengths[:, None]

    def by_image(self, values: Tensor, images: int) -> Tensor:
        """(P, ...) -> (B, S, ...), so that one matmul scores an image's phrases and regions."""
        grouped = values.new_zeros(images, self.slots, *values.shape[1:])
        return grouped.index_put((self.image, self.slot), values)

    def by_phrase(self, grouped: Tensor) -> Tensor:
        """(B, S, ...) -> (P, ...)"""
        return grouped.flatten(0, 1).index_select(0, self.image * self.slots + self.slot)

    def gather_regions(self, values: Tensor, regions: Tensor) -> Tensor:
        """Gather `values` (B, N, ...) at each phrase's `regions` (P, C) -> (P, C, ...)."""
        flat = (self.image[:, None] * values.shape[1] + regions).flatten()
        return values.flatten(0, 1).index_select(0, flat).unflatten(0, regions.shape)
