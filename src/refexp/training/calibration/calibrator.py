"""Fits one `Calibrator` on phrases with known targets."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.boxes import HIT_IOU
from refexp.config.calibration import CalibratorConfig, Weights
from refexp.config.training import BundleConfig
from refexp.inference.calibrator import (
    BIAS,
    MAX_PRESENCE,
    Calibrator,
    CalibratorInputs,
    Columns,
    add_presence_column,
    gather_answer_columns,
    mask_scores,
    rank_candidates,
    stack_terms,
)
from refexp.inference.context import Composition
from refexp.inference.features.base import INCONCLUSIVE, UNVERIFIED
from refexp.modeling.extraction.extractor import to_box_tensor
from refexp.records import Box, Record
from refexp.structures.box_ops import box_iou
from refexp.training.calibration.fitting import (
    fit_absent_threshold,
    fit_precision_threshold,
    fit_weights,
    make_logistic_loss,
    round_weights,
)

_MAX_CANDIDATES = 128  # of each phrase, which bounds memory
# These duplicate other columns, or are rules. They get no weight unless they already have one.
_UNFITTED_SUFFIXES = (
    "composer.prob",
    "composer.log_prob",
    "composer.certainty",
    ".is_ranked",
    MAX_PRESENCE,
    UNVERIFIED,
    INCONCLUSIVE,
)


class Example(NamedTuple):
    """One phrase's calibrator inputs, with its labels."""

    inputs: CalibratorInputs
    hits: Tensor  # (N,) True where the answer is correct if that candidate ranks first
    has_target: bool
    counts_as_false_absent: bool = True  # False: only if the answer would have been correct

    def drop_columns(self, prefix: str) -> Self:
        columns = {k: v for k, v in self.inputs.columns.items() if not k.startswith(prefix)}
        return self._replace(inputs=self.inputs._replace(columns=columns))


class ExampleBatch(NamedTuple):
    inputs: CalibratorInputs  # (P, N)
    hits: Tensor  # (P, N)
    has_target: Tensor  # (P,)

    def is_correct(self, probs: Tensor) -> Tensor:
        return self.hits.gather(1, probs.argmax(1, keepdim=True))[:, 0]


def match_targets(boxes: Tensor, targets: Sequence[Box], record: Record) -> Tensor:
    """Return (N, targets) whether each of the normalized `boxes` is a hit on each target."""
    normalized = to_box_tensor(targets) / torch.tensor([record.width, record.height] * 2)
    return box_iou(boxes, normalized) >= HIT_IOU


def build_example(
    inputs: CalibratorInputs, composition: Composition, targets: Sequence[Box], record: Record
) -> Example:
    is_hit = match_targets(inputs.boxes, targets, record)
    hits = is_hit.any(1) & (len(targets) == 1)
    if composition.is_plural:
        answer = composition.answer
        is_correct = bool(targets) and len(answer) == len(targets) and is_hit[answer].any(0).all()
        hits = torch.full_like(hits, bool(is_correct))
    rows = inputs.columns["composer.prob"].add(inputs.allowed).argsort(descending=True, stable=True)
    rows = rows[: min(int(inputs.allowed.sum()), _MAX_CANDIDATES)]
    columns = {name: v if len(v) == 1 else v[rows] for name, v in inputs.columns.items()}
    selected = CalibratorInputs(columns, inputs.allowed[rows], inputs.boxes[rows])
    return Example(selected, hits[rows], bool(targets))


def stack_examples(examples: Sequence[Example]) -> ExampleBatch:
    def pad_rows(rows: list[Tensor]) -> Tensor:
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    columns: Columns = {}
    for name in sorted({name for item in examples for name in item.inputs.columns}):
        values = [item.inputs.columns.get(name, torch.zeros(1)) for item in examples]
        if any(len(row) > 1 for row in values):
            values = [row.expand_as(item.hits) for row, item in zip(values, examples, strict=True)]
        columns[name] = pad_rows(values)
    inputs = CalibratorInputs(
        columns,
        pad_rows([item.inputs.allowed for item in examples]),
        pad_rows([item.inputs.boxes for item in examples]),
    )
    has_target = torch.tensor([item.has_target for item in examples])
    return ExampleBatch(inputs, pad_rows([item.hits for item in examples]), has_target)


