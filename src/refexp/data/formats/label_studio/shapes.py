"""Label Studio's shapes: rectangles, polygons and ellipses in percent, and brush masks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refexp.data.formats.common.geometry import (
    build_ellipse,
    build_polygon,
    compute_bounding_box,
    rotate_box,
)
from refexp.data.formats.common.masks import MaskCrop, check_mask_size, encode_crop
from refexp.errors import InputError
from refexp.records import Box, Mask

_TOOLS = ("rectangle", "polygon", "ellipse", "brush")
LABEL_KEYS = (*(f"{tool}labels" for tool in _TOOLS), "labels")
SHAPE_TYPES = (*_TOOLS, *LABEL_KEYS[:-1], "magicwand")
_CHANNELS = 4  # a brush mask is an RGBA canvas


def parse_shape(result: dict[str, Any], size: tuple[int, int]) -> tuple[Box, Mask | None]:
    """Return the box and mask of `result`, in pixels of an image of `size`."""
    value = result["value"]
    rotation = float(value.get("rotation") or 0)

    def to_pixels(numbers: list[Any]) -> list[float]:
        return [float(number) * size[i % 2] / 100 for i, number in enumerate(numbers)]

    if "rle" in value:
        width, height = int(result["original_width"]), int(result["original_height"])
        check_mask_size(*size)
        alpha = Image.fromarray(_decode_alpha(value["rle"], width, height))
        pixels = np.asarray(alpha.resize(size, Image.Resampling.NEAREST))
        return encode_crop(MaskCrop(0, 0, pixels > pixels.max() // 2), size)  # edges are blended
    if "points" in value:
        return build_polygon(to_pixels([number for point in value["points"] for number in point]))
    if "radiusX" in value:
        x, y, radius_x, radius_y = to_pixels(
            [value[key] for key in ("x", "y", "radiusX", "radiusY")]
        )
        return build_ellipse(x, y, radius_x, radius_y, rotation)
    x, y, dx, dy = to_pixels([value[key] for key in ("x", "y", "width", "height")])
    # A rectangle dragged past its opposite edge has a negative size. It rotates about (x, y).
    return rotate_box(compute_bounding_box([x, y, x + dx, y + dy]), rotation, origin=(x, y)), None


def _decode_alpha(rle: list[int], width: int, height: int) -> NDArray[np.uint8]:
    """Return the [height, width] alpha channel of a canvas in the @thi.ng/rle-pack encoding.

    The header has the value count, the bits per value, and four widths for run lengths. Each
    chunk has a repeat flag, the index of its width, its length, and then its value or values.
    """
    check_mask_size(width, height)
    bits, offset = "".join(f"{byte:08b}" for byte in bytes(rle)), 0

    def read_bits(count: int) -> int:
        nonlocal offset
        if (offset := offset + count) > len(bits):
            raise InputError("the brush's `rle` is truncated")
        return int(bits[offset - count : offset], 2)

    if (value_count := read_bits(32)) != _CHANNELS * width * height:
        raise InputError(f"the brush's `rle` is not of a {width} x {height} image")
    value_bits = read_bits(5) + 1
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    alpha, start = np.zeros(width * height, np.uint8), 0
    while start < value_count:
        is_repeat = read_bits(1)
        end = start + 1 + read_bits(length_bits[read_bits(2)])
        pixels = slice(start // _CHANNELS, end // _CHANNELS)  # those whose alpha is in the chunk
        if is_repeat:
            alpha[pixels] = read_bits(value_bits)
        else:
            values = [read_bits(value_bits) for _ in range(start, end)]
            alpha[pixels] = values[(_CHANNELS - 1 - start) % _CHANNELS :: _CHANNELS]
        start = end
    return alpha.reshape(height, width)
