"""Linear models over named feature columns: a ranking, and calibrated probabilities."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.boxes import HIT_IOU
from refexp.config.calibration import CalibratorConfig, Weights
from refexp.structures.geometry import elementwise_iou

Columns = dict[str, Tensor]
"""Each is (..., N) with a value for every candidate, or (..., 1) with one for the phrase."""

BIAS = "bias"
MAX_PRESENCE = "presence.max_logit"  # an optional column that bounds the presence logit
_MASKED_SCORE = -1e4


class CalibratorInputs(NamedTuple):
    """One phrase's N candidates, or those of a batch of phrases."""

    columns: Columns
    allowed: Tensor  # (..., N) True for a candidate that can be the answer
    boxes: Tensor  # (..., N, 4)

    def add_columns(self, columns: Columns) -> CalibratorInputs:
        return self._replace(columns=self.columns | columns)


class CalibratedOutputs(NamedTuple):
    probs: Tensor  # (..., N) of being the target, if there is one
    presence_logit: Tensor  # (...,) that some object matches
    correctness_logit: Tensor  # (...,) that the answer is exactly the targets


class Calibrator:
    """Where labels and geometry determine the answer, the composer's exact outputs prevail."""

    def __init__(self, config: CalibratorConfig) -> None:
        self.config = config

    def __call__(self, inputs: CalibratorInputs) -> CalibratedOutputs:
        probs = rank_candidates(inputs, self.config.ranking)
        columns = gather_answer_columns(inputs, probs)
        presence_logit = self._predict_logit(columns, self.config.presence, "presence")
        if MAX_PRESENCE in columns:
            presence_logit = presence_logit.minimum(columns[MAX_PRESENCE][..., 0])
        columns = add_presence_column(columns, presence_logit)
        correctness_logit = self._predict_logit(columns, self.config.correctness, "correctness")
        return CalibratedOutputs(probs, presence_logit, correctness_logit)

    @staticmethod
    def _predict_logit(columns: Columns, weights: Weights, name: str) -> Tensor:
        exact = columns[f"composer.{name}_logit"]
        logit = sum_terms(columns, weights, exact.shape)
        return logit.lerp(exact, columns["composer.certainty"])[..., 0]


def stack_terms(columns: Mapping[str, Tensor], terms: Collection[str], shape: torch.Size) -> Tensor:
    """Return the value of each of `terms`, as (*shape, len(terms))."""
    values = torch.ones(len(terms), *shape)
    for row, term in zip(values, terms, strict=True):
        for name in term.split("*") if term != BIAS else ():
            row.mul_(columns.get(name, 0))
    return values.movedim(0, -1)


def sum_terms(columns: Mapping[str, Tensor], weights: Weights, shape: torch.Size) -> Tensor:
    return stack_terms(columns, weights, shape) @ torch.tensor([*weights.values()])


def mask_scores(scores: Tensor, allowed: Tensor) -> Tensor:
    return scores.masked_fill(~allowed, _MASKED_SCORE)


def rank_candidates(inputs: CalibratorInputs, weights: Weights) -> Tensor:
    """Return each candidate's probability (..., N). Only the composer ranks a plural's members."""
    columns = inputs.columns
    scores = sum_terms(columns, weights, inputs.allowed.shape)
    composer_weight = columns["composer.certainty"].maximum(columns["composer.is_plural"])
    return (
        mask_scores(scores, inputs.allowed)
        .softmax(-1)
        .lerp(columns["composer.prob"], composer_weight)
    )


def gather_answer_columns(inputs: CalibratorInputs, probs: Tensor) -> Columns:
    """Return every column's value (..., 1) at the best candidate, and the ranking's own."""
    top_prob, best = probs.max(-1, keepdim=True)
    columns = {
        name: values if values.shape[-1] == 1 else values.gather(-1, best)
        for name, values in inputs.columns.items()
    }
    # Overlapping proposals split one object's probability, yet any of them is a correct answer.
    best_box = inputs.boxes.take_along_dim(best[..., None], -2)  # (..., 1, 4)
    is_same_object = elementwise_iou(inputs.boxes, best_box) >= HIT_IOU
    object_prob = (probs * is_same_object).sum(-1, keepdim=True)
    is_singular = 1 - columns["composer.is_plural"]
    return columns | {
        "ranking.top_logit": is_singular * top_prob.logit(1e-2),
        "ranking.object_logit": is_singular * object_prob.logit(1e-2),
    }


def add_presence_column(columns: Columns, presence_logit: Tensor) -> Columns:
    return columns | {"presence.log_prob": F.logsigmoid(presence_logit)[..., None]}
