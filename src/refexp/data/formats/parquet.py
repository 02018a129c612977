"""The two parquet layouts of RefCOCO on the Hugging Face Hub."""

import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.formats.common.locating import get_default_image_directories
from refexp.data.formats.common.values import (
    normalize_id,
    normalize_image_path,
    normalize_split,
    parse_file_split,
    parse_image_size,
    parse_phrases,
    parse_sentences,
    parse_xywh,
    parse_xyxy,
)
from refexp.errors import InputError
from refexp.records import Region

_LINKED_COLUMNS = {"sentences", "bbox", "split", "image_path"}  # jxu124: xyxy, image paths
_EMBEDDED_COLUMNS = {"image", "answer", "bbox", "file_name"}  # lmms-lab: xywh, image bytes
_BATCH_SIZE = 64
_REF_SUFFIX = re.compile(r"(?<=\d{12})_\d+(?=\.jpg$)")


def _read(path: Path, builder: DatasetBuilder) -> None:
    try:
        with pq.ParquetFile(path) as file:
            _read_file(file, path, builder)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as parquet: {error}") from None
    builder.flush_shared_records()


def _read_file(file: pq.ParquetFile, path: Path, builder: DatasetBuilder) -> None:
    columns = set(file.schema_arrow.names)
    if not (columns >= _LINKED_COLUMNS or columns >= _EMBEDDED_COLUMNS):
        raise InputError(
            f"{path} should have the columns {sorted(_LINKED_COLUMNS)} "
            f"or {sorted(_EMBEDDED_COLUMNS)}, and has {sorted(columns)}"
        )
    parse_row = _parse_linked_row if columns >= _LINKED_COLUMNS else _parse_embedded_row
    rows = (row for batch in file.iter_batches(_BATCH_SIZE) for row in batch.to_pylist())
    for number, row in enumerate(rows, start=1):
        origin = f"{builder.format_path(path)}, row {number}"
        with builder.catch_errors(origin):
            record, region, texts = parse_row(row, path, origin, builder)
            record = builder.get_shared_record(record)
            record.complete = False
            builder.add_phrases(record, texts, [record.get_or_add_region(region)], origin)


def _parse_linked_row(
    row: dict[str, Any], path: Path, origin: str, builder: DatasetBuilder
) -> tuple[MutableRecord, Region, list[str]]:
    # The COCO directory's name varies, so any suffix of "coco/train2014/NAME" matches.
    image_path = PurePosixPath(normalize_image_path(row["image_path"]))
    roots = (
        [builder.config.images] if builder.config.images else get_default_image_directories(path)
    )
    images = [
        root.joinpath(*image_path.parts[start:])
        for start in range(len(image_path.parts))
        for root in roots
    ]
    record = MutableRecord(
        image_path.name if image_path.name.startswith("COCO_") else str(image_path),
        next((image for image in images if image.is_file()), images[0]),
        origin,
        normalize_split(row["split"]),  # the file named "test" holds testA
        parse_image_size(json.loads(row.get("raw_image_info") or "{}")),
        normalize_id(row.get("image_id")),
    )
    crowd = bool(json.loads(row.get("raw_anns") or "{}").get("iscrowd"))
    region = Region(parse_xyxy(row["bbox"]), None, normalize_id(row.get("ann_id")), crowd, origin)
    return record, region, parse_sentences(row["sentences"])


def _parse_embedded_row(
    row: dict[str, Any], path: Path, origin: str, builder: DatasetBuilder
) -> tuple[MutableRecord, Region, list[str]]:
    name = _REF_SUFFIX.sub("", normalize_image_path(row["file_name"]))
    image = builder.store_image(row["image"]["bytes"], Path(name).suffix)
    split = normalize_split(row.get("split")) or parse_file_split(path.stem)
    region = Region(parse_xywh(row["bbox"]), crowd=bool(row.get("iscrowd")), origin=origin)
    return MutableRecord(name, image, origin, split), region, parse_phrases(row["answer"])


FORMAT = Format("parquet", "Hub parquet", (".parquet",), lambda *_: True, _read, shares_images=True)
