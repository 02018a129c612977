"""The gate's rules: whether a model's val scores allow its promotion."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Self

from refexp.config.evaluation import GateConfig
from refexp.evaluation.predictions import Prediction
from refexp.evaluation.statistics import compute_paired_p_value, round_score

# The expected fraction of no-target phrases in use. It is fixed, so that the composition of val
# does not set the trade-off between false `absent` and missed `absent`.
_NO_TARGET_WEIGHT = 0.2
MIN_NO_TARGET_COUNT = 10  # with fewer phrases, one prediction could refuse a model
_SIGNIFICANCE_LEVEL = 0.05
_PRECISION, _WHOLE_ANSWERS = "Precision@1", "whole answers"


@dataclass(frozen=True)
class GateScores:
    """One model's val scores. Each rate is keyed by candidate source."""

    model: str
    candidates: str  # the default candidate source; "given" if it has none
    accuracy: dict[str, float]  # Precision@1, on phrases with one target
    present: dict[str, float]  # exact-match rate on phrases with targets
    true_absent: dict[str, float]  # `absent` rate on phrases with targets
    no_target_absent: dict[str, float]  # `absent` rate on phrases without targets
    chance: float  # Precision@1 of guessing among the given boxes
    trained_on: int = 0  # number of val images in the training set
    # (measure, source) -> image id -> that image's term of the rate, for paired tests.
    contributions: dict[tuple[str, str], dict[str, float]] = field(default_factory=dict)

    @classmethod
    def from_predictions(
        cls, model: str, candidates: str, predictions: Sequence[Prediction], trained_on: int
    ) -> Self:
        single = [prediction for prediction in predictions if prediction.query.is_single_target]
        present = [prediction for prediction in predictions if prediction.query.targets]
        no_target = [prediction for prediction in predictions if not prediction.query.targets]
        if sum(prediction.source == "given" for prediction in no_target) < MIN_NO_TARGET_COUNT:
            no_target = []
        no_target_weight = _NO_TARGET_WEIGHT if no_target else 0
        contributions: dict[tuple[str, str], dict[str, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        for measure, weight, rows in (
            (_PRECISION, 1, [(p, p.top_correct) for p in single]),
            (_WHOLE_ANSWERS, 1 - no_target_weight, [(p, p.exact) for p in present]),
            (_WHOLE_ANSWERS, no_target_weight, [(p, p.status == "absent") for p in no_target]),
        ):
            counts = Counter(p.source for p, _ in rows)
            for p, is_correct in rows:
                contributions[measure, p.source][p.record.id] += (
                    weight * is_correct / counts[p.source]
                )
        return cls(
            model,
            candidates,
            accuracy=_mean_by_source((p.source, p.top_correct) for p in single),
            present=_mean_by_source((p.source, p.exact) for p in present),
            true_absent=_mean_by_source((p.source, p.status == "absent") for p in present),
            no_target_absent=_mean_by_source((p.source, p.status == "absent") for p in no_target),
            chance=_mean_by_source((p.source, p.chance) for p in single).get("given", 0.0),
            trained_on=trained_on,
            contributions=dict(contributions),
        )

    def get_compared_rates(self) -> dict[str, dict[str, float]]:
        """Return the rates that are compared with a baseline, keyed by display name."""
        weighted = dict(self.present)
        for source, absent in self.no_target_absent.items():
            weighted[source] = round_score(
                weighted[source] + _NO_TARGET_WEIGHT * (absent - weighted[source])
            )
        return {_PRECISION: self.accuracy, _WHOLE_ANSWERS: weighted}


@dataclass(frozen=True)
class Decision:
    passed: bool
    reasons: list[str]  # one for each check that failed
    challenger: GateScores
    rivals: dict[str, GateScores]  # "champion" and "starting model", where there is one
    notes: list[str]  # caveats on the validity of the decision

    def to_document(self) -> dict[str, Any]:
        document = asdict(self)
        for scores in (document["challenger"], *document["rivals"].values()):
            del scores["contributions"]
        return document


def make_decision(
    config: GateConfig,
    challenger: GateScores,
    baselines: Mapping[str, GateScores],
    notes: Sequence[str] = (),
) -> Decision:
    notes = list(notes)
    reasons = list(_check_minimum_scores(config, challenger))
    if config.min_above_chance:
        reasons += _check_above_chance(challenger, config.min_above_chance)
    for name, baseline in baselines.items():
        for text, is_clear in _find_regressions(config, challenger, name, baseline):
            (reasons if is_clear else notes).append(text)
    return Decision(not reasons, reasons, challenger, dict(baselines), notes)


def _check_minimum_scores(config: GateConfig, scores: GateScores) -> Iterator[str]:
    for name, rates in ((_PRECISION, scores.accuracy), ("exact targets", scores.present)):
        for source, rate in rates.items():
            key = "min_given" if source == "given" else "min_proposed"
            if rate < (floor := getattr(config, key)):
                score_text = _format_rate(rate, source)
                yield f"{name}: {score_text} is below the floor of {floor:.1%} (gate.{key})"


def _check_above_chance(scores: GateScores, margin: float) -> Iterator[str]:
    required = round_score(scores.chance + margin * (1 - scores.chance))
    if (accuracy := scores.accuracy.get("given", 1.0)) < required:
        yield (
            f"Precision@1: {_format_rate(accuracy, 'given')} is too near guessing, which scores "
            f"{scores.chance:.1%}; it needs {required:.1%} (gate.min_above_chance)"
        )
    for source, absent_recall in scores.no_target_absent.items():
        # Youden's J: 0 for any rule that ignores the phrase, such as always or never; 1 at best.
        if round_score(absent_recall - (false_absent_rate := scores.true_absent[source])) < margin:
            yield (
                f"absent: {_format_rate(absent_recall, source)} on phrases that fit nothing is too "
                f"near the {false_absent_rate:.1%} on those with a target; it needs to be "
                f"{100 * margin:g} points above (gate.min_above_chance)"
            )


def _find_regressions(
    config: GateConfig, challenger: GateScores, name: str, baseline: GateScores
) -> Iterator[tuple[str, bool]]:
    """Yield (message, whether it refuses the model) for each drop beyond `config.tolerance`.

    Rates are compared with given boxes, and with each model's default source.
    """
    overlap_note = (
        f"; it trained on {baseline.trained_on:,} of the val images" if baseline.trained_on else ""
    )
    for measure, rates in baseline.get_compared_rates().items():
        for source, baseline_score in rates.items():
            challenger_source = "given" if source == "given" else challenger.candidates
            challenger_score = challenger.get_compared_rates()[measure][challenger_source]
            score_text = _format_rate(challenger_score, challenger_source)
            lacks_source = challenger_source == "given" != source
            if lacks_source:
                challenger_score, score_text = 0.0, "0% with no source of boxes"
            if (drop := round_score(baseline_score - challenger_score)) <= config.tolerance:
                continue
            text = (
                f"{measure}: {score_text} is more than {100 * config.tolerance:g} points "
                f"(gate.tolerance) below the {_format_rate(baseline_score, source)} of the "
                f"{name} {baseline.model}{overlap_note}"
            )
            if lacks_source or drop > config.max_drop:
                yield text, True
                continue
            expected = baseline.contributions[measure, source]
            actual = challenger.contributions[measure, challenger_source]
            p_value = compute_paired_p_value([expected[key] - actual[key] for key in expected])
            is_clear = p_value <= _SIGNIFICANCE_LEVEL
            verdict = (
                "more than noise" if is_clear else "within noise, so it is no reason to refuse"
            )
            test = f"paired test on {len(expected):,} images, p = {p_value:.2g}"
            yield f"{text}. The drop is {verdict} ({test})", is_clear


def _format_rate(rate: float, source: str) -> str:
    return f"{rate:.1%} with {'given boxes' if source == 'given' else f'candidates={source}'}"


def _mean_by_source(rows: Iterable[tuple[str, float]]) -> dict[str, float]:
    by_source: dict[str, list[float]] = {}
    for source, value in rows:
        by_source.setdefault(source, []).append(value)
    return {source: round_score(fmean(values)) for source, values in by_source.items()}
