"""Approximate nearest neighbors in O(n log n), with a forest of random projection trees.

A k-d tree degrades to quadratic time on many near-identical images. Here each vector is compared
only within its leaves, so the time does not depend on the data.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_LEAF_SIZE = 1024  # The search is exact up to this many vectors.
_TREE_COUNT = 8
_NEIGHBOR_COUNT = 3


def find_neighbor_pairs(
    features: NDArray[np.uint8], labels: NDArray[np.integer], max_rms: float
) -> list[tuple[int, int]]:
    """Return sorted index pairs that link each row of `features` (n, dim) to its nearest rows.

    Neighbors with the same label and with another label are searched separately, so that neither
    kind displaces the other. Pairs whose RMS difference exceeds `max_rms` are omitted.
    """
    row_count, rng = len(features), np.random.default_rng(0)
    if row_count < 2:
        return []
    pair_keys = []
    for _ in range(_TREE_COUNT if row_count > _LEAF_SIZE else 1):
        for leaf in _split_into_leaves(features, rng):
            # (2, pairs)
            pairs = np.sort(leaf[_search_leaf(features[leaf], labels[leaf], max_rms)], axis=0)
            pair_keys.append(pairs[0] * row_count + pairs[1])
    return [divmod(key, row_count) for key in np.unique(np.concatenate(pair_keys)).tolist()]


def _split_into_leaves(
    features: NDArray[np.uint8], rng: np.random.Generator
) -> Iterator[NDArray[np.int64]]:
    """Halve the rows at the median of one random projection per level."""
    depth = ((len(features) - 1) // _LEAF_SIZE).bit_length()
    directions = rng.standard_normal((features.shape[1], depth), dtype=np.float32)
    # (n, depth), in chunks to avoid a float copy of all features.
    projections = np.concatenate(
        [chunk @ directions for chunk in np.array_split(features, 2**depth)]
    )
    nodes = [np.arange(len(features), dtype=np.int64)]
    for level in range(depth):
        nodes = [
            half
            for node in nodes
            for half in np.array_split(node[projections[node, level].argsort(stable=True)], 2)
        ]
    yield from nodes


def _search_leaf(
    features: NDArray[np.uint8], labels: NDArray[np.integer], max_rms: float
) -> NDArray[np.intp]:
    """Return (2, pairs) row indexes by exhaustive search."""
    centered = features - features.mean(0, dtype=np.float32)  # Limits cancellation in float32.
    norms = np.square(centered).sum(1)
    distances = norms[:, None] + norms - 2 * (centered @ centered.T)  # (n, n), squared
    np.fill_diagonal(distances, np.inf)
    has_same_label, rows = labels[:, None] == labels, np.arange(len(features))
    pairs = []
    for mask in (has_same_label, ~has_same_label):
        masked = np.where(mask, distances, np.inf)
        for _ in range(_NEIGHBOR_COUNT):
            nearest = masked.argmin(1)
            is_close = masked[rows, nearest] <= max_rms**2 * features.shape[1]
            pairs.append(np.stack([rows, nearest])[:, is_close])
            masked[rows, nearest] = np.inf
    return np.concatenate(pairs, axis=1)
