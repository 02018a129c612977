"""Statuses, ambiguity reasons and confidences, from hand-made hypotheses."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refexp.config.training import InferenceConfig
from refexp.inference.postprocessor import Hypothesis, PostProcessor

# A cup, a second box on it, its handle, and another cup.
BOXES = [(0, 0, 100, 100), (2, 2, 100, 104), (80, 30, 100, 60), (200, 0, 300, 100)]
POSTPROCESSOR = PostProcessor(InferenceConfig(), BOXES, are_proposals=True)
CONFIDENT = Hypothesis({0: 0.9, 3: 0.1}, 0.95, 0.9, 0.3, found_from=0.8, min_found_presence=0.8)
TIED = {"ranking": {0: 0.5, 3: 0.5}, "confidence": 0.5}


@pytest.mark.parametrize(
    ("changes", "status", "reason"),
    [
        ({}, "found", None),
        ({"presence_prob": 0.2}, "absent", None),
        ({"presence_prob": 0.6}, "ambiguous", "low_confidence"),
        ({"confidence": 0.6}, "ambiguous", "low_confidence"),
        (TIED, "ambiguous", "multiple_candidates"),
        (TIED | {"ranking": {0: 0.4, 1: 0.3, 2: 0.3}}, "ambiguous", "low_confidence"),
        (TIED | {"members": {0: 0.6, 3: 0.6}}, "ambiguous", "low_confidence"),
        ({"is_unverified": True}, "ambiguous", "low_confidence"),
        ({"unparsed_words": ("zork",)}, "ambiguous", "unparsed_words"),
        ({"unparsed_words": ("zork",), "presence_prob": 0.1}, "ambiguous", "unparsed_words"),
        ({"is_inconclusive": True, "presence_prob": 0.1}, "ambiguous", "low_confidence"),
    ],
)
def test_status_and_reason(changes, status, reason):
    prediction = POSTPROCESSOR(replace(CONFIDENT, **changes))
    assert (prediction.status, prediction.ambiguity_reason) == (status, reason)
    assert bool(prediction.indexes) == (status != "absent")


def test_given_box_inside_another_is_a_different_object():
    postprocessor = replace(POSTPROCESSOR, are_proposals=False)
    assert postprocessor.select_objects({0: 0.4, 1: 0.3, 2: 0.3}, 0.1) == [0, 2]


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0.01, 1), st.booleans(), st.booleans())
def test_only_found_reaches_the_threshold(presence, confidence, threshold, unverified, unparsed):
    prediction = POSTPROCESSOR(
        Hypothesis(
            {0: 1.0},
            presence,
            confidence,
            absent_below=threshold / 2,
            found_from=threshold,
            is_unverified=unverified,
            unparsed_words=("zork",) * unparsed,
        )
    )
    assert (prediction.confidence >= threshold) == (prediction.status == "found")
    assert prediction.status != "found" or not (unverified or unparsed)
