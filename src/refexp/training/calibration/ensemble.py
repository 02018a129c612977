"""Fits the ensemble's weights, probabilities and thresholds on val."""

from collections.abc import Mapping
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refexp.boxes import HIT_IOU
from refexp.config.calibration import Calibration, EnsembleCalibration
from refexp.config.training import BundleConfig
from refexp.data.synthetic.category_phrases import NegativeSampler, sample_unique_names
from refexp.devices import move_to_device
from refexp.inference.ensemble import Ensemble, EnsembleNetworks
from refexp.inference.ensemble_calibration import (
    EnsembleScores,
    combine_module_scores,
    compute_confidence_features,
    compute_presence_features,
)
from refexp.progress import track
from refexp.structures.candidates import GIVEN
from refexp.text import tokenize
from refexp.training.calibration.fitting import (
    fit_absent_threshold,
    fit_precision_threshold,
    fit_weights,
    make_logistic_loss,
    round_weights,
)
from refexp.training.examples import Examples

_NEGATIVES_PER_IMAGE, _NAMES_PER_IMAGE = 5, 3  # maximum
_MAX_IMAGES = 1_000


class EnsembleCalibrationSet(NamedTuple):
    """Module scores of val phrases against one source's candidates."""

    module_scores: EnsembleScores
    hits: Tensor  # (P, N) True for a candidate that is a target
    has_target: Tensor  # (P,) False if the phrase has no target in the image
    ranking_only: Tensor  # (P,) True for a unique object's name, or several targets


def calibrate_sources(
    modules: EnsembleNetworks,
    examples: Examples,
    previous: Mapping[str, Calibration],
    config: BundleConfig,
) -> tuple[dict[str, Calibration], dict[str, float]]:
    """Return each source's calibration, and the ensemble's accuracy with it."""
    calibration, accuracy = {}, {}
    for source in (GIVEN, *examples.proposers(examples.val[0])):
        initial = previous.get(source, Calibration())
        ensemble, accuracy[source] = initial.ensemble, 0.0
        if scored := score_val(modules, examples, source, config):
            ensemble, accuracy[source] = calibrate_ensemble(scored, ensemble, config)
        if source != GIVEN:  # box uncertainty already lowers these confidences
            ensemble = ensemble.model_copy(update={"unambiguous_from": ensemble.found_from})
        calibration[source] = initial.model_copy(update={"ensemble": ensemble})
    return calibration, accuracy


def score_val(
    modules: EnsembleNetworks, examples: Examples, source: str, config: BundleConfig
) -> EnsembleCalibrationSet | None:
    rng, sampler = Random(config.seed), NegativeSampler(examples.val)
    records = examples.val[:: 1 + len(examples.val) // _MAX_IMAGES]
    parts = []
    for record in track(records, f"calibrating {source}", len(records)):
        example = examples.get(record, source)
        if not example.regions.count:
            continue
        queries = [(phrase.text, phrase.targets) for phrase in record.phrases]
        if record.complete:
            queries += [
                (phrase.text, ()) for phrase in sampler.sample(record, _NEGATIVES_PER_IMAGE, rng)
            ]
        names = [
            (text, (target,)) for text, target in sample_unique_names(record, _NAMES_PER_IMAGE, rng)
        ]
        ranking_only = torch.tensor(
            [len(target_indexes) > 1 for _, target_indexes in queries] + [True] * len(names)
        )
        texts, targets = zip(*queries, *names, strict=True)
        ensemble = Ensemble(
            modules, move_to_device(example.regions, modules.device), config.decoding
        )
        module_scores, _ = ensemble.score_candidates([tokenize(text) for text in texts])
        hits = torch.stack(
            [
                (example.overlap[:, list(target_indexes)] >= HIT_IOU).any(1)
                for target_indexes in targets
            ]
        )
        has_target = torch.tensor([bool(target_indexes) for target_indexes in targets])
        parts.append(
            (*(values.cpu() for values in module_scores), hits.float(), has_target, ranking_only)
        )
    # Images without candidates are skipped, which may leave no single-target phrase.
    if not any((has_target & ~ranking_only).any() for *_, has_target, ranking_only in parts):
        return None
    *padded, target_flags, flags = zip(*parts, strict=True)
    scores, presence, objectness, hits = map(_pad_candidates, padded)
    module_scores = EnsembleScores(scores, presence, objectness)
    return EnsembleCalibrationSet(
        module_scores, hits > 0, torch.cat(target_flags), torch.cat(flags)
    )


def _pad_candidates(parts: tuple[Tensor, ...]) -> Tensor:
    rows = [row for part in parts for row in part]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-torch.inf)


def calibrate_ensemble(
    calibration_set: EnsembleCalibrationSet, initial: EnsembleCalibration, config: BundleConfig
) -> tuple[EnsembleCalibration, float]:
    """Return the fitted calibration, and its accuracy on single-target phrases."""
    module_scores, hits, has_target, ranking_only = calibration_set
    answerable = EnsembleScores(*(values[hits.any(1)] for values in module_scores))

    def compute_nll(weights: Tensor) -> Tensor:
        log_probs = combine_module_scores(answerable, weights).log_softmax(-1)
        return -log_probs.masked_fill(~hits[hits.any(1)], -torch.inf).logsumexp(-1).sum()

    ensemble = fit_weights(compute_nll, initial.ranking, lower_bounds=(0.05, 0, 0))
    # Name phrases cover small objects when fitting the ranking weights. Probabilities are fitted
    # only on human phrases with at most one target.
    keep_mask = ~ranking_only
    module_scores, hits, has_target = (
        EnsembleScores(*(x[keep_mask] for x in module_scores)),
        hits[keep_mask],
        has_target[keep_mask],
    )
    probability = combine_module_scores(module_scores, ensemble).softmax(-1)
    is_correct = hits.gather(1, probability.argmax(-1, keepdim=True))[:, 0]

    features = compute_presence_features(module_scores, probability)
    present = torch.tensor(initial.presence)
    if not has_target.all():  # balance absent and present phrases
        weight = torch.where(has_target, (~has_target).sum() / has_target.sum(), 1.0)
        present = fit_weights(
            make_logistic_loss(features, has_target, weight),
            initial.presence,
            lower_bounds=(0, 0, None),
        )
    present_logit = features @ present

    features = compute_confidence_features(module_scores, probability, present_logit)[has_target]
    confidence_weights = fit_weights(
        make_logistic_loss(features, is_correct[has_target]),
        initial.correctness,
        lower_bounds=(0.3, 0, 0, None),
    )
    outcomes = (features @ confidence_weights).sigmoid(), is_correct[has_target]
    found = fit_precision_threshold(*outcomes, config.found_precision, initial.found_from)
    unambiguous = fit_precision_threshold(
        *outcomes, config.unambiguous_precision, initial.unambiguous_from
    )
    calibration = EnsembleCalibration(
        ranking=round_weights(ensemble),
        presence=round_weights(present),
        correctness=round_weights(confidence_weights),
        absent_below=fit_absent_threshold(
            present_logit.sigmoid(), has_target, initial.absent_below, config
        ),
        found_from=float(np.clip(found, *config.found_between)),
        unambiguous_from=float(np.clip(unambiguous, *config.found_between)),
    )
    return calibration, is_correct[has_target].float().mean().item()
