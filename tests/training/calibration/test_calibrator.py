"""Fitting a calibrator on two simulated modules of known accuracy."""

import pytest
import torch
import torch.nn.functional as F

from refexp.config.calibration import Calibration
from refexp.config.training import BundleConfig
from refexp.inference.calibrator import Calibrator, CalibratorInputs
from refexp.training.calibration.calibrator import Example, fit_calibrator, stack_examples

CONFIG, PHRASES, CANDIDATES = BundleConfig(), 4000, 5
INITIAL = Calibration().in_domain
BOXES = torch.tensor([[x, 0, x + 1, 1] for x in range(CANDIDATES)]) / CANDIDATES


def simulate_examples(seed, count=PHRASES):
    """The ensemble is accurate on in-domain phrases, and the composer on the rest.

    Only the composer's outputs predict presence.
    """
    torch.manual_seed(seed)
    has_target, in_domain = torch.rand(count) < 0.8, (torch.rand(count, 1) < 0.5).float()
    hits = F.one_hot(torch.randint(CANDIDATES, (count,)), CANDIDATES).bool() & has_target[:, None]
    composer_probs, ensemble_probs = (
        (2 * (2 * is_informed * hits + torch.randn(hits.shape))).softmax(-1)
        for is_informed in (1 - in_domain, in_domain)
    )
    columns = {
        "composer.prob": composer_probs,
        "composer.smoothed_log_prob": (composer_probs + 0.01).log(),
        "ensemble.smoothed_log_prob": (ensemble_probs + 0.01).log(),
        "ensemble.in_domain_prob": in_domain,
        "composer.presence_logit": 3 * has_target[:, None] - 1 + torch.randn(count, 1),
        "composer.correctness_logit": torch.randn(count, 1),
        "composer.certainty": torch.zeros(count, 1),
        "composer.is_plural": torch.zeros(count, 1),
    }
    allowed = torch.ones(CANDIDATES, dtype=torch.bool)
    return [
        Example(
            CalibratorInputs({name: v[row] for name, v in columns.items()}, allowed, BOXES),
            hits[row],
            bool(has_target[row]),
        )
        for row in range(count)
    ]


@pytest.fixture(scope="module")
def fitted():
    return fit_calibrator(simulate_examples(0), INITIAL, CONFIG)


@pytest.fixture(scope="module")
def held_out():
    return stack_examples(simulate_examples(1))


def test_ranking_weights_modules_by_domain(fitted, held_out):
    def compute_accuracy(scores):
        return held_out.is_correct(scores).float().mean()

    columns = held_out.inputs.columns
    composer, ensemble = (columns[f"{name}.smoothed_log_prob"] for name in ("composer", "ensemble"))
    best = compute_accuracy(ensemble.where(columns["ensemble.in_domain_prob"] > 0, composer))
    assert compute_accuracy(Calibrator(fitted)(held_out.inputs).probs) > best - 0.01
    assert max(map(compute_accuracy, (composer, ensemble, composer + ensemble))) < best - 0.1


def test_probabilities_are_calibrated_on_held_out_phrases(fitted, held_out):
    probs, presence_logit, correctness_logit = Calibrator(fitted)(held_out.inputs)
    # It is fitted as if absent phrases were as common as true ones; this undoes that.
    log_prior = (held_out.has_target.sum() / (~held_out.has_target).sum()).log()
    for predicted, observed in (
        ((presence_logit + log_prior).sigmoid(), held_out.has_target.float()),
        (correctness_logit.sigmoid(), held_out.is_correct(probs).float()),
    ):
        assert predicted.std() > 0.25
        for rows in predicted.argsort().chunk(5):
            assert (predicted[rows] - observed[rows]).mean().abs() < 0.05


def test_thresholds_meet_targets_on_held_out_phrases(fitted, held_out):
    probs, presence_logit, correctness_logit = Calibrator(fitted)(held_out.inputs)
    is_absent = presence_logit.sigmoid() <= fitted.absent_below
    is_found = presence_logit.minimum(correctness_logit).sigmoid() >= fitted.found_from
    assert is_found.float().mean() > 0.3
    assert held_out.is_correct(probs)[is_found].float().mean() > CONFIG.found_precision - 0.02
    assert is_absent[held_out.has_target].float().mean() < CONFIG.false_absent + 0.01
    assert is_absent[~held_out.has_target].float().mean() > 0.75


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tiny_val_split_keeps_initial_weights(count):
    fitted = fit_calibrator(simulate_examples(0, 3)[:count], INITIAL, CONFIG)
    for name in ("ranking", "presence", "correctness"):
        for term, weight in getattr(fitted, name).items():
            assert weight == pytest.approx(getattr(INITIAL, name).get(term, 0), abs=0.7)


def test_default_calibrator_passes_on_the_composers_ranking(held_out):
    probs = held_out.inputs.columns["composer.prob"]
    inputs = held_out.inputs.add_columns({"composer.log_prob": probs.log()})
    torch.testing.assert_close(Calibrator(Calibration().default)(inputs).probs, probs)


def test_certainty_overrides_every_fitted_weight(fitted, held_out):
    inputs = held_out.inputs.add_columns({"composer.certainty": torch.ones(PHRASES, 1)})
    names = ("prob", "presence_logit", "correctness_logit")
    expected = [inputs.columns[f"composer.{name}"].squeeze(1) for name in names]
    torch.testing.assert_close(list(Calibrator(fitted)(inputs)), expected)
