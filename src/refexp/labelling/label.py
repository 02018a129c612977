"""Generation of a verified phrase for each annotated or proposed box of a dataset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refexp.config.data import PrepareConfig
from refexp.data.dataset import Dataset
from refexp.data.formats.common.output import (
    FormatFeature,
    LabeledDataset,
    LabeledImage,
    LabeledRegion,
)
from refexp.data.formats.common.values import parse_xyxy
from refexp.data.problems import Problem
from refexp.errors import InputError
from refexp.labelling.annotation_filter import count_dropped_annotations, filter_annotations
from refexp.labelling.checksum import format_credit_placeholder
from refexp.labelling.describer import Describer
from refexp.labelling.destination import Destination
from refexp.labelling.journal import Journal, get_journal_path
from refexp.labelling.source import read_source
from refexp.labelling.summary import LabelSummary
from refexp.progress import track
from refexp.records import Record, Region

if TYPE_CHECKING:
    from refexp.inference.model import Model

_ANNOTATED_AS_EMPTY = "new boxes for images that the data lists with no objects"


@dataclass(frozen=True, slots=True)
class _CompletedImage:
    record: Record
    key: bytes
    name: str
    directory: str


def label(
    model: Model,
    config: PrepareConfig,
    output_path: Path,
    format: str | None = None,
    *,
    overwrite: bool = False,
    style: str = "short",
    masks: bool = False,
    classes: Sequence[str] | None = None,
) -> LabelSummary:
    """Write `output_path` in `format`, which defaults to the format implied by its suffix.

    `classes` restricts the objects that are proposed for images without annotations.
    """
    destination = Destination(output_path, config.data, format, overwrite, masks)
    output_path = destination.output_path
    summary = LabelSummary(str(output_path), destination.format.name)
    try:
        with destination.lock_output():
            dataset = read_source(config, destination, summary)
            describer = Describer(model, dataset, style, masks, classes)
            with get_journal_path(output_path).open("a+b") as file:
                journal = Journal(file)
                completed = _describe_all(describer, dataset, journal, destination, summary)

                def iterate_images() -> Iterator[LabeledImage]:
                    for image in completed:
                        regions = _build_labeled_regions(image.record, journal[image.key])
                        yield LabeledImage(image.record, image.name, image.directory, regions)

                if completed:
                    attribution = format_credit_placeholder(model.id)
                    destination.write(
                        LabeledDataset(
                            iterate_images,
                            attribution,
                            dataset.licences,
                            destination.base_directory,
                            tuple(dict.fromkeys(describer.classes or ())),
                        )
                    )
            get_journal_path(output_path).unlink()
    except OSError as error:
        raise InputError(f"{output_path} cannot be written: {error}") from None
    if not completed:
        raise InputError(f"none of the images in {config.data} could be labelled")
    return summary


def _describe_all(
    describer: Describer,
    dataset: Dataset,
    journal: Journal,
    destination: Destination,
    summary: LabelSummary,
) -> list[_CompletedImage]:
    features, dropped, completed = (
        destination.format.supported_features,
        Counter(summary.left_out),
        [],
    )
    for record in track(dataset.records, "Labelling", len(dataset.records)):
        if record.image is None:
            continue
        try:
            key = describer.describe_cached(record, record.image, journal)
        except InputError as error:
            summary.skip(Problem(record.origin, str(error), about="image"))
            continue
        dropped += count_dropped_annotations(record, features)
        filtered = replace(
            filter_annotations(record, features),
            complete=record.complete and not describer.needs_proposals(record),
        )
        regions = _build_labeled_regions(record, journal[key])
        phrase_count = sum(bool(labeled.text) for labeled in regions)
        if (
            not phrase_count
            and not filtered.phrases
            and FormatFeature.IMAGES_WITHOUT_PHRASES not in features
        ):
            dropped[FormatFeature.IMAGES_WITHOUT_PHRASES.value] += 1
            continue
        if not record.regions and not describer.needs_proposals(record):
            dropped[_ANNOTATED_AS_EMPTY] += 1
        summary.images += 1
        summary.phrases += phrase_count if FormatFeature.PHRASES in features else 0
        summary.kept_phrases += len(filtered.phrases)
        summary.needs_review += sum(labeled.needs_review for labeled in regions)
        completed.append(
            _CompletedImage(filtered, key, *destination.resolve_image_path(record, record.image))
        )
    summary.left_out, summary.resumed = dict(dropped), describer.resumed_count
    return completed


def _build_labeled_regions(
    record: Record, descriptions: list[dict[str, Any]]
) -> list[LabeledRegion]:
    description_by_index = {description["index"]: description for description in descriptions}
    # Only some of the proposed boxes are described, so their indexes have gaps.
    regions = dict(enumerate(record.regions)) or {
        index: Region(parse_xyxy(description["box"]), description["category"])
        for index, description in description_by_index.items()
    }
    labeled = []
    for index, region in regions.items():
        # A box without a description, as in a blank image, is kept for review.
        description = description_by_index.get(
            index, {"text": "", "confidence": 0.0, "unambiguous": False}
        )
        needs_review = region.crowd or not description["unambiguous"]  # a crowd is not one object
        confidence = round(description["confidence"], 4)
        masked = replace(region, mask=description.get("mask", region.mask))
        labeled.append(
            LabeledRegion(
                masked,
                description["text"],
                confidence,
                needs_review,
                "mask" in description,
                description.get("score"),
            )
        )
    return labeled
