"""Grounding JSON: a list of images, each with its `objects` and the `phrases` that index them.

[{"image": "desk.jpg", "split": "val",
  "objects": [{"box": [x_min, y_min, x_max, y_max], "names": ["mug", "cup"]}],
  "phrases": [{"text": "the mug", "kind": "name", "targets": [0],
               "translations": {"es": "la taza"}}]}]
"""

from pathlib import Path
from typing import Any

from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.formats.common.locating import get_default_image_directories
from refexp.data.formats.common.values import normalize_category, parse_phrases, parse_xyxy
from refexp.errors import InputError
from refexp.records import Phrase, Region


def _detect(path: Path, builder: DatasetBuilder) -> bool:
    entries = builder.read_json(path)
    return isinstance(entries, list) and any(
        isinstance(entry, dict) and entry.keys() >= {"image", "objects", "phrases"}
        for entry in entries
    )


def _read(path: Path, builder: DatasetBuilder) -> None:
    directories = get_default_image_directories(path)
    for index, entry in enumerate(builder.read_json(path)):
        with builder.catch_errors(origin := f"{builder.format_path(path)}, [{index}]"):
            name, image_path = builder.locate(entry["image"], directories, origin)
            record = MutableRecord(name, image_path, origin, complete=False).apply_metadata(entry)
            # An invalid object rejects the whole entry, as skipping it would shift the targets.
            record.regions = [
                _parse_object(fields, f"{origin}, objects[{object_index}]")
                for object_index, fields in enumerate(entry["objects"])
            ]
            for phrase_index, fields in enumerate(entry["phrases"]):
                with builder.catch_errors(phrase_origin := f"{origin}, phrases[{phrase_index}]"):
                    record.phrases += _parse_phrase(fields, entry, builder.source, phrase_origin)
            builder.add_record(record)


def _parse_object(fields: dict[str, Any], origin: str) -> Region:
    names = parse_phrases(fields.get("names"))
    category = normalize_category(names[0]) if names else None
    return Region(parse_xyxy(fields["box"]), category, origin=origin)


def _parse_phrase(
    fields: dict[str, Any], entry: dict[str, Any], source: str, origin: str
) -> list[Phrase]:
    targets, object_count = fields["targets"], len(entry["objects"])
    if not isinstance(targets, list) or not all(
        type(target) is int and 0 <= target < object_count for target in targets
    ):
        raise InputError(
            f"targets must list indexes of the {object_count} objects, not {targets!r}"
        )
    translations = tuple(
        (language, text)
        for language, value in sorted((fields.get("translations") or {}).items())
        for text in parse_phrases(value)
    )
    author = fields.get("labelled_by", entry.get("labelled_by"))
    return [
        Phrase(
            text,
            tuple(sorted(set(targets))),
            source,
            origin=origin,
            kind=str(fields.get("kind") or ""),
            model_labelled="model" in str(author).lower(),
            translations=translations,
        )
        for text in parse_phrases(fields["text"])
    ]


FORMAT = Format(
    "grounding-json",
    "grounding JSON (a list of images with objects and phrases)",
    (".json",),
    _detect,
    _read,
)
