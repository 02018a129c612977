"""The `refer` layout of RefCOCO, RefCOCO+, RefCOCOg, RefCLEF and gRefCOCO."""

import pickle
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from refexp.config.data import PrepareConfig
from refexp.data.formats import coco
from refexp.data.formats.coco.reader import get_attribution_fields, read_images, read_objects
from refexp.data.formats.coco.writer import iter_annotation_entries, write_dataset
from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.formats.common.output import LabeledDataset
from refexp.data.formats.common.values import (
    PHRASE_FIELD,
    normalize_id,
    normalize_split,
    parse_sentences,
)
from refexp.errors import InputError
from refexp.text import tokenize

_REFS_FILE = re.compile(r"g?refs\((.+)\)\.(?:p|json)")
# The google splits share images between training and evaluation, so they come last.
_DEFAULT_SPLIT_BY = ("unc", "umd")
_IMAGE_DIRECTORIES = ("images/mscoco/images/train2014", "images/train2014", "images/saiapr_tc-12")
_NO_TARGET: tuple[list[str | None], ...] = ([], [None], ["-1"])
_OUTPUT_FILES = ("instances.json", "refs(refexp).p")
_PROTOCOL = 2  # the newest that the Python 2 tools for this layout can read


def _detect(path: Path, builder: DatasetBuilder) -> bool:
    return bool(_find_refs_files(path))


def _read(directory: Path, builder: DatasetBuilder) -> None:
    split_by, refs_file = _choose_refs_file(directory, builder.config)
    builder.split_by[builder.source] = split_by
    refs, display_path = (
        _load_refs(refs_file, builder),
        builder.format_path(directory) or builder.source,
    )
    document = builder.read_json(directory / "instances.json")
    images, objects = _read_instances(
        document, directory, f"{display_path}/instances.json", builder
    )
    attribution = get_attribution_fields(document)

    for index, ref in enumerate(refs):
        origin = f"{display_path}/{refs_file.name}, refs[{index}]"
        with builder.catch_errors(origin):
            # A ref's own file_name has a suffix that the image file lacks.
            image_id = normalize_id(ref["image_id"])
            if image_id not in images:
                raise InputError(f"instances.json has no readable image {image_id}")
            raw_ids = ref["ann_id"] if isinstance(ref["ann_id"], list) else [ref["ann_id"]]
            ids = [normalize_id(value) for value in raw_ids]
            targets = set()
            for source_id in [] if ids in _NO_TARGET else ids:
                if (image_id, source_id) not in objects:
                    raise InputError(f"image {image_id} has no readable annotation {source_id}")
                targets.add(objects[image_id, source_id])
            texts = parse_sentences(ref["sentences"])
            for split in _parse_splits(ref["split"]):
                record = builder.get_shared_record(
                    replace(images[image_id], split=split, phrases=[])
                )
                builder.add_phrases(record, texts, sorted(targets), origin, attribution | ref)
    builder.flush_shared_records()


def _read_instances(
    document: Any, directory: Path, file: str, builder: DatasetBuilder
) -> tuple[dict[str | None, MutableRecord], dict[tuple[str | None, str | None], int]]:
    """Return the records by image id, and the region indexes by (image id, annotation id)."""
    # `..` is not normalized, so that the OS resolves it from a symlink's target.
    defaults = [
        base / sub
        for base in (directory / "..", directory)
        for sub in (*_IMAGE_DIRECTORIES, "images")
    ]
    directories = [path for path in defaults if path.is_dir()] or defaults[:1]
    images = read_images(document, directory / "instances.json", file, directories, builder)
    objects = {
        (normalize_id(entry["image_id"]), normalize_id(entry.get("id"))): len(record.regions) - 1
        for entry, record in read_objects(document, file, images, builder)
    }
    return images, objects


def _parse_splits(value: str) -> list[str]:
    """RefCLEF's testAB belongs to both testA and testB."""
    if re.fullmatch("test[ABC]{2,}", value):
        return [f"test{letter}" for letter in value.removeprefix("test")]
    return [normalize_split(value)]


def _find_refs_files(directory: Path) -> dict[str, Path]:
    matches = (
        (_REFS_FILE.fullmatch(path.name), path) for path in sorted(directory.glob("*refs(*"))
    )
    return {match[1]: path for match, path in matches if match}


def _choose_refs_file(directory: Path, config: PrepareConfig) -> tuple[str, Path]:
    files, split_by = _find_refs_files(directory), config.split_by
    for name in [split_by] if split_by else _DEFAULT_SPLIT_BY:
        if name in files:
            return name, files[name]
    # Among several datasets, split_by applies only to those with several refs files.
    if len(files) == 1 and (split_by is None or directory != config.data):
        return next(iter(files.items()))
    raise InputError(f"{directory}: set prepare.split_by to one of {', '.join(files)}")


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads only built-in containers and scalars, because other objects can execute code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}, and only plain data is loaded")


def _load_refs(path: Path, builder: DatasetBuilder) -> list[Any]:
    if path.suffix == ".json":
        refs = builder.read_json(path)
    else:
        with path.open("rb") as file:
            try:
                refs = _RestrictedUnpickler(file, encoding="latin1").load()  # Python 2 wrote these
            except Exception as error:  # a corrupt pickle can raise any exception type
                raise InputError(f"{path} is refused: {error}") from None
    if not isinstance(refs, list):
        raise InputError(f"{path} should hold a list of refs, not a {type(refs).__name__}")
    return refs


def _write(labels: LabeledDataset, output_path: Path) -> None:
    output_path.mkdir()
    write_dataset(labels, output_path / _OUTPUT_FILES[0])
    with (output_path / _OUTPUT_FILES[1]).open("wb") as file:
        # Stream one list: each ref is pickled without its PROTO and STOP opcodes.
        file.write(pickle.PROTO + bytes([_PROTOCOL]) + pickle.EMPTY_LIST)
        for ref in _iter_refs(labels):
            file.write(pickle.dumps(ref, _PROTOCOL)[2:-1] + pickle.APPEND)
        file.write(pickle.STOP)


def _iter_refs(labels: LabeledDataset) -> Iterator[dict[str, Any]]:
    sentence_ids = count()
    for number, (image, annotation) in enumerate(iter_annotation_entries(labels)):
        sentences = [
            {"sent_id": next(sentence_ids), "raw": text, "sent": text, "tokens": tokenize(text)}
            for text in filter(None, [annotation[PHRASE_FIELD], *annotation["other_phrases"]])
        ]
        yield {
            "ref_id": number,
            "ann_id": annotation["id"],
            "image_id": annotation["image_id"],
            "category_id": annotation["category_id"],
            "file_name": image.name,
            "split": image.record.split or "train",
            "sent_ids": [sentence["sent_id"] for sentence in sentences],
            "sentences": sentences,
            **{key: annotation[key] for key in ("confidence", "needs_review", "model_phrase")},
        }


FORMAT = Format(
    "refer",
    "the refer layout (a directory with `instances.json` and `refs(NAME).p`)",
    ("",),
    _detect,
    _read,
    _write,
    output_suffixes=("",),
    output_files=_OUTPUT_FILES,
    supported_features=coco.FORMAT.supported_features,
    shares_images=True,
)
