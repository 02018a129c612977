"""The report's galleries: a random sample of predictions, at most one per image."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from refexp.evaluation.evaluator import EvaluationRun
from refexp.evaluation.generation import Generation
from refexp.evaluation.predictions import Prediction
from refexp.images import open_image
from refexp.records import Record
from refexp.visualization import BLUE, GREEN, ORANGE, BoxAnnotation, draw_annotations, get_color

Row = TypeVar("Row", Prediction, Generation)
_THUMBNAIL_SIDE, _THUMBNAIL_TEXT = 420, 20  # pixels


@dataclass(frozen=True)
class Caption:
    text: str
    detail: str
    color: str | None = None


@dataclass(frozen=True)
class Thumbnail:
    url: str  # a data: URL
    image_id: str  # the record's id
    captions: list[Caption]


@dataclass(frozen=True)
class Gallery:
    title: str
    legend: str
    thumbnails: list[Thumbnail]


def build_galleries(run: EvaluationRun, size: int, seed: int) -> list[Gallery]:
    def sample_images(rows: Iterable[Row]) -> list[list[Row]]:
        """Return the rows of `size` random images."""
        by_image = defaultdict(list)
        for row in rows:
            by_image[row.record.id].append(row)
        return rng.sample(list(by_image.values()), min(size, len(by_image)))

    def sample_thumbnails(
        predictions: Iterable[Prediction], *, context: bool = False
    ) -> list[Thumbnail]:
        return [
            _render_prediction(rng.choice(rows), context) for rows in sample_images(predictions)
        ]

    rng = Random(seed)
    scored = [p for p in run.predictions if not p.query.probe and p.source in run.main_sources]
    hits = [prediction for prediction in scored if prediction.exact and prediction.boxes]
    all_galleries = [
        Gallery("Hits", "The answer is exactly the targets.", sample_thumbnails(hits)),
        Gallery(
            "Misses",
            "Orange boxes are the answer; dashed green ones are the targets, if there are any.",
            sample_thumbnails(prediction for prediction in scored if not prediction.exact),
        ),
        Gallery(
            "Context boxes",
            "The dashed blue box is the object that best supports a right answer.",
            sample_thumbnails(
                (prediction for prediction in hits if prediction.context), context=True
            ),
        ),
        Gallery(
            "Generated phrases",
            "Written together for the objects that the dataset refers to, with boxes given.",
            [
                _render_generation(rows)
                for rows in sample_images(w for w in run.generations if w.reranked)
            ],
        ),
    ]
    return [gallery for gallery in all_galleries if gallery.thumbnails]


def _render_prediction(prediction: Prediction, context: bool) -> Thumbnail:
    annotations = [
        BoxAnnotation(box, "", GREEN if prediction.exact else ORANGE) for box in prediction.boxes
    ]
    for target in () if prediction.exact else prediction.query.targets:
        annotations.append(
            BoxAnnotation(prediction.record.regions[target].box, "", GREEN, dashed=True)
        )
    if context:
        annotations.append(BoxAnnotation(prediction.context, "", BLUE, dashed=True))
    detail = f"{prediction.status}, {prediction.confidence:.0%} · boxes: {prediction.source}"
    detail += " · model-labelled" if prediction.query.model_labelled else ""
    return _render_thumbnail(
        prediction.record, annotations, [Caption(prediction.query.text, detail)]
    )


def _render_generation(generations: Sequence[Generation]) -> Thumbnail:
    annotations, captions = [], []
    for index, row in enumerate({row.target: row for row in generations}.values()):
        annotations.append(
            BoxAnnotation(row.record.regions[row.target].box, str(index + 1), get_color(index))
        )
        prefix = "" if row.unambiguous else "ambiguous · "
        detail = f"{prefix}{'model-labelled ' * row.model_labelled}reference: {row.references[0]}"
        captions.append(Caption(f"{index + 1}. {row.text}", detail, get_color(index)))
    return _render_thumbnail(generations[0].record, annotations, captions)


def _render_thumbnail(
    record: Record, annotations: Sequence[BoxAnnotation], captions: list[Caption]
) -> Thumbnail:
    assert record.image is not None
    jpeg = io.BytesIO()
    image = open_image(record.image)
    draw_annotations(
        image, annotations, max_side=_THUMBNAIL_SIDE, min_font_size=_THUMBNAIL_TEXT
    ).save(jpeg, "JPEG", quality=82)
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return Thumbnail(url, f"{record.split} · {record.id}", captions)
