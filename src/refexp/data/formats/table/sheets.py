"""Reads CSV files and workbooks as a header and numbered rows of strings."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from refexp.data.formats.common import DatasetBuilder
from refexp.data.formats.common.values import parse_directory_split
from refexp.data.formats.common.walking import IMAGE_SUFFIXES
from refexp.data.formats.table.columns import Columns, find_columns
from refexp.data.formats.table.numbers import NumericCell
from refexp.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_QUOTE_HINT = 'Close the quotation mark, and write one inside a cell as ""'

# The 1-based row number, and the row's cells or an error message.
Row = tuple[int, list[str] | str]


@dataclass(frozen=True)
class Sheet:
    origin: str  # for messages
    header_row: int
    header: list[str]
    columns: Columns
    rows: Iterator[Row]
    delimiter: str = ","
    split: str = ""


def find_sheets(path: Path, builder: DatasetBuilder) -> list[Sheet]:
    """Return the sheets of `path` whose header has an image column and box columns."""
    origin, field = builder.format_path(path), builder.config.phrase_field
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        sheets = (
            _find_header(
                f"{origin}, sheet {title}", rows, field, split=parse_directory_split(title)
            )
            for title, rows in _load_workbook(path)
        )
        return list(filter(None, sheets))
    text = builder.read_text(path)
    candidates = (
        _find_header(origin, _iter_text_rows(text, delimiter), field, delimiter=delimiter)
        for delimiter in _DELIMITERS
    )
    return list(islice(filter(None, candidates), 1))


def _find_header(
    origin: str, rows: Iterator[Row], field: str | None, **details: str
) -> Sheet | None:
    for number, cells in islice(rows, _MAX_TITLE_ROWS):
        if isinstance(cells, list) and (columns := find_columns(cells, field)):
            return Sheet(origin, number, cells, columns, rows, **details)
    return None


def _iter_text_rows(text: str, delimiter: str) -> Iterator[Row]:
    # R quotes all text, and leaves its empty cells as a bare NA.
    null_value = "NA" if text.startswith('"') and '"NA"' not in text else ""
    # Without `strict`, one unclosed quotation mark would consume the rows after it.
    file = io.StringIO(text, newline="")
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    while True:
        number += 1
        try:
            cells = ["" if cell == null_value else cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            yield number, f"the row cannot be read: {error}. {_QUOTE_HINT}"
            continue
        if any(_contains_rows(cell, delimiter) for cell in cells):
            yield number, f"a quotation mark joins the row to those after it. {_QUOTE_HINT}"
        else:
            yield number, cells


def _contains_rows(cell: str, delimiter: str) -> bool:
    """Detect rows merged into `cell` by two stray quotes (as in 27"), which is valid CSV."""
    lines = cell.splitlines()
    if len(lines) < 2 or not any(suffix in cell.lower() for suffix in IMAGE_SUFFIXES):
        return False
    return any(
        sum(bool(re.fullmatch(r"[-+\d.,\s]*", part)) for part in line.split(delimiter)) >= 4
        for line in lines
    )


def _load_workbook(path: Path) -> list[tuple[str, Iterator[Row]]]:
    """Return the title and rows of each visible sheet."""
    import openpyxl  # slow to import

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            values, formulas = (openpyxl.load_workbook(path, data_only=b) for b in (True, False))
    except Exception as error:  # a corrupt archive can raise any exception type
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    visible = (sheet for sheet in values.worksheets if sheet.sheet_state == "visible")
    return [(sheet.title, _iter_sheet_rows(sheet, formulas[sheet.title])) for sheet in visible]


def _iter_sheet_rows(sheet: Any, formulas: Any) -> Iterator[Row]:
    # Cells merged downwards give their value to each row.
    first_row = {
        (row, merged.min_col): merged.min_row
        for merged in sheet.merged_cells.ranges
        for row in range(merged.min_row, merged.max_row + 1)
    }
    for number, row in enumerate(sheet.iter_rows(), start=1):
        cells = [sheet.cell(first_row.get((number, c.column), number), c.column) for c in row]
        if any(_is_uncomputed(cell, formulas) for cell in cells):
            yield number, "a formula has no value yet. Open the file in a spreadsheet and save it"
        else:
            yield number, list(_format_cells(cell.value for cell in cells))


def _is_uncomputed(cell: Any, formulas: Any) -> bool:
    blank = cell.value is None and cell.data_type == "n"
    return blank and formulas[cell.coordinate].data_type == "f"


def _format_cells(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, float):
            yield NumericCell(int(value) if value.is_integer() else value)
        else:
            yield "" if value is None else str(value).strip()
