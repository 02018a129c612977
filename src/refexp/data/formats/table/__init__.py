"""CSV, TSV and xlsx: one row per phrase or box, with a header row."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.formats.common.geometry import compute_bounding_box, parse_cxcywh
from refexp.data.formats.common.locating import get_default_image_directories
from refexp.data.formats.common.output import (
    FormatFeature,
    LabeledDataset,
    LabeledImage,
    open_output,
)
from refexp.data.formats.common.values import (
    is_true,
    normalize_category,
    normalize_split,
    parse_image_size,
    parse_phrases,
    parse_xywh,
    parse_xyxy,
)
from refexp.data.formats.table.cells import escape_cell, parse_text_list, unescape_cell
from refexp.data.formats.table.columns import normalize_header
from refexp.data.formats.table.numbers import detect_decimal_separator, parse_number
from refexp.data.formats.table.sheets import WORKBOOK_SUFFIXES, Sheet, find_sheets
from refexp.data.problems import Problem
from refexp.errors import InputError
from refexp.images import read_image_size
from refexp.records import Box, Region

_BOX_PARSERS = {
    "corners": parse_xyxy,
    "xywh": parse_xywh,
    "centre": parse_cxcywh,
    "points": compute_bounding_box,
}
_CORNERS = ("x_min", "y_min", "x_max", "y_max")
_OUTPUT_COLUMNS = (
    *("image", *_CORNERS, "phrase", "needs_review", "confidence", "category", "crowd", "split"),
    *("image_id", "object_id", "labelled_by", "model_phrase", "phrase_id", "complete"),
    "score",
)


def _detect(path: Path, builder: DatasetBuilder) -> bool:
    return builder.is_input_path(path) or bool(find_sheets(path, builder))


def _read(path: Path, builder: DatasetBuilder) -> None:
    sheets = find_sheets(path, builder)
    if not sheets:
        is_text = path.suffix.lower() not in WORKBOOK_SUFFIXES
        raise InputError(
            f"{path} has no header row with the columns image, x_min, y_min, x_max, y_max "
            "(or image, x, y, width, height)"
            + (f"; it starts {builder.read_text(path).lstrip()[:60]!r}" if is_text else "")
        )
    for sheet in sheets:
        _check_header(sheet, builder)
        _SheetReader(sheet, path, builder).read()
    builder.flush_shared_records()


class _SheetReader:
    def __init__(self, sheet: Sheet, path: Path, builder: DatasetBuilder) -> None:
        self.sheet, self.directories, self.builder = (
            sheet,
            get_default_image_directories(path),
            builder,
        )
        self.rows = list(self._iter_valid_rows())
        box_cells = [cells[index] for _, cells in self.rows for index in sheet.columns.box]
        if "NA" in box_cells:  # this table writes null as NA
            self.rows = [(o, ["" if c == "NA" else c for c in cells]) for o, cells in self.rows]
        self.decimal_separator = detect_decimal_separator(box_cells, sheet.delimiter)
        # A table with phrases usually lists only some objects; a detection export lists all.
        phrase = sheet.columns.indexes.get("phrase")
        self.complete = phrase is None or not any(
            unescape_cell(cells[phrase]) for _, cells in self.rows
        )
        # Many rows name one image.
        self.locations: dict[str, tuple[str, Path]] = {}
        self.read_image_size = cache(read_image_size)
        self.phrase_indexes: dict[tuple[object, ...], int] = {}

    def read(self) -> None:
        for origin, cells in self.rows:
            with self.builder.catch_errors(origin):
                self._read_row(cells, origin)

    def _iter_valid_rows(self) -> Iterator[tuple[str, list[str]]]:
        header, rows = self.sheet.header, []
        for number, cells in self.sheet.rows:
            origin = f"{self.sheet.origin}, row {number}"
            if isinstance(cells, str):
                self.builder.problems.append(Problem(origin, cells))
            # Concatenated files repeat their header.
            elif any(cells) and [cells[0].lstrip('\ufeff"').rstrip('"'), *cells[1:]] != header:
                rows.append((origin, cells))
        # Some programs end every row with a delimiter; one longer row has an unquoted delimiter.
        expected_length = max(len(header), min((len(cells) for _, cells in rows), default=0))
        for origin, cells in rows:
            if len(cells) > expected_length or any(cells[len(header) :]):
                message = f"the row has {len(cells)} cells, and the header has {len(header)}"
                hint = f"Put quotation marks around a cell that holds {self.sheet.delimiter!r}"
                self.builder.problems.append(Problem(origin, message, hint))
            else:
                yield origin, cells + [""] * (len(header) - len(cells))

    def _read_row(self, cells: list[str], origin: str) -> None:
        builder, named = self.builder, self.sheet.columns.indexes
        row = {name: unescape_cell(cells[index]) for name, index in named.items()}
        if (name := row["image"]) not in self.locations:
            self.locations[name] = builder.locate(name, self.directories, origin)
        record = MutableRecord(
            *self.locations[name],
            origin,
            normalize_split(row.get("split")) or self.sheet.split,
            image_id=row.get("image_id") or None,
            complete=is_true(row.get("complete") or self.complete),
        )
        record, targets = builder.get_shared_record(record), []
        if box := self._parse_box(cells, record.image):
            self._set_size(cells, box, record)
            category = normalize_category(row.get("category"))
            source_id = row.get("object_id") or row.get("id")
            region = Region(box, category, source_id or None, is_true(row.get("crowd")), origin)
            # An `id` column is often a row number, so it does not identify objects.
            by_id = bool(row.get("object_id"))
            targets.append(builder.add_repeated_region(record, region, by_id=by_id))
        phrase_count = len(record.phrases)
        texts = parse_phrases(parse_text_list(cells[named["phrase"]])) if "phrase" in named else []
        builder.add_phrases(record, texts, targets, origin, row)
        if row.get("phrase_id") and len(record.phrases) == phrase_count + 1:
            key = (id(record), row["phrase_id"], record.phrases[-1].text)
            if (first := self.phrase_indexes.setdefault(key, phrase_count)) != phrase_count:
                joined = {*record.phrases[first].targets, *record.phrases.pop().targets}
                record.phrases[first] = replace(
                    record.phrases[first], targets=tuple(sorted(joined))
                )

    def _set_size(self, cells: list[str], box: Box, record: MutableRecord) -> None:
        """Set `record.size` from the row's first width and height that are not those of `box`."""
        for pair in self.sheet.columns.image_sizes:
            if not all(unescape_cell(cells[index]) for index in pair):
                continue
            width, height = (parse_number(cells[index], self.decimal_separator) for index in pair)
            # Inclusive pixel coordinates make a box one pixel larger.
            if max(abs(box[2] - box[0] - width), abs(box[3] - box[1] - height)) <= 1:
                continue
            size = parse_image_size({"width": width, "height": height})
            if size and record.size and size != record.size:
                raise InputError(
                    f"the image's size is {size[0]} x {size[1]} here, but {record.size[0]} x "
                    f"{record.size[1]} in an earlier row. If the columns mean something else, "
                    "rename them"
                )
            record.size = size or record.size
            return

    def _parse_box(self, cells: list[str], image: Path) -> Box | None:
        columns = self.sheet.columns
        box_cells = [cells[index] for index in columns.box]
        if not any(map(unescape_cell, box_cells)):
            return None
        if not all(box_cells):
            raise InputError(
                "the box is incomplete. Give all four numbers, or none if nothing fits the phrase"
            )
        numbers = [parse_number(cell, self.decimal_separator) for cell in box_cells]
        with suppress(InputError):  # `add_record` reports an unreadable image
            if columns.other_size and tuple(numbers[2:]) == self.read_image_size(image):
                numbers[2:] = [
                    parse_number(cells[i], self.decimal_separator) for i in columns.other_size
                ]
        return _BOX_PARSERS[columns.layout](numbers)


