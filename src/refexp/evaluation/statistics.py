"""Bootstrap confidence intervals and calibration metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

_BIN_COUNT = 10
_PERMUTATION_COUNT = 4_096  # the test is exact for up to 12 images that differ
DIGITS = 4


class Estimate(TypedDict):
    value: float
    low: float  # with `high`, the 95% interval
    high: float
    count: int


class ReliabilityBin(TypedDict):
    confidence: float
    accuracy: float
    count: int


@dataclass(frozen=True)
class Bootstrap:
    """A cluster bootstrap over images, as the phrases of one image are correlated."""

    resamples: int
    seed: int

    def estimate_mean(self, rows: Iterable[tuple[str, float]]) -> Estimate | None:
        """The mean of the values in (image, value) rows; None if there are no rows."""
        if not (row_list := list(rows)):
            return None
        images, values = zip(*row_list, strict=True)
        image_indexes = np.unique(images, return_inverse=True)[1]
        sums, counts = np.bincount(image_indexes, weights=values), np.bincount(image_indexes)
        samples = np.random.default_rng(self.seed).choice(len(sums), (self.resamples, len(sums)))
        low, high = np.quantile(sums[samples].sum(1) / counts[samples].sum(1), [0.025, 0.975])
        return Estimate(
            value=round_score(np.mean(values)),
            low=round_score(low),
            high=round_score(high),
            count=len(values),
        )


def compute_paired_p_value(differences: Sequence[float]) -> float:
    """Return the one-sided p-value that per-image `differences` are positive, by sign flipping."""
    from scipy.stats import permutation_test  # a slow import, which only the gate needs

    nonzero = [value for value in differences if abs(value) > 1e-12]
    if len(nonzero) < 2:  # SciPy needs two observations
        return 0.5 if sum(nonzero) > 0 else 1.0
    result = permutation_test(
        (nonzero,),
        lambda values, axis: values.sum(axis).round(9),  # rounded, so that ties stay ties
        permutation_type="samples",
        alternative="greater",
        n_resamples=_PERMUTATION_COUNT,
        batch=256,
        rng=0,
    )
    return float(result.pvalue)


def compute_reliability_bins(
    confidence: Sequence[float], is_correct: Sequence[bool]
) -> list[ReliabilityBin]:
    """Return the non-empty bins among ten equal-width confidence bins."""
    confidences, correct = np.array(confidence), np.array(is_correct)
    bin_indexes = np.minimum((confidences * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    return [
        ReliabilityBin(
            confidence=round_score(confidences[in_bin].mean()),
            accuracy=round_score(correct[in_bin].mean()),
            count=int(in_bin.sum()),
        )
        for in_bin in (bin_indexes == bin_index for bin_index in np.unique(bin_indexes))
    ]


def compute_calibration_error(bins: Sequence[ReliabilityBin]) -> float | None:
    """The expected calibration error: the mean gap between confidence and accuracy."""
    if not bins:
        return None
    gaps = [abs(row["confidence"] - row["accuracy"]) for row in bins]
    return round_score(np.average(gaps, weights=[row["count"] for row in bins]))


def round_score(value: float | np.floating) -> float:
    return round(float(value), DIGITS)
