"""The grounding variant of COCO JSON, as MDETR, GLIP and YOLO-World use it.

An image entry has a `caption`, and each annotation has the character spans that describe it.
"""

from collections import defaultdict
from typing import Any

from refexp.data.formats.common import DatasetBuilder, MutableRecord
from refexp.data.formats.common.values import normalize_id, parse_phrases
from refexp.errors import InputError

SPAN_FIELD = "tokens_positive"

type Spans = tuple[tuple[int, int], ...]


class CaptionSpans:
    """Collects spans, so that boxes with equal spans become the targets of one phrase."""

    def __init__(self, images: list[Any]) -> None:
        self._captions = {
            normalize_id(image.get("id")): image["caption"]
            for image in images
            if isinstance(image, dict) and isinstance(image.get("caption"), str)
        }
        self._records: dict[str | None, MutableRecord] = {}
        self._targets: dict[tuple[str | None, Spans], list[int]] = defaultdict(list)

    def add_annotation(self, annotation: dict[str, Any], record: MutableRecord) -> None:
        """Register `annotation`, whose region is the last one of `record`."""
        image_id = normalize_id(annotation["image_id"])
        record.complete = False  # only the objects that the caption mentions have boxes
        spans = {(int(start), int(end)) for start, end in annotation[SPAN_FIELD] or ()}
        if not spans:
            return
        if image_id not in self._captions:
            raise InputError(f"`{SPAN_FIELD}` needs a `caption` on image {image_id}")
        length = len(self._captions[image_id])
        for start, end in spans:
            if not 0 <= start < end <= length:
                raise InputError(
                    f"`{SPAN_FIELD}` has the span [{start}, {end}], "
                    f"but the caption has {length} characters"
                )
        self._records[image_id] = record
        self._targets[image_id, tuple(sorted(spans))].append(len(record.regions) - 1)

    def add_phrases(self, builder: DatasetBuilder) -> None:
        """Add a phrase for each set of spans. They are joined with spaces, as in Ultralytics."""
        for (image_id, spans), targets in self._targets.items():
            record, caption = self._records[image_id], self._captions[image_id]
            texts = parse_phrases(" ".join(caption[start:end].strip() for start, end in spans))
            builder.add_phrases(record, texts, targets, record.regions[targets[0]].origin)
