"""The ensemble's weights and thresholds."""

import pytest
import torch

from refexp.config.calibration import EnsembleCalibration
from refexp.config.training import BundleConfig
from refexp.inference.ensemble_calibration import EnsembleScores, apply_calibration
from refexp.training.calibration.ensemble import EnsembleCalibrationSet, calibrate_ensemble


def simulate_scores(seed, count=4000):
    """Targets drawn from the listener's scores at half their size; a fifth are absent."""
    torch.manual_seed(seed)
    listener, has_target = 8 * torch.randn(count, 4), torch.arange(count) % 5 > 0
    target = torch.multinomial((listener / 2).softmax(-1), 1)
    scores = torch.stack([listener, torch.randn(count, 4), torch.zeros(count, 4)], dim=-1)
    presence = (torch.randn(count) + torch.where(has_target, 2.0, -2.0))[:, None].expand(-1, 4)
    hits = (torch.arange(4) == target) & has_target[:, None]
    module_scores = EnsembleScores(scores, presence, torch.ones(count, 4))
    return EnsembleCalibrationSet(
        module_scores, hits, has_target, torch.zeros(count, dtype=torch.bool)
    )


def test_thresholds_meet_targets_on_held_out_phrases():
    config = BundleConfig()
    calibration, _ = calibrate_ensemble(simulate_scores(0), EnsembleCalibration(), config)
    module_scores, hits, has_target, _ = simulate_scores(1)
    _, best, present, confidence = apply_calibration(module_scores, calibration)
    is_correct, absent = (
        hits.gather(1, best[:, None])[:, 0].float(),
        present <= calibration.absent_below,
    )

    assert calibration.ranking[:2] == pytest.approx((0.5, 0), abs=0.06)
    for min_confidence, precision in (
        (calibration.found_from, config.found_precision),
        (calibration.unambiguous_from, config.unambiguous_precision),
    ):
        assert is_correct[has_target & (confidence >= min_confidence)].mean() == pytest.approx(
            precision, abs=0.015
        )
    assert absent[~has_target].float().mean() == pytest.approx(config.absent_recall, abs=0.04)
    assert absent[has_target].float().mean() <= config.false_absent


def test_calibrate_prioritizes_false_absent_over_absent_recall():
    fitted_on = simulate_scores(0)
    config = BundleConfig(absent_recall=1, false_absent=0.002)
    calibration, _ = calibrate_ensemble(fitted_on, EnsembleCalibration(), config)
    absent = (
        apply_calibration(fitted_on.module_scores, calibration).presence_prob
        <= calibration.absent_below
    )
    assert 0 < absent[fitted_on.has_target].float().mean() <= 0.0025


@pytest.mark.parametrize(
    ("config", "name", "bound"),
    [
        (BundleConfig(found_precision=0.5, found_between=(0.55, 0.6)), "found_from", 0.55),
        (BundleConfig(found_precision=1, found_between=(0.9, 0.99)), "found_from", 0.99),
        (BundleConfig(absent_between=(0.01, 0.05)), "absent_below", 0.05),
    ],
)
def test_thresholds_are_clipped_to_configured_bounds(config, name, bound):
    calibration, _ = calibrate_ensemble(simulate_scores(0), EnsembleCalibration(), config)
    assert getattr(calibration, name) == bound
