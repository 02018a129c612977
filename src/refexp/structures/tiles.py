"""The layout of overlapping tiles on an image. A tile is a pixel box."""

import math

import numpy as np
from torch import Tensor

from refexp.config.detectors import TilingConfig

type Tile = tuple[int, int, int, int]


def compute_strip_tiles(size: tuple[int, int], config: TilingConfig) -> list[Tile]:
    """Return tiles along the long axis of an image of `size`; none if its shape is ordinary."""
    width, height = size
    long_side, short_side = max(size), min(size)
    if long_side < config.min_aspect_ratio * short_side:
        return []
    extra_tiles = (long_side / (config.tile_aspect_ratio * short_side) - 1) / (1 - config.overlap)
    tile_count = min(config.max_tiles, max(2, 1 + math.ceil(extra_tiles)))
    spans = _split_axis(long_side, tile_count, config.overlap)
    if width > height:
        return [(start, 0, end, height) for start, end in spans]
    return [(0, start, width, end) for start, end in spans]


def compute_grid_tiles(size: tuple[int, int], config: TilingConfig) -> list[Tile]:
    """Return 2 x 2 tiles of an image of `size`, row by row."""
    columns, rows = (_split_axis(length, 2, config.grid_overlap) for length in size)
    return [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]


def _split_axis(length: int, count: int, overlap: float) -> list[tuple[int, int]]:
    """Cover [0, length] with `count` equal spans, of which neighbors share `overlap`."""
    span = math.ceil(length / (1 + (count - 1) * (1 - overlap)))
    starts = np.linspace(0, length - span, count).round().astype(int).tolist()
    return [(start, start + span) for start in starts]


def map_into_tiles(boxes: Tensor, tiles: Tensor) -> Tensor:
    """Normalize `boxes` (..., 4) to `tiles` (..., 4), which are in the same coordinates."""
    origins = tiles[..., :2]
    return (boxes - origins.tile(2)) / (tiles[..., 2:] - origins).tile(2)


def find_uncut_boxes(boxes: Tensor, tiles: Tensor, margin: float) -> Tensor:
    """Return a mask (...): True if a box is in its tile, and `margin` from each inner edge.

    `boxes` and `tiles` (..., 4) are normalized to the image, and `margin` to the tile. An edge
    that is also the image's border cuts nothing.
    """
    in_tile = map_into_tiles(boxes, tiles)
    clears_start = (in_tile[..., :2] >= margin) | (tiles[..., :2] <= 0)
    clears_end = (in_tile[..., 2:] <= 1 - margin) | (tiles[..., 2:] >= 1)
    return (clears_start & clears_end).all(-1)
