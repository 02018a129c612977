"""COCO run-length encoding: alternating counts of zeros and ones in column-major order."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def encode_mask(left: int, top: int, pixels: NDArray[np.bool_], size: tuple[int, int]) -> str:
    """Encode a mask of `size` that is zero outside the crop `pixels`, without allocating it."""
    width, height = size
    edges = np.diff(pixels, axis=0, prepend=False, append=False)
    rows, columns = np.divmod(np.flatnonzero(edges), edges.shape[1])
    offsets, edge_counts = np.unique((left + columns) * height + top + rows, return_counts=True)
    # A run that ends one column and starts the next is a single run.
    offsets = offsets[(edge_counts == 1) & (offsets < width * height)]
    return compress_counts(np.diff(offsets, prepend=0, append=width * height).tolist())


def compress_counts(counts: Sequence[int]) -> str:
    """Encode `counts` as a COCO string: deltas from two runs earlier, in signed 5-bit groups."""
    characters = []
    for index, count in enumerate(counts):
        remainder, has_more = count - (counts[index - 2] if index > 2 else 0), True
        while has_more:
            remainder, bits = divmod(remainder, 32)
            has_more = remainder != (-1 if bits >= 16 else 0)
            characters.append(chr(48 + bits + 32 * has_more))
    return "".join(characters)
