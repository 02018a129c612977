"""Per-image phrase generation, cached in the journal."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refexp.data.checks.images import explain_size_mismatch
from refexp.data.dataset import Dataset
from refexp.errors import InputError
from refexp.files import hash_file
from refexp.images import open_image
from refexp.inference.argument_checks import check_style
from refexp.labelling.journal import Journal
from refexp.records import Record
from refexp.text import allow_new_words, check_phrases

if TYPE_CHECKING:
    from refexp.inference.model import Model
    from refexp.inference.scene import Scene


class Describer:
    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        style: str,
        masks: bool,
        classes: Sequence[str] | None = None,
    ) -> None:
        self._model, self._style, self._masks = model, check_style(style), masks
        self.classes = None if classes is None else check_phrases(classes)
        if self.classes == []:
            raise InputError("classes is empty; omit it to label every object")
        self._has_regions = any(record.regions for record in dataset.records)
        self.resumed_count = 0  # Number of journal hits.
        if masks:
            model.sam()  # Load eagerly, or a missing SAM would be reported as an error per image.

    def needs_proposals(self, record: Record) -> bool:
        """Return whether `record` is unannotated, as opposed to annotated with no objects."""
        return not record.regions and not (record.complete and self._has_regions)

    def describe_cached(self, record: Record, image: Path, journal: Journal) -> bytes:
        """Describe the image unless `journal` has it, and return its journal key."""
        key = self._compute_key(record, image)
        if key in journal:
            self.resumed_count += 1
        else:
            with allow_new_words():  # An image may have as many categories as boxes.
                journal[key] = self._describe(record, image)
        return key

    def _compute_key(self, record: Record, image: Path) -> bytes:
        """Hash every input that affects the result, so that a resumed entry is never stale."""
        model, annotations = self._model, [(r.box, r.category) for r in record.regions]
        try:
            inputs = (model.id, record.id, hash_file(image), record.width, record.height)
        except OSError as error:
            raise InputError(f"{image}: {error.strerror}") from None
        source = (model.candidates, self.classes) if self.needs_proposals(record) else annotations
        options = (source, self._style, self._masks)
        return hashlib.sha256(repr((*inputs, *options)).encode()).hexdigest().encode()

    def _describe(self, record: Record, image: Path) -> list[dict[str, Any]]:
        decoded_image = open_image(image)
        if decoded_image.size != (record.width, record.height):
            raise InputError(". ".join(explain_size_mismatch(record, decoded_image.size)))
        if self.needs_proposals(record):
            scene = self._model.encode(decoded_image)
            rows = self._describe_proposals(scene)
        else:
            boxes, labels = [r.box for r in record.regions], [r.category for r in record.regions]
            scene = self._model.encode(decoded_image, boxes=boxes, labels=labels)
            rows = [dict(vars(description)) for description in scene.describe(style=self._style)]
        for row in rows if self._masks else ():
            region = None if self.needs_proposals(record) else record.regions[row["index"]]
            if not (region and (region.mask or region.crowd)):  # Keep existing masks.
                row["mask"] = scene.run_lengths(row["index"])["counts"]
        return rows

    def _describe_proposals(self, scene: Scene) -> list[dict[str, Any]]:
        """Describe the objects of `classes`, else of the model's custom classes, else all."""
        classes = self.classes or self._model.custom_classes
        detections = scene.detect_objects(classes) if classes else scene.classify_objects()
        descriptions = scene.describe([d.index for d in detections], style=self._style)
        return [
            vars(description) | {"category": detection.label, "score": round(detection.score, 4)}
            for description, detection in zip(descriptions, detections, strict=True)
        ]
