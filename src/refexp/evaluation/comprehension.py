"""Comprehension metrics from scored predictions. docs/evaluation.md defines each one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from refexp.data.synthetic.category_phrases import normalize_category
from refexp.evaluation.predictions import Prediction, get_module_names
from refexp.evaluation.queries import Probe
from refexp.evaluation.statistics import (
    Bootstrap,
    Estimate,
    compute_calibration_error,
    compute_reliability_bins,
)


def compute_comprehension_scores(
    predictions: Sequence[Prediction], baseline: Sequence[Prediction], bootstrap: Bootstrap
) -> dict[str, Any]:
    """Compute the metrics of one candidate source. `baseline` is the starting model's."""
    phrases = _filter_by_probe(predictions, None)
    kinds, baseline_kinds = (
        _group_by(group, lambda p: p.query.kind) for group in (phrases, baseline)
    )
    return {
        **_compute_exact_scores(phrases, baseline, bootstrap),
        "kinds": {
            kind: _compute_exact_scores(group, baseline_kinds.get(kind, []), bootstrap)
            for kind, group in kinds.items()
        },
        "mask_iou": _estimate_rate(
            (p for p in phrases if p.mask_iou is not None), lambda p: p.mask_iou, bootstrap
        ),
        **_compute_single_target_scores(phrases, baseline, bootstrap),
        **_compute_status_scores(phrases, bootstrap),
        **_compute_probe_scores(predictions, bootstrap),
        "lent_absent": _estimate_rate(
            _filter_by_probe(predictions, "negative"), _is_absent, bootstrap
        ),
        "small_lone_found": _estimate_rate(
            _filter_by_probe(predictions, "small_lone"), _is_first_correct, bootstrap
        ),
        "twins_ambiguous": _estimate_rate(
            _filter_by_probe(predictions, "twins"), lambda p: p.status == "ambiguous", bootstrap
        ),
    }


def compute_grounding_scores(phrases: Sequence[Prediction], bootstrap: Bootstrap) -> dict[str, Any]:
    """Compute the headline metrics of a dataset's phrases, and the exact-match rate by kind."""
    scores = _compute_status_scores(phrases, bootstrap)
    return {
        "phrases": len(phrases),
        "model_labelled": sum(prediction.query.model_labelled for prediction in phrases),
        "metrics": {
            "present": scores["present"],
            "absent": scores["no_target_absent"],
            "found_precision": scores["found_precision"],
            "found_coverage": scores["found_coverage"],
            "false_absent_rate": scores["true_absent"],
        },
        "kinds": {
            kind: _estimate_rate(group, _is_exact, bootstrap)
            for kind, group in _group_by(phrases, lambda p: p.query.kind).items()
        },
    }


def compute_class_scores(predictions: Sequence[Prediction], bootstrap: Bootstrap) -> dict[str, Any]:
    by_class = _group_by((p for p in predictions if p.query.category), lambda p: p.query.category)
    return {name: _compute_probe_scores(group, bootstrap) for name, group in by_class.items()}


def _compute_exact_scores(
    phrases: Sequence[Prediction], baseline: Sequence[Prediction], bootstrap: Bootstrap
) -> dict[str, Any]:
    return {
        "phrases": len(phrases),
        "model_labelled": sum(prediction.query.model_labelled for prediction in phrases),
        "exact": _estimate_rate(phrases, _is_exact, bootstrap),
        "exact_at_start": _estimate_rate(baseline, _is_exact, bootstrap),
    }


