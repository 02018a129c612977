"""The headline metrics alone: a dataset's phrases, scored with one source of boxes."""

from collections.abc import Sequence
from typing import Any

from refexp.config.evaluation import EvaluateConfig
from refexp.data.dataset import Dataset
from refexp.data.leakage import find_trained_on
from refexp.evaluation.comprehension import compute_grounding_scores
from refexp.evaluation.encoding import iter_scenes
from refexp.evaluation.evaluator import select_scorable_records
from refexp.evaluation.predictions import predict_queries
from refexp.evaluation.queries import build_dataset_queries
from refexp.evaluation.report_warnings import iter_evaluation_warnings, iter_history_warnings
from refexp.evaluation.statistics import Bootstrap
from refexp.inference.model import Model


def evaluate_grounding(
    model: Model, dataset: Dataset, splits: Sequence[str], source: str, config: EvaluateConfig
) -> dict[str, Any]:
    """Return the document of `refexp evaluate --grounding-only`.

    Given boxes are matched by IoU like proposed ones, so that the two sources are comparable.
    """
    bootstrap, history = Bootstrap(config.resamples, config.seed), model.bundle.read_history()
    records_by_split = {
        split: records
        for split in splits
        if (
            records := select_scorable_records(dataset.split(split), config.max_images, config.seed)
        )
    }
    scores = {}
    for split, records in records_by_split.items():
        predictions = [
            prediction
            for record, _, scene in iter_scenes(model, records, [source], None)
            for prediction in predict_queries(
                scene, record, source, build_dataset_queries(record), always_use_iou=True
            )
        ]
        scores[split] = {"images": len(records), **compute_grounding_scores(predictions, bootstrap)}
    trained_on = {
        split: len(find_trained_on(records, dataset, history.images, history.perceptual_hashes))
        for split, records in records_by_split.items()
    }
    return {
        "model": model.id,
        "mode": model.mode,
        "boxes": source,
        "notes": [
            *iter_evaluation_warnings(dataset, records_by_split, trained_on),
            *iter_history_warnings(history),
        ],
        "splits": scores,
    }
