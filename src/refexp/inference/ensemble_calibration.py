"""Combines the listener's, speaker's and MIL's scores into calibrated probabilities."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.config.calibration import EnsembleCalibration


class EnsembleScores(NamedTuple):
    """Module scores for P phrases and N candidates. Padding is -inf."""

    scores: Tensor  # (P, N, 3) listener, speaker and MIL; the last two are 0 unless rescored
    presence: Tensor  # (P, N) logit that a candidate is of the category named
    objectness: Tensor  # (P, N)


class CalibratedScores(NamedTuple):
    probability: Tensor  # (P, N) given that one of the candidates is meant
    best: Tensor  # (P,)
    presence_prob: Tensor  # (P,) probability that the named category is present
    confidence: Tensor  # (P,) probability that `best` is the one meant


def apply_calibration(
    module_scores: EnsembleScores, calibration: EnsembleCalibration
) -> CalibratedScores:
    weights = module_scores.scores.new_tensor
    probability = combine_module_scores(module_scores, weights(calibration.ranking)).softmax(-1)
    presence_logit = compute_presence_features(module_scores, probability) @ weights(
        calibration.presence
    )
    correctness_logit = compute_confidence_features(
        module_scores, probability, presence_logit
    ) @ weights(calibration.correctness)
    return CalibratedScores(
        probability, probability.argmax(-1), presence_logit.sigmoid(), correctness_logit.sigmoid()
    )


def combine_module_scores(module_scores: EnsembleScores, weights: Tensor) -> Tensor:
    """(P, N) Yu et al.'s Eq. 6 in log space, with MIL as a third term."""
    padding = module_scores.presence.isneginf()
    return (module_scores.scores.masked_fill(padding[..., None], 0) @ weights).masked_fill(
        padding, -torch.inf
    )


def compute_presence_features(module_scores: EnsembleScores, probability: Tensor) -> Tensor:
    """Return presence features (P, 3), which do not depend on the number of candidates."""
    max_presence = module_scores.presence.amax(-1)
    best_presence = module_scores.presence.gather(1, probability.argmax(-1, keepdim=True))[:, 0]
    return torch.stack([max_presence, best_presence, torch.ones_like(best_presence)], dim=-1)


def compute_confidence_features(
    module_scores: EnsembleScores, probability: Tensor, presence_logit: Tensor
) -> Tensor:
    """Return confidence features (P, 4)."""
    top, best = probability.max(-1, keepdim=True)
    # Cap at the listener's probability: the speaker may prefer one of two cups for "cup", although
    # the phrase does not distinguish them.
    top = top.minimum(module_scores.scores[..., 0].softmax(-1).gather(1, best))
    objectness_deficit = module_scores.objectness.gather(1, best)[:, 0] - 1
    features = [
        top[:, 0].logit(eps=1e-3),
        objectness_deficit,
        F.logsigmoid(presence_logit),
        torch.ones_like(objectness_deficit),
    ]
    return torch.stack(features, dim=-1)
