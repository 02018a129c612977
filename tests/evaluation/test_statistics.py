import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from refexp.evaluation.statistics import (
    Bootstrap,
    compute_calibration_error,
    compute_paired_p_value,
    compute_reliability_bins,
)


def test_interval_matches_scipys_bootstrap_over_images():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 12, size=80)
    correct = rng.binomial(counts, rng.beta(1, 0.5, size=80))
    rows = [(str(i), j < correct[i]) for i, count in enumerate(counts) for j in range(count)]
    expected = stats.bootstrap(
        (correct, counts),
        lambda correct, counts, axis: correct.sum(axis) / counts.sum(axis),
        paired=True,
        method="percentile",
        rng=rng,
    ).confidence_interval

    actual = Bootstrap(resamples=10_000, seed=0).estimate_mean(rows)

    assert actual["value"] == pytest.approx(correct.sum() / counts.sum(), abs=1e-4)
    assert (actual["low"], actual["high"]) == pytest.approx(expected, abs=0.005)
    assert actual["count"] == counts.sum()


def test_repeating_each_images_phrases_does_not_narrow_the_interval():
    rows, bootstrap = [(str(i), i % 3 == 0) for i in range(30)], Bootstrap(500, seed=1)

    assert bootstrap.estimate_mean(rows * 10) == bootstrap.estimate_mean(rows) | {"count": 300}


def test_empty_input_returns_none():
    assert Bootstrap(10, seed=0).estimate_mean([]) is None
    assert compute_calibration_error(compute_reliability_bins([], [])) is None


@given(st.lists(st.tuples(st.integers(0, 64), st.booleans()), min_size=1))
def test_calibration_error_matches_its_definition(rows):
    confidence, correct = [n / 64 for n, _ in rows], [hit for _, hit in rows]
    confidence_sums, _ = np.histogram(confidence, bins=10, range=(0, 1), weights=confidence)
    hits, _ = np.histogram(confidence, bins=10, range=(0, 1), weights=np.array(correct, float))

    actual = compute_calibration_error(compute_reliability_bins(confidence, correct))

    assert actual == pytest.approx(np.abs(confidence_sums - hits).sum() / len(rows), abs=2e-4)


@given(st.integers(0, 6), st.integers(0, 6))
def test_paired_test_of_equal_differences_is_the_sign_test(loss_count, win_count):
    differences = [0.1] * loss_count + [0] * 3 + [-0.1] * win_count

    expected = stats.binom.sf(loss_count - 1, loss_count + win_count, 0.5)

    assert compute_paired_p_value(differences) == pytest.approx(expected)
