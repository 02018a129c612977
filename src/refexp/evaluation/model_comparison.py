"""Scores a challenger and its baselines on the same val queries."""

from collections.abc import Mapping, Sequence
from random import Random

from refexp.checkpoint.bundle import Bundle
from refexp.config.evaluation import GateConfig
from refexp.data.dataset import Dataset
from refexp.data.leakage import find_trained_on
from refexp.errors import InputError
from refexp.evaluation.decision import MIN_NO_TARGET_COUNT, Decision, GateScores, make_decision
from refexp.evaluation.evaluator import select_scorable_records
from refexp.evaluation.predictions import predict_records
from refexp.evaluation.queries import ProbeGenerator, Query, build_dataset_queries
from refexp.evaluation.report_warnings import iter_model_labeled_warnings
from refexp.inference.model import Model
from refexp.modeling.extraction.store import FeatureStore
from refexp.records import Record

_MAX_PROBES, _PROBES_PER_IMAGE = 150, 5  # bounds the cost to a few seconds per model


def compare_models(
    config: GateConfig,
    challenger: Bundle,
    baselines: Mapping[str, Bundle],
    dataset: Dataset,
    store: FeatureStore,
) -> Decision:
    """Score every model again, as scores from a previous val split are not comparable.

    All run in fast mode, as verification would take about a second for each phrase.
    """
    val = select_scorable_records(dataset.split("val"))
    if not any(phrase.targets for record in val for phrase in record.phrases):
        raise InputError("the gate needs val phrases that have a target and a photograph")
    queries, scores = _build_queries(dataset, val), {}
    for bundle in {bundle.id: bundle for bundle in (challenger, *baselines.values())}.values():
        model = Model.load(bundle.directory, mode="fast")
        predictions = predict_records(model, val, queries, model.candidates, store)
        history = bundle.read_history()
        overlap = find_trained_on(val, dataset, history.images, history.perceptual_hashes)
        scores[bundle.id] = GateScores.from_predictions(
            bundle.id, model.candidates, predictions, len(overlap)
        )
        del model  # before the next one's networks are loaded
    notes = list(iter_model_labeled_warnings("val", val))
    if not scores[challenger.id].no_target_absent:
        notes.append(
            f"'Absent' was not tested: val gives fewer than {MIN_NO_TARGET_COUNT} phrases that "
            "surely fit nothing."
        )
    return make_decision(
        config, scores[challenger.id], {k: scores[v.id] for k, v in baselines.items()}, notes
    )


def _build_queries(dataset: Dataset, val: Sequence[Record]) -> dict[str, list[Query]]:
    """Return each record's phrases plus no-target probes, which most datasets lack."""
    queries, probe_generator = (
        {record.id: build_dataset_queries(record) for record in val},
        ProbeGenerator(dataset, 0),
    )
    probes = [
        (record.id, q)
        for record in val
        for q in probe_generator.generate_absent(record, _PROBES_PER_IMAGE)
    ]
    for record_id, probe in Random(0).sample(probes, min(_MAX_PROBES, len(probes))):
        queries[record_id].append(probe)
    return queries
