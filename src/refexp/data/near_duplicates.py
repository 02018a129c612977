"""Detection of re-encoded and resized copies of an image.

Re-encoding spreads a small error over the whole image, whereas an object that moves between two
frames of a fixed camera leaves a large error in one region. So two images are copies if the mean
difference of their thumbnails is small, and the peak difference is not far above the mean.
"""

import base64
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from refexp.data.neighbors import find_neighbor_pairs
from refexp.errors import InputError
from refexp.images import get_encoder_checksum, open_image

_THUMBNAIL_SIDE, _COARSE_SIDE = 48, 16
# Each tolerance is `constant + scale / cell_side` in 8-bit levels, where `cell_side` is the number
# of pixels along one thumbnail cell of the smaller image. They cover JPEG down to quality 30.
_MEAN_TOLERANCE = (2, 10)
_PEAK_TOLERANCE = (3, np.array([80, 130, 130]))  # Y, Cb, Cr; chroma is usually subsampled.
# Encoding again at the same size and settings changes little more than the rounding.
_SAME_ENCODING_PEAK_TOLERANCE = 1.5
_PEAK_TO_MEAN_RATIO = 6
# Relative to the standard deviation, so that two faint images do not match for being faint.
_MAX_RELATIVE_MEAN = 0.3
_MAX_COARSE_RMS = 12  # Neighbors that differ by more at 16 x 16 are not compared.
# A copy whose margin between two candidate originals is below this fraction of their distance
# could be of either. The expected margin is 1.
_MIN_MARGIN = 0.4


@dataclass(frozen=True)
class ImageSignature:
    thumbnail: NDArray[np.uint8]  # (channels, side, side): YCbCr, or only Y in a perceptual hash
    encoding: tuple[int, int, int]  # width, height and encoder checksum

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return None if `path` cannot be decoded, which validation reports."""
        try:
            image, checksum = open_image(path), get_encoder_checksum(path)
        except InputError:
            return None
        thumbnail = image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR).convert("YCbCr")
        return cls(np.asarray(thumbnail).transpose(2, 0, 1).copy(), (*image.size, checksum))

    @classmethod
    def parse_hash(cls, perceptual_hash: str) -> Self:
        width, height, checksum, pixels = perceptual_hash.split()
        luma = np.frombuffer(base64.b64decode(pixels), np.uint8)
        return cls(
            luma.reshape(1, _COARSE_SIDE, _COARSE_SIDE), (int(width), int(height), int(checksum))
        )

    def format_hash(self) -> str:
        """Return the encoding and the 16 x 16 luma as about 360 characters."""
        luma = self.downsample().thumbnail[0]
        return " ".join([*map(str, self.encoding), base64.b64encode(luma.tobytes()).decode()])

    def downsample(self) -> Self:
        channels = [
            Image.fromarray(channel).reduce(len(channel) // _COARSE_SIDE)
            for channel in self.thumbnail
        ]
        return replace(self, thumbnail=np.stack([np.asarray(channel) for channel in channels]))

    @property
    def area(self) -> int:
        return self.encoding[0] * self.encoding[1]

    @cached_property
    def contrast(self) -> float:
        return float(self.thumbnail.std(axis=(1, 2), dtype=np.float32).max())

    def compute_distance(self, other: Self) -> float:
        """Return the sum of squared differences between the thumbnails."""
        return float(np.square(self.thumbnail.astype(np.float32) - other.thumbnail).sum())

    def is_copy_of(self, other: Self) -> bool:
        errors = np.abs(self.thumbnail.astype(np.int16) - other.thumbnail)
        errors = errors.reshape(len(errors), -1)  # (channels, cells)
        means = errors.sum(1, dtype=np.int32) / errors.shape[1]
        cell_side = math.sqrt(min(self.area, other.area) / errors.shape[1])
        peak_tolerance = (
            _SAME_ENCODING_PEAK_TOLERANCE
            if self.encoding == other.encoding
            else _PEAK_TOLERANCE[0] + _PEAK_TOLERANCE[1][: len(errors)] / cell_side
        )
        return bool(
            (errors.max(1) <= peak_tolerance + _PEAK_TO_MEAN_RATIO * means).all()
            and means.max() <= _MEAN_TOLERANCE[0] + _MEAN_TOLERANCE[1] / cell_side
            and means.max() <= _MAX_RELATIVE_MEAN * max(self.contrast, other.contrast)
        )


def group_copies(signatures: Sequence[ImageSignature]) -> list[set[int]]:
    """Partition the indexes of `signatures` into groups that each show one image.

    Matching is not transitive: a low-quality copy of a frame can also match the adjacent frames.
    So the closest pairs merge first, and two groups merge only if their likely originals match,
    or if a copy cannot be attributed to one of them.
    """
    encoding_counts = Counter(signature.encoding for signature in signatures)
    encoding_ids = {encoding: index for index, encoding in enumerate(encoding_counts)}
    matches = _find_matches(signatures, [encoding_ids[s.encoding] for s in signatures])

    def rank_original(index: int) -> tuple[int, int]:
        return signatures[index].area, encoding_counts[signatures[index].encoding]

    groups = DisjointSet(range(len(signatures)))
    originals = list(range(len(signatures)))  # Indexed by the root of each group.
    closest: dict[tuple[int, object], tuple[float, int]] = {}  # By copy and encoding of its match.
    for distance, first, second in sorted(matches):
        is_ambiguous = False
        copy, source = sorted((first, second), key=rank_original)
        if rank_original(copy) < rank_original(source):
            key = copy, signatures[source].encoding
            best_distance, best = closest.setdefault(key, (distance, source))
            separation = signatures[best].compute_distance(signatures[source])
            is_ambiguous = distance - best_distance < _MIN_MARGIN * separation
        pair = originals[groups[first]], originals[groups[second]]
        if pair[0] != pair[1] and (
            is_ambiguous or signatures[pair[0]].is_copy_of(signatures[pair[1]])
        ):
            groups.merge(first, second)
            originals[groups[first]] = max(pair, key=rank_original)
    return groups.subsets()


def match_hashes(query_hashes: Sequence[str], known_hashes: Sequence[str]) -> set[int]:
    """Return the indexes of the `query_hashes` that are copies of any of `known_hashes`."""
    signatures = [ImageSignature.parse_hash(text) for text in (*query_hashes, *known_hashes)]
    labels = [0] * len(query_hashes) + [1] * len(known_hashes)
    return {first for _, first, _ in _find_matches(signatures, labels, across_labels_only=True)}


def _find_matches(
    signatures: Sequence[ImageSignature], labels: Sequence[int], across_labels_only: bool = False
) -> Iterator[tuple[float, int, int]]:
    """Yield (distance, first, second), with first < second, for the neighbors that are copies."""
    features = np.array([signature.downsample().thumbnail.ravel() for signature in signatures])
    for first, second in find_neighbor_pairs(features, np.array(labels), _MAX_COARSE_RMS):
        is_candidate = not across_labels_only or labels[first] != labels[second]
        if is_candidate and signatures[first].is_copy_of(signatures[second]):
            yield signatures[first].compute_distance(signatures[second]), first, second
