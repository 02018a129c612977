"""Comprehension metrics on scripted scenes, against values computed by hand."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from refexp.evaluation.comprehension import (
    compute_class_scores,
    compute_comprehension_scores,
    compute_grounding_scores,
)
from refexp.evaluation.predictions import (
    compute_hit_matrix,
    is_target_ranked_first,
    predict_queries,
)
from refexp.evaluation.queries import Query, build_dataset_queries
from refexp.evaluation.statistics import Bootstrap
from refexp.records import Phrase, Region
from tests.evaluation.scripted import CAT, DOG, MAN, ScriptedScene, make_record


def flatten_estimates(scores):
    estimates = {k: v for k, v in scores.items() if isinstance(v, dict) and "value" in v}
    return scores | {key: estimate["value"] for key, estimate in estimates.items()}


def compute_values(scene, source, queries, **options):
    predictions = predict_queries(scene, make_record(), source, queries, **options)
    return flatten_estimates(compute_comprehension_scores(predictions, [], Bootstrap(10, 0)))


def test_proposed_hits_agree_with_pycocotools():
    rng = np.random.default_rng(0)
    xywh = np.hstack([rng.uniform(0, 15, (50, 2)), rng.uniform(15, 40, (50, 2))])
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).tolist()
    expected = coco_mask.iou(xywh[:20], xywh[20:], [0] * 30) >= 0.5

    actual = compute_hit_matrix(
        make_record([Region(tuple(box)) for box in xyxy[:20]]), xyxy[20:], "detector"
    )

    assert expected.any() and not expected.all()
    assert actual.tolist() == expected.tolist()


def test_given_box_hit_requires_equality():
    candidates = [MAN, (0, 0, 40, 39.9), MAN, (0, 0, 40, 20), (0, 0, 40, 19.9)]

    assert compute_hit_matrix(make_record(), candidates, "given")[0].tolist() == [1, 0, 1, 0, 0]
    assert compute_hit_matrix(make_record(), candidates, "proposals")[0].tolist() == [1, 1, 1, 1, 0]


def test_tied_module_score_is_a_miss():
    scores = torch.tensor([[2.0, 1, 1], [2, 2, 1], [2, 2, 1], [2, 1, 1]])
    is_target = torch.tensor([[1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 0, 0]]).bool()

    assert is_target_ranked_first(scores, is_target).tolist() == [True, False, True, False]


def test_rates_match_hand_computed_values():
    cases = [
        (Query("a", (0,)), (0, "found", 0.95)),
        (Query("b", (0,)), (0, "absent", 0.15)),
        (Query("c", (1,)), (0, "found", 0.95)),
        (Query("d", (1,)), (1, "ambiguous", 0.55)),
        (Query("e", (2,)), (1, "ambiguous", 0.55)),
        (Query("f"), (0, "found", 0.9)),
        (Query("g"), (0, "absent", 0.1)),
        (Query("h", (), "negative"), (0, "absent", 0.1)),
        (Query("i", (1,), "lone"), (1, "found", 0.9)),
        (Query("j", (2,), "small_lone"), (2, "absent", 0.1)),
        (Query("k", (), "twins"), (0, "ambiguous", 0.5)),
    ]
    scene = ScriptedScene([MAN, DOG, CAT], {query.text: response for query, response in cases})
    expected = {
        "accuracy": 3 / 5,
        "answered": 2 / 5,
        "present": 2 / 5,
        "exact": 3 / 7,
        "chance": 1 / 3,
        "people": 1,
        "other_objects": 1 / 3,
        "true_absent": 1 / 5,
        "no_target_absent": 1 / 2,
        "lent_absent": 1,
        "found_precision": 1 / 3,
        "found_coverage": 2 / 5,
        "lone_found": 1 / 2,
        "small_lone_found": 0,
        "twins_ambiguous": 1,
        "calibration_error": (2 * 0.45 + 0.85 + 2 * 0.05) / 5,
    }

    actual = compute_values(scene, "given", [query for query, _ in cases])

    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_recall_distinguishes_objects_from_candidates():
    scene = ScriptedScene([(1, 1, 40, 40), (51, 0, 90, 41)], {"it": (0, "found", 0.9)})

    actual = compute_values(scene, "proposals", [Query("it", (target,)) for target in (0, 1, 2, 2)])

    assert (actual["recall_objects"], actual["recall_candidates"]) == (0.25, 0.5)


def test_an_empty_ranking_is_a_miss():
    for boxes in ([], [MAN]):
        scene = ScriptedScene(boxes, {"it": (None, "absent", 0.0)}, objects=())

        actual = compute_values(scene, "open", [Query("it", (0,))])

        assert (actual["accuracy"], actual["exact"]) == (0, 0)


@pytest.mark.parametrize(("count", "words", "calls"), [(200, 1, 1), (300, 1, 2), (200, 30, 2)])
def test_phrases_are_deduplicated_and_batched(count, words, calls):
    script = {f"{n} " * words: (n % 2, "found", 0.9) for n in range(count)}
    scene = ScriptedScene([MAN, DOG], script)

    predictions = predict_queries(
        scene, make_record(), "given", [Query(text, (0,)) for text in script] * 2
    )

    assert [prediction.exact for prediction in predictions] == [True, False] * count
    assert len(scene.calls) == calls and sum(map(len, scene.calls)) == count


def test_several_targets_need_one_box_each_and_no_more():
    script = {
        "right": ([1, 0], "found", 0.9),
        "short": ([0], "found", 0.9),
        "long": ([0, 1, 2], "ambiguous", 0.5),
        "twice": ([0, 3], "found", 0.9),
        "one": ([2, 0], "found", 0.9),
        "none": (0, "absent", 0.1),
    }
    phrases = [
        *(Phrase(text, (0, 1), kind="plural") for text in ("right", "short", "long", "twice")),
        Phrase("one", (2,), model_labelled=True),
        Phrase("none", ()),
    ]
    scene = ScriptedScene([MAN, DOG, CAT, (1, 1, 40, 40)], script)

    actual = compute_values(scene, "open", build_dataset_queries(make_record(phrases=phrases)))

    expected = {
        "several_targets": 1 / 4,
        "present": 1 / 5,
        "exact": 2 / 6,
        "found_precision": 1 / 4,
    }
    expected |= {"accuracy": 1, "answered": 1, "no_target_absent": 1, "found_coverage": 4 / 5}
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert {
        kind: (scores["exact"]["value"], scores["phrases"], scores["model_labelled"])
        for kind, scores in actual["kinds"].items()
    } == {"plural": (0.25, 4, 0), "one target": (0, 1, 1), "no target": (1, 1, 0)}


@given(*[st.lists(st.integers(0, 8), max_size=4)] * 2)
def test_matching_agrees_with_brute_force(target_xs, predicted_xs):
    """Boxes 10 wide in a row: two have an IoU of 0.5 if they start within 3 of each other."""
    image = make_record([Region((x, 0, x + 10, 10)) for x in target_xs])
    script = {"it": (list(range(len(predicted_xs))), "found" if predicted_xs else "absent", 0.9)}
    scene = ScriptedScene([(x, 0, x + 10, 10) for x in predicted_xs], script, objects=())
    fewer, more = sorted((target_xs, predicted_xs), key=len)
    best = max(
        sum(abs(a - b) <= 3 for a, b in zip(fewer, order, strict=True))
        for order in permutations(more, len(fewer))
    )

    (prediction,) = predict_queries(
        scene, image, "open", [Query("it", tuple(range(len(target_xs))))]
    )

    assert prediction.matched == best
    assert prediction.exact == (best == len(more))


def test_class_scores_are_per_class():
    cases = [
        (Query("a", (0,), "lone", "cup"), (0, "found", 0.9)),
        (Query("b", (0,), "small_lone", "cup"), (0, "ambiguous", 0.5)),
        (Query("c", (0,), "lone", "cup"), (1, "found", 0.9)),
        (Query("d", (0,), "lone", "cup"), (0, "absent", 0.1)),
        (Query("e", (0, 1, 2), "all", "cup"), ([0, 3], "found", 0.9)),
        (Query("f", (0, 1), "all", "cup"), ([0, 1], "found", 0.9)),
        (Query("g", (), "missing", "pen"), (0, "found", 0.9)),
        (Query("h", (), "missing", "pen"), (0, "ambiguous", 0.5)),
        *[(Query("i", (), "missing", "pen"), (0, "absent", 0.1))] * 2,
    ]
    scene = ScriptedScene(
        [MAN, DOG, CAT, (90, 90, 99, 99)], {q.text: response for q, response in cases}
    )

    predictions = predict_queries(scene, make_record(), "open", [query for query, _ in cases])

    cup, pen = map(flatten_estimates, compute_class_scores(predictions, Bootstrap(10, 0)).values())
    precision, recall = 3 / 4, 3 / 5
    assert cup["all_f1"] == pytest.approx(2 / (1 / precision + 1 / recall), abs=1e-4)
    assert (cup["lone_found"], cup["lone_marked_found"], cup["missing_found"]) == (0.5, 0.25, None)
    assert (pen["missing_absent"], pen["missing_found"], pen["lone_found"]) == (0.5, 0.25, None)


def test_context_is_scored_on_exact_predictions():
    scene = ScriptedScene([MAN, DOG, CAT], {"it": (1, "found", 0.9)}, context=CAT)
    queries = [Query("it", (1,), context=2), Query("it", (1,), context=0)]

    actual = compute_values(scene, "open", [*queries, Query("it", (0,), context=2)])

    assert actual["context_answered"] == 0.5


def test_context_accuracy_uses_target_and_rejects_whole_image():
    modules = {
        "mil_noisy_or": [[0, 9.0, 0], [0, 9, 0], [9, 0, 0]],
        "context": [[1, 2, 0], [2, -1, 2], [-1, -1, -1]],
    }
    scene = ScriptedScene([MAN, DOG, CAT], {"it": (0, "found", 0.9)}, modules=modules)
    phrases = [Phrase("it", (1,), context=2), Phrase("it", (1,), context=2), Phrase("it", (1,))]

    actual = compute_values(
        scene, "given", build_dataset_queries(make_record(phrases=phrases)), modules=True
    )

    assert actual["context_accuracy"] == 0.5
    assert actual["relational_modules"]["mil_noisy_or"]["value"] == 1
    assert actual["modules"]["mil_noisy_or"]["value"] == pytest.approx(2 / 3, abs=1e-4)


def test_grounding_scores_match_hand_computed_values():
    cases = [
        (Query("a", (0,), kind="name"), (3, "found", 0.9)),  # another given box, at IoU 0.95
        (Query("b", (0,), kind="name"), (0, "absent", 0.1)),
        (Query("c", (0, 1), kind="plural"), ([0, 1], "ambiguous", 0.5)),
        (Query("d", (1,), kind="name"), (0, "found", 0.9)),
        (Query("e", (1,), kind="name"), (1, "found", 0.9)),
        *[(Query("f", kind="absent"), (0, "found", 0.9))] * 2,
        (Query("g", kind="absent"), (0, "absent", 0.1)),
    ]
    scene = ScriptedScene([MAN, DOG, CAT, (1, 1, 40, 40)], {q.text: result for q, result in cases})
    queries = [query for query, _ in cases]
    predictions = predict_queries(scene, make_record(), "given", queries, always_use_iou=True)

    scores = compute_grounding_scores(predictions, Bootstrap(10, 0))

    estimates = scores["metrics"] | {f"kind {kind}": e for kind, e in scores["kinds"].items()}
    assert {
        name: (round(e["value"] * e["count"]), e["count"]) for name, e in estimates.items()
    } == {
        "present": (3, 5),
        "absent": (1, 3),
        "found_precision": (2, 5),
        "found_coverage": (3, 5),
        "false_absent_rate": (1, 5),
        "kind absent": (1, 3),
        "kind name": (2, 4),
        "kind plural": (1, 1),
    }
