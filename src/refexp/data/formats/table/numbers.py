"""Parsing of numbers with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable

from refexp.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_LAST_SEPARATOR = re.compile(r"([.,])\d+(?:[eE][+-]?\d+)?$")


class NumericCell(str):
    """The text of a workbook's numeric cell, whose decimal separator is always a point."""


def detect_decimal_separator(cells: Iterable[str], delimiter: str) -> str | None:
    """Return the decimal separator that `cells` use, or None if it is ambiguous."""
    text_cells = [cell for cell in cells if cell and not isinstance(cell, NumericCell)]
    # Where every number has three digits after its separator, those are decimals.
    unambiguous = [
        cell for cell in text_cells if not _AMBIGUOUS_NUMBER.fullmatch(cell)
    ] or text_cells
    separators = {match[1] for match in map(_LAST_SEPARATOR.search, unambiguous) if match}
    if not separators and delimiter == ",":
        return "."
    return separators.pop() if len(separators) == 1 else None


def parse_number(cell: str, decimal_separator: str | None) -> float:
    """Parse `cell`. `decimal_separator` disambiguates values such as 1,234 and 1.234."""
    if isinstance(cell, NumericCell):
        return float(cell)
    text = _SPACED_THOUSANDS.sub("", cell.removeprefix("'").replace("\u2212", "-"))
    if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(text):
        if decimal_separator is None:
            raise InputError(
                f"{cell!r} may have a decimal mark or a thousands separator. "
                "Write numbers without thousands separators, or with one or two decimals"
            )
        if ambiguous[1] != decimal_separator:
            text = text.replace(ambiguous[1], "")
    elif grouped := re.fullmatch(r"([+-]?\d{1,3})([.,])(\d{3}(?!\2)[.,]\d+)", text):
        text = grouped[1] + grouped[3]
    text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{cell!r} is not a number. Give pixels, without units")
    return float(text)
