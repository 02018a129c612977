import json
from dataclasses import replace

import pytest

from refexp.config import GateConfig
from refexp.evaluation.decision import GateScores, make_decision
from refexp.evaluation.predictions import predict_queries
from refexp.evaluation.queries import Query
from tests.evaluation.scripted import CAT, DOG, MAN, ScriptedScene, make_record


def make_scores(given, chance=0.15, absent=(0.02, 0.8), **proposed):
    """`absent` is the `absent` rate on phrases with targets, and on those without."""
    accuracy = {"given": given} | proposed
    false_absent, absent_recall = (dict.fromkeys(accuracy, rate) for rate in absent)
    return GateScores(
        "id", list(accuracy)[-1], accuracy, accuracy, false_absent, absent_recall, chance
    )


@pytest.mark.parametrize(
    ("challenger", "baseline", "reason"),
    [
        (make_scores(0.8, open=0.6), make_scores(0.82, open=0.62), None),  # exactly the tolerance
        (make_scores(0.8, open=0.6), make_scores(0.8), None),  # the rival cannot propose
        (make_scores(1.0, chance=1.0), None, None),  # one box an image
        (
            make_scores(0.8, open=0.6),
            make_scores(0.83, open=0.5),
            "with given boxes is more than 2 points",
        ),
        (
            make_scores(0.8, open=0.7),
            make_scores(0.8, detector=0.79),
            "with candidates=detector of the",
        ),
        (make_scores(0.8), make_scores(0.8, open=0.7), "no source of boxes"),
        (make_scores(0.8, absent=(0, 0.5)), make_scores(0.8), "whole answers: 74.0%"),
        (make_scores(0.55, chance=0.5), None, "too near guessing"),
        (make_scores(0.8, absent=(0, 0)), None, "fit nothing"),
        (make_scores(0.8, absent=(0.7, 0.8)), None, "fit nothing"),
        (make_scores(0.8, open=0.05), None, "gate.min_proposed"),
        (replace(make_scores(0.8), present={"given": 0.1}), None, "exact targets: 10.0%"),
    ],
)
def test_default_rules(challenger, baseline, reason):
    decision = make_decision(
        GateConfig(max_drop=0), challenger, {"champion": baseline} if baseline else {}
    )

    assert decision.passed == (reason is None)
    assert all(reason in given for given in decision.reasons)


def test_min_given_threshold():
    reason, _ = make_decision(GateConfig(min_given=0.9), make_scores(0.8), {}).reasons

    assert "80.0%" in reason and "90.0% (gate.min_given)" in reason


@pytest.mark.parametrize(("boxes", "passed"), [([0, 1], True), ([0], False)])
def test_val_with_only_plurals_is_scored(boxes, passed):
    scene = ScriptedScene([MAN, DOG, CAT], {"both": (boxes, "found", 0.9)})
    predictions = predict_queries(scene, make_record(), "given", [Query("both", (0, 1))])

    assert (
        make_decision(
            GateConfig(), GateScores.from_predictions("id", "given", predictions, 0), {}
        ).passed
        == passed
    )


def score_images(correct_counts):
    """Return the GateScores of a model that gets that many of each image's ten phrases right."""
    scene = ScriptedScene([MAN, DOG, CAT], {"hit": (0, "found", 0.9), "miss": (1, "found", 0.9)})
    predictions = []
    for number, count in enumerate(correct_counts):
        queries = [Query("hit" if index < count else "miss", (0,)) for index in range(10)]
        record = replace(make_record(), id=str(number))
        predictions += predict_queries(scene, record, "given", queries)
    return GateScores.from_predictions("id", "given", predictions, 0)


@pytest.mark.parametrize(
    ("correct_counts", "passed", "message"),
    [
        ([10] * 4 + [8] * 2 + [6] * 6, True, "within noise"),  # 3 points lower, in both directions
        ([8] * 6 + [7] * 6, False, "more than noise (paired test on 12 images, p = 0.016)"),
        ([8] * 10 + [0] * 2, False, "more than 2 points"),  # p = 0.25, but beyond max_drop
    ],
)
def test_drop_is_refused_if_it_is_significant_or_large(correct_counts, passed, message):
    baselines = {"champion": score_images([8] * 12)}

    decision = make_decision(GateConfig(), score_images(correct_counts), baselines)

    assert decision.passed == passed
    assert message in (decision.notes if passed else decision.reasons)[0]
    assert "contributions" not in json.dumps(decision.to_document())
