"""Runs queries on a scene, and scores each prediction against the ground truth."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from refexp import limits
from refexp.boxes import HIT_IOU
from refexp.errors import LimitError
from refexp.evaluation.encoding import iter_scenes
from refexp.evaluation.queries import Query
from refexp.inference.model import Model
from refexp.inference.scene import Scene
from refexp.modeling.extraction.store import FeatureStore
from refexp.records import Record
from refexp.results import Match, Status
from refexp.structures.box_ops import box_iou


@dataclass(slots=True)
class Prediction:
    record: Record
    query: Query
    source: str
    status: Status
    confidence: float
    boxes: list[list[float]]  # the whole answer
    indexes: list[int]
    context: list[float] | None
    matched: int  # number of targets matched one-to-one with `boxes`
    first_correct: bool  # `match.box` is a target
    top_correct: bool  # the top-ranked box is a target, even if the status is "absent"
    chance: float  # the fraction of the candidates that are a target
    among_objects: bool  # one of `scene.objects` is a target
    context_correct: bool | None  # `context` is the ground truth; None if unknown
    modules: dict[str, bool] | None = None  # whether each module alone ranks the target first
    mil_context_correct: bool | None = None  # MIL's context for the target is the ground truth
    mask_iou: float | None = None  # where the targets have masks

    @property
    def exact(self) -> bool:
        """One box for each target and no other, which for no target means "absent"."""
        return self.matched == len(self.boxes) == len(self.query.targets)


def predict_queries(
    scene: Scene,
    record: Record,
    source: str,
    queries: Sequence[Query],
    *,
    modules: bool = False,
    always_use_iou: bool = False,
) -> list[Prediction]:
    """Score `queries`. A given box must equal its target, unless `always_use_iou` is set."""
    texts = list(dict.fromkeys(query.text for query in queries))
    all_matches = (match for batch in _call_in_batches(scene.find_all, texts) for match in batch)
    matches = dict(zip(texts, all_matches, strict=True))
    # Read after the queries, which may append to `scene.boxes`.
    hits = compute_hit_matrix(record, scene.boxes, None if always_use_iou else source)
    objects = scene.objects
    predictions = [_score_match(record, source, q, matches[q.text], hits, objects) for q in queries]
    if modules:
        _score_modules(
            scene,
            hits,
            [prediction for prediction in predictions if prediction.query.is_single_target],
        )
    return predictions


def predict_records(
    model: Model,
    records: Sequence[Record],
    queries: Mapping[str, Sequence[Query]],
    proposer: str,
    store: FeatureStore | None,
) -> list[Prediction]:
    """Run `queries` (by record id) with given boxes, and with `proposer` if available."""
    sources = [source for source in model.sources if source in ("given", proposer)]
    return [
        prediction
        for record, source, scene in iter_scenes(model, records, sources, store)
        for prediction in predict_queries(scene, record, source, queries[record.id])
    ]


def get_module_names(predictions: Sequence[Prediction]) -> list[str]:
    return list(
        dict.fromkeys(name for prediction in predictions for name in prediction.modules or ())
    )


def compute_hit_matrix(
    record: Record, candidates: Sequence[Sequence[float]], source: str | None
) -> Tensor:
    """Return (regions, candidates): whether the candidate counts as a hit on the region."""
    regions, boxes = (
        torch.tensor(values, dtype=torch.float64).reshape(-1, 4)
        for values in ([region.box for region in record.regions], candidates)
    )
    if source == "given":  # identical boxes are indistinguishable
        return (regions[:, None] == boxes).all(-1)
    return box_iou(regions, boxes) >= HIT_IOU


def is_target_ranked_first(scores: Tensor, is_target: Tensor) -> Tensor:
    """Return (P,) from two (P, N) tensors. A tie is a miss, so label order has no effect."""
    best_target_score = scores.masked_fill(~is_target, -torch.inf).amax(-1)
    return best_target_score > scores.masked_fill(is_target, -torch.inf).amax(-1)


def _call_in_batches[T](call: Callable[[list[str]], T], texts: list[str]) -> Iterator[T]:
    """Yield the results of `call` on `texts`, split into batches within the limits."""
    for start in range(0, len(texts), limits.PHRASES):
        batch = texts[start : start + limits.PHRASES]
        try:
            yield call(batch)
        except LimitError:  # too many words or new words, which only the model can count
            if not (half := len(batch) // 2):
                raise
            yield from _call_in_batches(call, batch[:half])
            yield from _call_in_batches(call, batch[half:])


def _score_match(
    record: Record, source: str, query: Query, match: Match, hits: Tensor, objects: list[int]
) -> Prediction:
    target_hits = hits.numpy()[list(query.targets)]  # (targets, candidates)
    is_target, predicted_hits = target_hits.sum(0) > 0, target_hits[:, match.indexes]
    context_correct = None
    if query.context is not None:
        context = [match.context] if match.context else []
        context_correct = bool(compute_hit_matrix(record, context, source)[query.context].any())
    return Prediction(
        record=record,
        query=query,
        source=source,
        status=match.status,
        confidence=match.confidence,
        boxes=match.boxes,
        indexes=match.indexes,
        context=match.context,
        # Where targets overlap, a greedy pairing could spend a box on the wrong one.
        matched=int(predicted_hits[linear_sum_assignment(predicted_hits, maximize=True)].sum()),
        first_correct=bool(predicted_hits[:, :1].any()),
        top_correct=bool(match.ranking and is_target[match.ranking[0].index]),
        chance=int(is_target.sum()) / max(1, len(is_target)),
        among_objects=any(is_target[index] for index in objects),
        context_correct=context_correct,
    )


def _score_modules(scene: Scene, hits: Tensor, predictions: Sequence[Prediction]) -> None:
    if not (predictions and scene.boxes):
        for prediction in predictions:
            prediction.modules = {}  # with no candidate, every module misses
        return
    batches = list(
        _call_in_batches(scene.compute_module_scores, [p.query.text for p in predictions])
    )
    scores = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    contexts = scores.pop("context", None)
    targets = [prediction.query.targets[0] for prediction in predictions]
    correct_by_module = {
        name: is_target_ranked_first(values, hits[targets]).tolist()
        for name, values in scores.items()
    }
    for row, prediction in enumerate(predictions):
        prediction.modules = {
            name: is_correct[row] for name, is_correct in correct_by_module.items()
        }
        gt_context = prediction.query.context
        if prediction.source == "given" and gt_context is not None and contexts is not None:
            predicted_context = contexts[row, targets[row]]
            prediction.mil_context_correct = bool(
                predicted_context >= 0 and hits[gt_context, predicted_context]
            )