def _compute_single_target_scores(
    phrases: Sequence[Prediction], baseline: Sequence[Prediction], bootstrap: Bootstrap
) -> dict[str, Any]:
    def estimate_rate(
        subset: Iterable[Prediction], get_value: Callable[[Prediction], Any] = _is_top_correct
    ) -> Estimate | None:
        return _estimate_rate(subset, get_value, bootstrap)

    def estimate_module_rates(subset: Sequence[Prediction]) -> dict[str, Estimate | None]:
        module_results = [(p.record.id, p.modules) for p in subset if p.modules is not None]
        return {
            name: bootstrap.estimate_mean(
                (image, is_correct.get(name, False)) for image, is_correct in module_results
            )
            for name in get_module_names(subset)
        }

    single = [prediction for prediction in phrases if prediction.query.is_single_target]
    relational = [prediction for prediction in single if prediction.mil_context_correct is not None]
    bins = compute_reliability_bins([p.confidence for p in single], [p.top_correct for p in single])
    return {
        "accuracy": estimate_rate(single),
        "answered": estimate_rate(single, _is_first_correct),
        "at_start": estimate_rate(p for p in baseline if p.query.is_single_target),
        "chance": estimate_rate(single, lambda p: p.chance),
        "people": estimate_rate(p for p in single if _get_target_category(p) == "person"),
        "other_objects": estimate_rate(
            p for p in single if _get_target_category(p) not in ("person", "")
        ),
        "recall_objects": estimate_rate(single, lambda p: p.among_objects),
        "recall_candidates": estimate_rate(single, lambda p: p.chance > 0),
        "modules": estimate_module_rates(single),
        "context_accuracy": estimate_rate(relational, lambda p: p.mil_context_correct),
        "context_answered": estimate_rate(
            (p for p in single if p.exact and p.context_correct is not None),
            lambda p: p.context_correct,
        ),
        "relational_modules": estimate_module_rates(relational),
        "calibration_error": compute_calibration_error(bins),
        "reliability": bins,
    }


def _compute_status_scores(phrases: Sequence[Prediction], bootstrap: Bootstrap) -> dict[str, Any]:
    present = [prediction for prediction in phrases if prediction.query.targets]
    no_target = [prediction for prediction in phrases if not prediction.query.targets]
    return {
        "present": _estimate_rate(present, _is_exact, bootstrap),
        "several_targets": _estimate_rate(
            (p for p in present if not p.query.is_single_target), _is_exact, bootstrap
        ),
        "no_target_absent": _estimate_rate(no_target, _is_absent, bootstrap),
        "true_absent": _estimate_rate(present, _is_absent, bootstrap),
        "found_precision": _estimate_rate(filter(_is_found, phrases), _is_exact, bootstrap),
        "found_coverage": _estimate_rate(present, _is_found, bootstrap),
    }


def _compute_probe_scores(
    predictions: Sequence[Prediction], bootstrap: Bootstrap
) -> dict[str, Any]:
    """Compute the probe metrics that are also reported per class."""
    lone, missing = (
        _filter_by_probe(predictions, "lone", "small_lone"),
        _filter_by_probe(predictions, "missing"),
    )
    # F1 is the fraction of all boxes, predicted or target, that are matched.
    box_matches = (
        (prediction.record.id, box < 2 * prediction.matched)
        for prediction in _filter_by_probe(predictions, "all")
        for box in range(len(prediction.boxes) + len(prediction.query.targets))
    )
    return {
        "lone_found": _estimate_rate(lone, _is_first_correct, bootstrap),
        "lone_marked_found": _estimate_rate(
            lone, lambda p: p.first_correct and _is_found(p), bootstrap
        ),
        "all_f1": bootstrap.estimate_mean(box_matches),
        "missing_absent": _estimate_rate(missing, _is_absent, bootstrap),
        "missing_found": _estimate_rate(missing, _is_found, bootstrap),
    }


def _estimate_rate(
    subset: Iterable[Prediction], get_value: Callable[[Prediction], Any], bootstrap: Bootstrap
) -> Estimate | None:
    return bootstrap.estimate_mean(
        (prediction.record.id, float(get_value(prediction))) for prediction in subset
    )


def _filter_by_probe(predictions: Sequence[Prediction], *probes: Probe | None) -> list[Prediction]:
    return [prediction for prediction in predictions if prediction.query.probe in probes]


def _group_by(
    predictions: Iterable[Prediction], key: Callable[[Prediction], str]
) -> dict[str, list[Prediction]]:
    groups = defaultdict(list)
    for prediction in predictions:
        groups[key(prediction)].append(prediction)
    return dict(sorted(groups.items()))


def _is_exact(prediction: Prediction) -> bool:
    return prediction.exact


def _is_top_correct(prediction: Prediction) -> bool:
    return prediction.top_correct


def _is_first_correct(prediction: Prediction) -> bool:
    return prediction.first_correct


def _is_absent(prediction: Prediction) -> bool:
    return prediction.status == "absent"


def _is_found(prediction: Prediction) -> bool:
    return prediction.status == "found"


def _get_target_category(prediction: Prediction) -> str:
    return normalize_category(prediction.record.regions[prediction.query.targets[0]].category)
