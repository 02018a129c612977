"""Parsing and normalization of field values: paths, splits, ids, boxes and phrases."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refexp.errors import InputError
from refexp.records import Box

PHRASE_FIELD = "phrase"  # default for formats without a standard phrase field
_SPLIT_ALIASES = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
    "testa": "testA",
    "testb": "testB",
    "testc": "testC",
}
_SPLIT_PATTERN = r"(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing|[abc])?)"


def normalize_image_path(value: str) -> str:
    """Return `value` as a POSIX path, so that `.\\a\\b.jpg` equals `a/b.jpg`."""
    if not value.strip():
        raise InputError("the image is not named")
    return Path(value.strip().replace("\\", "/")).as_posix()


def normalize_split(value: str | None) -> str:
    name = (value or "").strip().lower()
    name = _SPLIT_ALIASES.get(name, name)
    if name not in ("", "train", "val") and not name.startswith("test"):
        raise InputError(f"the split {value!r} is unknown. Use train, val or test")
    return name


def parse_directory_split(name: str) -> str:
    """Return the split of a directory such as `valid`, `train2017` or `obj_Test_data`, or ""."""
    match = re.fullmatch(rf"(?:obj_)?{_SPLIT_PATTERN}(?:[-_]?(?:\d+|set|data))?", name.lower())
    return normalize_split(match[1]) if match else ""


def parse_path_split(directories: Sequence[str]) -> str:
    """Return the split of the innermost of `directories` that is named after one, or ""."""
    return next(filter(None, map(parse_directory_split, reversed(directories))), "")


def parse_file_split(stem: str) -> str:
    """Return the split in a `stem` such as `instances_val2017`, or "" unless there is just one."""
    splits = set(
        map(normalize_split, re.findall(rf"(?<![a-z]){_SPLIT_PATTERN}(?![a-z])", stem.lower()))
    )
    return splits.pop() if len(splits) == 1 else ""


def is_true(value: object) -> bool:
    """Parse a boolean as JSON, Python, R or a localized spreadsheet writes it."""
    spellings = ("1", "1.0", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero")
    return str(value).strip().lower() in spellings


def normalize_id(value: object) -> str | None:
    """Return "7" for 7, 7.0 and "7", and None for an empty `value`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None or value == "" else str(value)


def normalize_category(value: object) -> str | None:
    """Return `value` in NFC with collapsed whitespace, or None if it is empty."""
    if isinstance(value, list | dict):
        raise InputError(f"a class name must be text, not a {type(value).__name__}")
    return " ".join(unicodedata.normalize("NFC", normalize_id(value) or "").split()) or None


def parse_xyxy(values: Sequence[Any]) -> Box:
    """Round to 4 decimals, so that a box compares equal across coordinate conventions."""
    x_min, y_min, x_max, y_max = _parse_box_numbers(values)
    return round(x_min, 4), round(y_min, 4), round(x_max, 4), round(y_max, 4)


def parse_xywh(values: Sequence[Any]) -> Box:
    x, y, width, height = _parse_box_numbers(values)
    return round(x, 4), round(y, 4), round(x + width, 4), round(y + height, 4)


def _parse_box_numbers(values: Sequence[Any]) -> list[float]:
    try:
        numbers = [] if isinstance(values, str) else [float(value) for value in values]
    except TypeError, ValueError:
        numbers = []
    if len(numbers) != 4 or not math.isfinite(sum(numbers)):
        raise InputError(f"a box is four finite numbers, not {values!r}")
    return numbers


def parse_phrases(value: Any) -> list[str]:
    """Return the non-empty phrases of `value`, which is None, a string or a list of strings."""
    if isinstance(value, float) and math.isnan(value):  # an empty cell, saved from pandas
        return []
    texts = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"phrases are text or a list of texts, not {value!r}")
    texts = [unicodedata.normalize("NFC", text).replace("\xa0", " ").strip() for text in texts]
    return list(filter(None, texts))


def parse_sentences(sentences: Sequence[dict[str, str]]) -> list[str]:
    """Return a ref's phrases, preferring the normalized `sent` that published scores use."""
    return parse_phrases([sentence.get("sent") or sentence["raw"] for sentence in sentences])


def parse_image_size(entry: dict[str, Any]) -> tuple[int, int] | None:
    width, height = (round(float(entry.get(key) or 0)) for key in ("width", "height"))
    if not width or not height:
        return None
    if width < 1 or height < 1:
        raise InputError(f"the image's size cannot be {width} x {height}")
    return width, height