def _check_header(sheet: Sheet, builder: DatasetBuilder) -> None:
    header, columns, field = sheet.header, sheet.columns, builder.config.phrase_field
    origin, normalized = (
        f"{sheet.origin}, row {sheet.header_row}",
        [normalize_header(cell) for cell in header],
    )
    used = {*columns.indexes.values(), *columns.box, *columns.other_size}
    used.update(*columns.image_sizes)
    for index, name in enumerate(header):
        if index in used and normalized.count(normalized[index]) > 1:
            message = f"two columns are named {name!r}"
            builder.problems.append(Problem(origin, message, "Rename or remove one"))
        elif index not in used and normalized[index]:
            builder.unread_fields.add(name)
    if field and "phrase" not in columns.indexes:
        hint = f"Set prepare.phrase_field to one of {', '.join(filter(None, header))}"
        builder.problems.append(Problem(origin, f"no column is named {field!r}", hint))


def _write(labels: LabeledDataset, output_path: Path) -> None:
    with open_output(output_path) as file:
        delimiter = "\t" if output_path.suffix.lower() == ".tsv" else ","
        table = csv.DictWriter(file, _OUTPUT_COLUMNS, delimiter=delimiter, extrasaction="ignore")
        table.writeheader()
        for image in labels.images():
            image_fields = {
                "image": Path(image.directory, image.name).as_posix(),
                "split": image.record.split,
                "image_id": image.record.image_id,
                "complete": image.record.complete,
            }
            # An image without boxes still has its row.
            for row in list(_iter_rows(image, labels.attribution)) or [
                {"labelled_by": labels.attribution}
            ]:
                cells = (image_fields | row).items()
                table.writerow({k: escape_cell(v) if isinstance(v, str) else v for k, v in cells})


def _iter_rows(image: LabeledImage, attribution: str) -> Iterator[dict[str, Any]]:
    objects: list[dict[str, Any]] = [
        dict(zip(_CORNERS, region.box, strict=True))
        | {"category": region.category, "crowd": region.crowd, "object_id": region.id}
        for region in (labeled.region for labeled in image.regions)
    ]
    for object_fields, labeled in zip(objects, image.regions, strict=True):
        yield (
            object_fields | labeled.metadata | {"phrase": labeled.text, "labelled_by": attribution}
        )
    for number, phrase in enumerate(image.record.phrases, start=1):
        phrase_fields = {
            "phrase": phrase.text,
            "phrase_id": number if len(phrase.targets) > 1 else None,
        }
        yield from [objects[target] | phrase_fields for target in phrase.targets] or [phrase_fields]


FORMAT = Format(
    "csv",
    "a table (CSV, TSV or xlsx)",
    (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES),
    _detect,
    _read,
    _write,
    output_suffixes=(".csv", ".tsv"),
    supported_features={
        FormatFeature.PHRASES,
        FormatFeature.MULTIPLE_TARGETS,
        FormatFeature.NO_TARGET,
        FormatFeature.IMAGES_WITHOUT_PHRASES,
    },
)
