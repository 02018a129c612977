"""ODVG, the JSON Lines format of Grounding DINO's trainers. Boxes are pixel corners."""

import io
import json
import re
from pathlib import Path
from typing import Any

from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.formats.common.builder import parse_json
from refexp.data.formats.common.locating import get_default_image_directories, get_image_directories
from refexp.data.formats.common.output import (
    FormatFeature,
    LabeledDataset,
    LabeledImage,
    open_output,
)
from refexp.data.formats.common.values import (
    is_true,
    normalize_category,
    normalize_id,
    parse_image_size,
    parse_phrases,
    parse_xyxy,
)
from refexp.errors import InputError
from refexp.records import Region

# mmdetection names its ODVG files .json, so detection inspects the first entry.
_FIRST_ENTRY = re.compile(r'[\s\[]*\{.*?"(grounding|detection)"\s*:\s*\{', re.DOTALL)
_SNIFF_BYTES = 20_000


def _detect(path: Path, builder: DatasetBuilder) -> bool:
    if path.suffix.lower() != ".json" and builder.is_input_path(path):
        return True
    with path.open("rb") as file:
        head = file.read(_SNIFF_BYTES).decode(builder.config.encoding, errors="replace")
    return bool(_FIRST_ENTRY.match(head)) and ('"regions"' in head or '"instances"' in head)


def _read(path: Path, builder: DatasetBuilder) -> None:
    text, file = builder.read_text(path), builder.format_path(path)
    if text.lstrip().startswith("["):  # a JSON array instead of JSON Lines
        for index, entry in enumerate(parse_json(text, str(path))):
            origin = f"{file}, [{index}]"
            with builder.catch_errors(origin):
                _read_line(entry, path, origin, builder)
    else:
        # Not `splitlines`, which also splits at characters that JSON allows inside a phrase.
        for number, line in enumerate(io.StringIO(text, newline=None), start=1):
            origin = f"{file}, line {number}"
            with builder.catch_errors(origin):
                if line := line.strip().lstrip("\ufeff"):
                    _read_line(parse_json(line, "the line"), path, origin, builder)
    builder.flush_shared_records()


def _read_line(entry: Any, path: Path, origin: str, builder: DatasetBuilder) -> None:
    grounding, detection = entry.get("grounding"), entry.get("detection")
    if not grounding and not detection:
        raise InputError("the line has neither `grounding` nor `detection`")
    directories = get_image_directories(entry, path, get_default_image_directories(path))
    record = MutableRecord(
        *builder.locate(entry["filename"], directories, origin),
        origin,
        size=parse_image_size(entry),
        image_id=normalize_id(entry.get("image_id")),
        complete=not grounding,
    )
    record = builder.get_shared_record(record.apply_metadata(entry))
    for index, instance in enumerate(detection["instances"] if detection else []):
        with builder.catch_errors(region_origin := f"{origin}, instances[{index}]"):
            _add_boxes(instance, record, region_origin, builder)
    # A phrase with several targets has a list of boxes, or a region for each with the same text.
    phrases: dict[str, tuple[list[str], set[int], str, Any]] = {}
    for index, region in enumerate(grounding["regions"] if grounding else []):
        with builder.catch_errors(region_origin := f"{origin}, regions[{index}]"):
            texts, targets = (
                parse_phrases(region["phrase"]),
                _add_boxes(region, record, region_origin, builder),
            )
            phrase_key = repr((texts, region.get("tokens_positive")))
            phrases.setdefault(phrase_key, (texts, set(), region_origin, region))[1].update(targets)
    for texts, targets, region_origin, region in phrases.values():
        metadata = {"labelled_by": entry.get("labelled_by")} | region
        builder.add_phrases(record, texts, sorted(targets), region_origin, metadata)


def _add_boxes(
    region: dict[str, Any], record: MutableRecord, origin: str, builder: DatasetBuilder
) -> set[int]:
    bbox = region["bbox"]
    boxes = bbox if all(isinstance(box, list) for box in bbox) else [bbox]
    category, source_id = normalize_category(region.get("category")), normalize_id(region.get("id"))
    crowd = is_true(region.get("iscrowd"))
    return {
        builder.add_repeated_region(
            record, Region(parse_xyxy(box), category, source_id, crowd, origin)
        )
        for box in boxes
    }


def _write(labels: LabeledDataset, output_path: Path) -> None:
    with open_output(output_path) as file:
        for image in labels.images():
            line = {
                "filename": image.name,
                "height": image.record.height,
                "width": image.record.width,
                **_serialize_sections(image),
                "image_id": image.record.image_id,
                "labelled_by": labels.attribution,
            }
            file.write(json.dumps(line | image.fields) + "\n")


def _serialize_sections(image: LabeledImage) -> dict[str, Any]:
    """Write one box per region for Open-GroundingDino, and `tokens_positive` for mmdetection."""
    objects = [
        {"bbox": r.box, "id": r.id, "category": r.category, "iscrowd": int(r.crowd)}
        for r in (labeled.region for labeled in image.regions)
    ]
    phrases: list[tuple[str, tuple[int, ...], dict[str, Any]]] = [
        (labeled.text, (index,), labeled.metadata)
        for index, labeled in enumerate(image.regions)
        if labeled.text
    ]
    phrases += [(p.text, p.targets, {"labelled_by": None}) for p in image.record.phrases]
    caption, regions = "", []
    for text, targets, metadata in phrases:
        phrase_fields = {
            "phrase": text,
            "tokens_positive": [[len(caption), len(caption) + len(text)]],
        }
        regions += [objects[target] | phrase_fields | metadata for target in targets]
        caption += f"{text}. "
    sections = {"grounding": {"caption": caption.rstrip(), "regions": regions}}
    instances = [
        objects[i] | labeled.metadata for i, labeled in enumerate(image.regions) if not labeled.text
    ]
    return {**sections, "detection": {"instances": instances}} if instances else sections


FORMAT = Format(
    "odvg",
    "ODVG (one image a line)",
    (".jsonl", ".json", ".ndjson", ".odvg"),
    _detect,
    _read,
    _write,
    output_suffixes=(".jsonl", ".json"),
    # Open-GroundingDino's loader fails on a line without regions.
    supported_features={
        FormatFeature.PHRASES,
        FormatFeature.MULTIPLE_TARGETS,
        FormatFeature.CAPTIONS,
    },
)
