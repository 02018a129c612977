"""Conversion of pixel arrays of any numeric dtype to uint8.

The dtype does not determine the range: a 10-bit camera writes 16-bit files, and floats span
0-1 or 0-255. The range is therefore inferred from the maximum value.
"""

from collections.abc import Iterator

import numpy as np

from refexp.errors import InputError

_OVERSHOOT = 0.25  # Fraction of the range; resampling and sharpening overshoot both ends.
_MIN_UINT8_PEAK = 32  # of 255
_CHUNK_SIZE = 1 << 20  # Converting a whole large image to float would take gigabytes.


def convert_to_uint8(values: np.ndarray) -> np.ndarray:
    """Convert a (height, width) or (height, width, 3 or 4) numeric array to uint8."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "buif":
        raise InputError(f"an image array holds numbers, not {values.dtype}")
    if values.shape[2:] == (4,):  # The alpha channel has an independent range.
        return np.dstack([convert_to_uint8(values[..., :3]), convert_to_uint8(values[..., 3])])
    black, white = _infer_range(values)
    converted = np.empty(values.shape, np.uint8)
    for rows in _slice_rows(values):
        levels = (values[rows].astype(np.float32) - black) * (255 / (white - black))
        converted[rows] = np.nan_to_num(levels, copy=False).clip(0, 255).round()
    return converted


def _slice_rows(values: np.ndarray) -> Iterator[slice]:
    step = max(1, _CHUNK_SIZE // values[0].size)
    return (slice(top, top + step) for top in range(0, len(values), step))


def _infer_range(values: np.ndarray) -> tuple[float, float]:
    strips = (values[rows] for rows in _slice_rows(values))
    finite = (strip[np.isfinite(strip)] for strip in strips)
    extrema = [
        float(value) for chunk in finite if chunk.size for value in (chunk.min(), chunk.max())
    ]
    if not extrema:
        raise InputError("every value of the image is NaN or infinite")
    low, high = min(extrema), max(0, *extrema)
    white = (
        _infer_integer_max(high) if values.dtype.kind in "ui" else _infer_float_max(values, high)
    )
    if low >= -_OVERSHOOT * max(high, white / 2):
        return 0, white
    if values.ndim == 3:
        raise InputError(
            f"the image's values run from {low:.3g} to {high:.3g}, so it seems to be "
            "normalised for a network; pass it as it was, from 0 to 1 or from 0 to 255"
        )
    return low, high  # A signed measurement, such as temperature.


def _infer_integer_max(high: float) -> float:
    """Return the maximum of the smallest even bit depth, at least 8, that represents `high`."""
    bits = max(8, int(high).bit_length())
    return 2.0 ** (bits + bits % 2) - 1


def _infer_float_max(values: np.ndarray, high: float) -> float:
    if high <= 1 + _OVERSHOOT:
        return 1
    if high < _MIN_UINT8_PEAK and any((values[rows] % 1).any() for rows in _slice_rows(values)):
        return high  # For example depth in meters, or HDR.
    return _infer_integer_max(high / (1 + _OVERSHOOT))