def add_new_terms(weights: Weights, names: Collection[str]) -> Weights:
    """Return `weights` with a zero for each of `names` that has none."""
    return dict.fromkeys((n for n in names if not n.endswith(_UNFITTED_SUFFIXES)), 0.0) | weights


def fit_ranking(batch: ExampleBatch, initial: Weights) -> Weights:
    """Fit a softmax over candidates, on singular phrases whose target is among them."""
    columns = batch.inputs.columns
    weights = add_new_terms(initial, [name for name, v in columns.items() if v.shape[1] > 1])
    rows = batch.hits.any(1) & (columns["composer.is_plural"][:, 0] == 0)
    hits, allowed = batch.hits[rows], batch.inputs.allowed[rows]
    terms = stack_terms({name: v[rows] for name, v in columns.items()}, weights, hits.shape)

    def compute_nll(values: Tensor) -> Tensor:
        log_probs = mask_scores(terms @ values, allowed).log_softmax(-1)
        return -log_probs.masked_fill(~hits, -torch.inf).logsumexp(-1).sum()

    return name_weights(weights, fit_weights(compute_nll, tuple(weights.values())))


def fit_linear_models(
    batch: ExampleBatch, initial: CalibratorConfig, *, balance_presence: bool
) -> CalibratorConfig:
    """Fit the ranking, then presence given the best candidate, then correctness given both."""
    ranking, has_target = fit_ranking(batch, initial.ranking), batch.has_target
    probs = rank_candidates(batch.inputs, ranking)
    columns = gather_answer_columns(batch.inputs, probs)
    balance = (~has_target).sum().clamp(min=1) / has_target.sum() if balance_presence else 1.0
    presence, presence_logit = _fit_logistic(
        columns, initial.presence, has_target, torch.where(has_target, balance, 1.0)
    )
    columns = add_presence_column(columns, presence_logit)
    correctness, _ = _fit_logistic(columns, initial.correctness, batch.is_correct(probs))
    update = {"ranking": ranking, "presence": presence, "correctness": correctness}
    return initial.model_copy(update=update)


def fit_calibrator(
    examples: Sequence[Example], initial: CalibratorConfig, config: BundleConfig
) -> CalibratorConfig:
    """Fit the weights and the thresholds on the same `examples`."""
    if not any(item.has_target for item in examples):
        return initial
    batch = stack_examples(examples)
    # Generated absent phrases are easier than users', so both classes get the same total weight.
    fitted = fit_linear_models(batch, initial, balance_presence=True)
    probs, presence_logit, correctness_logit = Calibrator(fitted)(batch.inputs)
    is_correct = batch.is_correct(probs)
    is_counted = torch.tensor([item.counts_as_false_absent for item in examples])
    is_counted |= is_correct | ~batch.has_target
    absent_below = fit_absent_threshold(
        F.sigmoid(presence_logit[is_counted]),
        batch.has_target[is_counted],
        initial.absent_below,
        config,
    )
    confidence = correctness_logit.minimum(presence_logit).sigmoid()
    found_from = fit_precision_threshold(
        confidence, is_correct, config.found_precision, initial.found_from
    )
    thresholds = {
        "absent_below": float(np.clip(absent_below, *config.absent_between)),
        "found_from": float(np.clip(found_from, *config.found_between)),
    }
    return fitted.model_copy(update=thresholds)


def name_weights(terms: Collection[str], values: Tensor) -> Weights:
    return dict(zip(terms, round_weights(values), strict=True))


def _fit_logistic(
    columns: Columns, initial: Weights, labels: Tensor, sample_weight: Tensor | None = None
) -> tuple[Weights, Tensor]:
    """Return the fitted weights, and the logits (P,) that they give."""
    weights = add_new_terms(initial, [BIAS, *columns])
    terms = stack_terms(columns, weights, torch.Size([len(labels), 1]))[:, 0]
    fitted = fit_weights(make_logistic_loss(terms, labels, sample_weight), tuple(weights.values()))
    return name_weights(weights, fitted), terms @ fitted
