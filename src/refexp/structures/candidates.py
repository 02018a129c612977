"""The candidate boxes of an image, before features are pooled from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

GIVEN = "given"  # the origin of the caller's own boxes


class DensePredictions(NamedTuple):
    """Outputs of the open-vocabulary detector and the class heads at T patches."""

    boxes: Tensor  # (T, 4) normalized
    keys: Tensor  # (T, E + 1)
    salience: Tensor  # (T,) maximum logit over all names
    classes: Tensor  # (T, K)


@dataclass(frozen=True)
class Candidates:
    boxes: Tensor  # (N, 4) pixels
    scores: Tensor  # (N,) objectness, from 0 to 1
    labels: tuple[str | None, ...]  # the class that its source gave it, if any
    origin: str  # the source's name
    label_weight: float = 1.0  # times the score: the label's weight against the probe's prediction
    prominent: int | None = None  # the listener reads only this many, the first; None for all
    # indexes to describe; None: the most confident prominent
    objects: tuple[int, ...] | None = None
    dense: DensePredictions | None = None  # the open detector's predictions for the image

    @classmethod
    def given(cls, boxes: Tensor, labels: Sequence[str | None] | None = None) -> Self:
        label_tuple = (None,) * len(boxes) if labels is None else tuple(labels)
        return cls(boxes, boxes.new_ones(len(boxes)), label_tuple, GIVEN)

    def __len__(self) -> int:
        return len(self.boxes)

    def prominent_indexes(self) -> range:
        return range(len(self))[: self.prominent]

    def select(self, indexes: Sequence[int]) -> Self:
        """Return the candidates at `indexes`, all marked prominent."""
        rows = torch.tensor(indexes, dtype=torch.long, device=self.boxes.device)
        labels = tuple(self.labels[index] for index in indexes)
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=labels,
            prominent=None,
            objects=None,
        )
