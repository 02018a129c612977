"""Builds the document that `scores.json` holds and `refexp evaluate --json` prints."""

from typing import Any

from refexp.config.evaluation import EvaluateConfig
from refexp.data.leakage import find_trained_on
from refexp.evaluation.comprehension import compute_class_scores, compute_comprehension_scores
from refexp.evaluation.evaluator import EvaluationRun
from refexp.evaluation.generation import compute_generation_scores
from refexp.evaluation.predictions import Prediction
from refexp.evaluation.report_warnings import iter_evaluation_warnings, iter_history_warnings
from refexp.evaluation.statistics import Bootstrap
from refexp.records import Record


def compute_scores(run: EvaluationRun, config: EvaluateConfig) -> dict[str, Any]:
    bootstrap, history = Bootstrap(config.resamples, config.seed), run.bundle.read_history()
    generation = _score_generation(run, config, bootstrap)
    trained_on = find_trained_on(
        run.records, run.dataset, history.images, history.perceptual_hashes
    )
    scored: dict[str, list[Record]] = {}
    for record in run.records:
        scored.setdefault(record.split, []).append(record)
    splits: dict[str, Any] = {}
    for split, records in scored.items():
        names = sorted({phrase.source for record in records for phrase in record.phrases})
        splits[split] = {
            "images": len(records),
            "trained_on": sum(record.split == split for record in trained_on),
            "overall": _score_comprehension(run, split, None, bootstrap),
            "datasets": {name: _score_comprehension(run, split, name, bootstrap) for name in names},
            "classes": {
                source: compute_class_scores(
                    _filter_predictions(run.predictions, split, source), bootstrap
                )
                for source in run.main_sources
            },
            "generation": generation.get(split, {}),
        }
    overlap_counts = {name: split["trained_on"] for name, split in splits.items()}
    notes = list(iter_evaluation_warnings(run.dataset, scored, overlap_counts))
    notes += iter_history_warnings(history)
    for name in sorted(set(config.modules_with) - set(run.sources)):
        notes.append(f"evaluate.modules_with names {name}, which is not among the boxes scored.")
    return {
        "model": run.bundle.id,
        "mode": run.mode,
        "started_from": history.started_from,
        "candidates": run.bundle.manifest.candidates,
        "split_by": run.dataset.split_by,
        "notes": notes,
        "splits": splits,
    }


def _score_comprehension(
    run: EvaluationRun, split: str, dataset: str | None, bootstrap: Bootstrap
) -> dict[str, Any]:
    """Return the scores by candidate source. `dataset=None` pools all phrases and probes."""
    return {
        source: compute_comprehension_scores(
            _filter_predictions(run.predictions, split, source, dataset),
            _filter_predictions(run.at_start, split, source, dataset),
            bootstrap,
        )
        for source in run.sources
    }


def _filter_predictions(
    predictions: list[Prediction], split: str, source: str, dataset: str | None = None
) -> list[Prediction]:
    return [
        prediction
        for prediction in predictions
        if (prediction.record.split, prediction.source) == (split, source)
        and dataset in (None, prediction.query.dataset)
    ]


def _score_generation(
    run: EvaluationRun, config: EvaluateConfig, bootstrap: Bootstrap
) -> dict[str, Any]:
    """Return the generation scores by split, dataset and decoding method."""
    if not run.generations:
        return {}
    from refexp.evaluation.caption_metrics import TextScorer  # needs the `train` extra

    texts = (text for row in run.generations for text in (row.text, *row.references))
    scorer = TextScorer(texts, with_meteor=config.meteor)
    scores: dict[str, Any] = {}
    for split, dataset in sorted({(row.record.split, row.dataset) for row in run.generations}):
        rows = [w for w in run.generations if (w.record.split, w.dataset) == (split, dataset)]
        scores.setdefault(split, {})[dataset] = {
            name: compute_generation_scores(
                [w for w in rows if w.reranked == reranked], scorer, bootstrap
            )
            for name, reranked in (("greedy", False), ("reranked", True))
        }
    return scores
