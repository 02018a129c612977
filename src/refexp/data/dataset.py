"""The in-memory dataset, and its serialization as a prepared dataset directory."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from refexp.data.gc_utils import pause_gc
from refexp.errors import InputError
from refexp.files import hash_file, write_atomically, write_json
from refexp.progress import track
from refexp.records import License, Phrase, Record, Region

FORMAT_VERSION = 3
MANIFEST = "refexp-dataset.json"
_RECORDS = "records.jsonl"


@dataclass(frozen=True)
class Dataset:
    records: list[Record]
    _: KW_ONLY
    dropped: dict[str, int] = field(default_factory=dict)  # Dropped item counts by reason.
    # For each `Phrase.source` in the refer layout: the NAME of the `refs(NAME).p` that was read.
    split_by: dict[str, str] = field(default_factory=dict)
    licences: tuple[License, ...] = ()  # Of the dataset and of its images.
    unread_fields: tuple[str, ...] = ()  # Source columns and fields that were ignored.

    def split(self, name: str) -> list[Record]:
        return [record for record in self.records if record.split == name]

    @property
    def splits(self) -> list[str]:
        """The split names: train, val, then the test splits."""
        names = {record.split for record in self.records}
        return sorted(names, key=lambda name: (name != "train", name != "val", name))

    def summarize_splits(self) -> dict[str, Any]:
        splits = {}
        for name in self.splits:
            records = self.split(name)
            sources = Counter(phrase.source for record in records for phrase in record.phrases)
            splits[name] = {
                "images": len(records),
                "without_photograph": sum(record.image is None for record in records),
                "objects": sum(len(record.regions) for record in records),
                "phrases": sources.total(),
                "phrases_by_source": dict(sorted(sources.items())),
            }
        return {**splits, "dropped": self.dropped}


def is_run_directory(directory: Path) -> bool:
    """Return whether `directory` is a prepared dataset or a run directory that contains one."""
    return (directory / MANIFEST).is_file() or (directory / "dataset" / _RECORDS).is_file()


def read_format_version(directory: Path) -> int:
    """Return the version of a prepared dataset that `open_dataset` accepts."""
    return int(json.loads((directory / MANIFEST).read_bytes())["format_version"])


def write_dataset(dataset: Dataset, output_directory: Path) -> None:
    """Write a self-contained directory. Equal datasets produce identical bytes."""
    # The manifest is deleted first and written last, so a partial directory is never opened.
    (output_directory / MANIFEST).unlink(missing_ok=True)
    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    copies = set()
    with (
        write_atomically(output_directory / _RECORDS) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        for record in track(dataset.records, "Copying images", len(dataset.records)):
            copy = _copy_image(record.image, output_directory / "images") if record.image else None
            copies.add(copy)
            file.write(json.dumps(_serialize_record(record, copy), separators=(",", ":")) + "\n")
    for existing in (output_directory / "images").glob("[0-9a-f]" * 64 + "*"):
        if existing not in copies:
            existing.unlink()
    write_json(output_directory / "metrics.json", dataset.summarize_splits())
    manifest = {key: value for key, value in vars(dataset).items() if key != "records"}
    write_json(output_directory / MANIFEST, {"format_version": FORMAT_VERSION, **manifest})


@pause_gc()
def open_dataset(directory: Path) -> Dataset:
    if not (directory / MANIFEST).is_file():
        raise InputError(f"{directory} is not a prepared dataset; the prepare stage writes one")
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        version = manifest.pop("format_version")
        if version in range(1, FORMAT_VERSION + 1):
            lists_all_objects = manifest.pop("lists_all_objects", {})  # Before version 3.
            manifest["licences"] = tuple(License(*entry) for entry in manifest.get("licences", ()))
            manifest["unread_fields"] = tuple(manifest.get("unread_fields", ()))
            with (directory / _RECORDS).open(encoding="utf-8") as file:
                rows: Iterator[dict[str, Any]] = map(json.loads, file)
                if version == 1:
                    rows = (_upgrade_row(row, lists_all_objects) for row in rows)
                return Dataset([_parse_record(row, directory) for row in rows], **manifest)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{directory} is damaged ({error}); run the prepare stage again") from None
    raise InputError(
        f"{directory} has format version {version}, and this refexp reads versions up to "
        f"{FORMAT_VERSION}; upgrade refexp, or run the prepare stage again"
    )


def _copy_image(image: Path, directory: Path) -> Path:
    copy = directory / (hash_file(image) + image.suffix.lower())
    if not copy.exists():
        with write_atomically(copy) as temporary_path:
            shutil.copyfile(image, temporary_path)
    return copy


def _serialize_record(record: Record, copy: Path | None) -> dict[str, Any]:
    return {
        "id": record.id,
        "image": copy.name if copy else None,
        "sha256": copy.stem if copy else "",
        "width": record.width,
        "height": record.height,
        "split": record.split,
        "origin": record.origin,
        "image_id": record.image_id,
        "url": record.url,
        "captions": record.captions,
        "complete": record.complete,
        "licence": record.licence,
        "source_url": record.source_url,
        # Positional lists keep the file small, and every stage reads it.
        "regions": [
            [r.box, r.category, r.id, r.crowd, r.origin, r.category_id, r.mask, r.model_mask]
            for r in record.regions
        ],
        "phrases": [
            [p.text, p.targets, p.source, p.context, p.origin, p.kind, p.model_labelled]
            + ([p.translations] if p.translations else [])
            for p in record.phrases
        ],
    }


def _parse_record(row: dict[str, Any], directory: Path) -> Record:
    row["image"] = row["image"] and directory / "images" / row["image"]
    row["licence"] = License(*row["licence"]) if row.get("licence") else None
    row["captions"] = tuple(row["captions"])
    row["regions"] = tuple(map(_parse_region, row["regions"]))
    row["phrases"] = tuple(map(_parse_phrase, row["phrases"]))
    return Record(**row)


def _parse_region(values: list[Any]) -> Region:
    values[0] = tuple(values[0])
    if isinstance(values[6], list):  # the mask's polygons
        values[6] = tuple(map(tuple, values[6]))
    return Region(*values)


def _parse_phrase(values: list[Any]) -> Phrase:
    values[1] = tuple(values[1])
    if len(values) > 7:  # The translations, which are omitted when empty.
        values[7] = tuple(map(tuple, values[7]))
    return Phrase(*values)


def _upgrade_row(row: dict[str, Any], lists_all_objects: dict[str, bool]) -> dict[str, Any]:
    """Migrate a version 1 row: at most one target, no masks, and completeness per source."""
    sources = {source for _, _, source, *_ in row["phrases"]} or lists_all_objects
    return row | {
        "captions": [],
        "complete": all(lists_all_objects.get(source, True) for source in sources),
        "regions": [[*region, None] for region in row["regions"]],
        "phrases": [
            [text, [] if target is None else [target], *rest]
            for text, target, *rest in row["phrases"]
        ],
    }
