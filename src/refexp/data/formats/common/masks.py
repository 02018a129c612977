"""Conversion between pixel arrays and `records.Mask`, without the optional pycocotools."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refexp import limits
from refexp.errors import InputError
from refexp.images.rle import encode_mask
from refexp.records import Box, Mask


class MaskCrop(NamedTuple):
    """A mask that is zero outside `pixels`."""

    left: int
    top: int
    pixels: NDArray[np.bool_]  # [rows, columns]


def check_mask_size(width: int, height: int) -> None:
    """Call before allocating a mask whose size comes from an annotation file."""
    if min(width, height) < 1 or width * height > limits.IMAGE_PIXELS:
        raise InputError(
            f"a mask cannot be {width} x {height}: the limit is {limits.IMAGE_PIXELS:,} pixels"
        )


def expand_counts(counts: Sequence[int], width: int, height: int) -> NDArray[np.bool_]:
    """Return the flat pixels of `counts`, which alternate between runs of zeros and ones."""
    check_mask_size(width, height)
    if sum(counts) != width * height or min(counts) < 0:
        raise InputError(f"the mask's run lengths do not add up to {width} x {height} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts)


def encode_crop(crop: MaskCrop, size: tuple[int, int]) -> tuple[Box, Mask | None]:
    """Return the tight box and the RLE of the part of `crop` inside an image of `size`."""
    left, top = max(crop.left, 0), max(crop.top, 0)
    pixels = crop.pixels[
        top - crop.top : max(size[1] - crop.top, 0), left - crop.left : max(size[0] - crop.left, 0)
    ]
    if not pixels.any():  # an erased brush stroke; merging drops and counts empty boxes
        return (0.0, 0.0, 0.0, 0.0), None
    xs, ys = (np.flatnonzero(pixels.any(axis=axis)) for axis in (0, 1))
    x_min, y_min, x_max, y_max = int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1
    box = float(left + x_min), float(top + y_min), float(left + x_max), float(top + y_max)
    return box, encode_mask(left + x_min, top + y_min, pixels[y_min:y_max, x_min:x_max], size)


def decode_mask(mask: Mask, size: tuple[int, int]) -> MaskCrop:
    """Rasterize `mask`. A pixel is inside a polygon if its center is."""
    width, height = size
    if isinstance(mask, str):
        columns = expand_counts(_decompress_counts(mask), width, height).reshape(width, height)
        return MaskCrop(0, 0, columns.T)
    check_mask_size(width, height)
    polygons = [np.reshape(points, (-1, 2)) for points in mask]  # each [vertices, 2]
    vertices = np.concatenate(polygons)
    left, top = np.clip(np.floor(vertices.min(axis=0)), 0, size).astype(int).tolist()
    right, bottom = np.clip(np.ceil(vertices.max(axis=0)), 0, size).astype(int).tolist()
    pixels = np.zeros((bottom - top, right - left), bool)
    for polygon in polygons:
        pixels |= _fill_polygon(polygon - (left + 0.5, top + 0.5), *pixels.shape)
    return MaskCrop(left, top, pixels)


def compute_mask_area(mask: Mask, size: tuple[int, int]) -> int:
    if isinstance(mask, str):
        return sum(_decompress_counts(mask)[1::2])
    return int(np.count_nonzero(decode_mask(mask, size).pixels))


def merge_masks(masks: Sequence[Mask], size: tuple[int, int]) -> Mask | None:
    """Return the union of `masks`: polygons if all of them are, otherwise RLE."""
    polygons = [mask for mask in masks if not isinstance(mask, str)]
    if len(polygons) == len(masks):
        return tuple(chain.from_iterable(polygons)) or None
    check_mask_size(*size)
    union = np.zeros(size[::-1], bool)
    for left, top, pixels in (decode_mask(mask, size) for mask in masks):
        union[top : top + pixels.shape[0], left : left + pixels.shape[1]] |= pixels
    return encode_crop(MaskCrop(0, 0, union), size)[1]


def _fill_polygon(vertices: NDArray[np.float64], height: int, width: int) -> NDArray[np.bool_]:
    """Apply the even-odd rule at integer coordinates, one scanline per row."""
    crossings = np.zeros((height, width + 1), bool)  # the last column is right of the crop
    for (x0, y0), (x1, y1) in zip(vertices, np.roll(vertices, 1, axis=0), strict=True):
        rows = np.arange(*np.clip(np.ceil(sorted((y0, y1))), 0, height).astype(int))
        if rows.size:
            xs = x0 + (rows - y0) / (y1 - y0) * (x1 - x0)
            crossings[rows, np.clip(np.ceil(xs), 0, width).astype(int)] ^= True
    return np.logical_xor.accumulate(crossings, axis=1)[:, :width]


def _decompress_counts(text: str) -> list[int]:
    """Invert `images.rle.compress_counts`."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        has_more, bits = divmod(ord(character) - 48, 32)
        value, shift = value | bits << shift, shift + 5
        if not has_more:
            value -= (bits >= 16) << shift  # sign extension
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
