"""The interface of a frozen object detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from refexp.structures.image_features import Patches


class Detections(NamedTuple):
    """M boxes, before any threshold or suppression that depends on the queries."""

    boxes: Tensor  # (M, 4) normalized to the image
    scores: Tensor  # (M, Q) probability that each box matches each query


class Detector[StateT](Protocol):
    def encode_image(self, image: Image.Image) -> StateT:
        """Run the part of the network that does not depend on a query."""

    def detect_objects(self, state: StateT, queries: Sequence[str]) -> Detections:
        """Score the boxes in `state` against each of `queries`, without modifying `state`."""


class PatchDetector(ABC):
    """An open-vocabulary `Detector` whose logit is the product of a patch's key and a query.

    Only such a detector can be `features.open_detector`: training and the composer read stored
    keys, so the image must be encoded without the text.
    """

    @abstractmethod
    def encode_image(self, image: Image.Image) -> Patches: ...

    @abstractmethod
    def embed_queries(self, texts: Sequence[str]) -> Tensor:
        """Return unit query vectors (len(texts), E), on the CPU."""

    @torch.no_grad()
    def detect_objects(self, state: Patches, queries: Sequence[str]) -> Detections:
        keys = state.keys.float()
        if not queries:
            return Detections(state.boxes, keys[:, :0])
        logits = F.linear(keys[:, :-1], self.embed_queries(queries).to(keys.device)) + keys[:, -1:]
        return Detections(state.boxes, logits.sigmoid())


def build_patch_keys(embeddings: Tensor, shift: Tensor, raw_scale: Tensor) -> Tensor:
    """Fold OWL's logit, (cosine + shift) * (elu(raw_scale) + 1), into keys (T, E + 1)."""
    return torch.cat([F.normalize(embeddings, dim=-1), shift], dim=-1) * (F.elu(raw_scale) + 1)


def convert_center_boxes(boxes: Tensor) -> Tensor:
    """(..., 4) center and size -> corners."""
    center, size = boxes.chunk(2, dim=-1)
    return torch.cat([center - size / 2, center + size / 2], dim=-1)
