"""Comparison of JSON documents that two processes computed."""

from typing import Any

import pytest

# A worker's warm-up and its batches change the last bits of float32 results, by about 4e-7.
FLOAT_TOLERANCE = 5e-6


def approximate_floats(value: Any) -> Any:
    """Copy `value` so that `==` compares floats within `FLOAT_TOLERANCE`, and the rest exactly."""
    match value:
        case float():
            return pytest.approx(value, rel=0, abs=FLOAT_TOLERANCE)
        case dict():
            return {key: approximate_floats(item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(map(approximate_floats, value))
        case _:
            return value
