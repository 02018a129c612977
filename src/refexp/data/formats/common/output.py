"""Input types and output helpers of the format writers."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, TextIO

from refexp.records import License, Record, Region

MODEL_ATTRIBUTION = "model-labelled by refexp"
PLACEHOLDER_CATEGORY = "object"  # for formats in which every box needs a class


class FormatFeature(StrEnum):
    """Annotation kinds that only some formats can store."""

    PHRASES = "phrases"
    MASKS = "masks"
    CAPTIONS = "captions"
    LICENSES = "licences"
    MULTIPLE_TARGETS = "phrases with several targets"
    NO_TARGET = "phrases with no target"
    IMAGES_WITHOUT_PHRASES = "images without a phrase"


@dataclass(frozen=True)
class LabeledRegion:
    region: Region
    text: str
    confidence: float
    needs_review: bool
    model_mask: bool = False  # the model predicted `region.mask`
    score: float | None = None  # the detection score, if the model predicted the class

    @property
    def metadata(self) -> dict[str, Any]:
        """Review fields. `model_phrase` repeats `text`, so that readers can detect edits."""
        fields = {
            "confidence": self.confidence,
            "needs_review": self.needs_review,
            "model_phrase": self.text,
        }
        if self.model_mask or self.region.model_mask:
            fields["model_mask"] = True
        if self.score is not None:
            fields["score"] = self.score
        return fields


@dataclass(frozen=True)
class LabeledImage:
    record: Record  # has the human-written phrases, whose targets index `regions`
    name: str  # image path, relative to `directory`
    directory: str  # relative to `LabeledDataset.base_directory`
    regions: list[LabeledRegion]

    @property
    def fields(self) -> dict[str, Any]:
        """Extra fields of a JSON image entry; see `MutableRecord.apply_metadata`."""
        split = {"split": self.record.split} if self.record.split else {}
        captions = {"captions": self.record.captions} if self.record.captions else {}
        return {
            "image_folder": self.directory,
            "complete": self.record.complete,
            **split,
            **captions,
        }

    def get_other_phrases(self, index: int) -> list[str]:
        """Return the human-written phrases whose only target is region `index`."""
        return [phrase.text for phrase in self.record.phrases if phrase.targets == (index,)]


@dataclass(frozen=True)
class LabeledDataset:
    """The result of a labeling run. `images` streams it from disk on each call."""

    images: Callable[[], Iterator[LabeledImage]]
    attribution: str
    licenses: tuple[License, ...]
    base_directory: Path  # root of each `LabeledImage.directory`
    class_names: tuple[str, ...] = ()  # numbered first and in order, even if no box has them


def open_output(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def write_json_list(file: TextIO, items: Iterable[object]) -> None:
    file.write("[")
    for index, item in enumerate(items):
        file.write((",\n" if index else "\n") + json.dumps(item))
    file.write("\n]")
