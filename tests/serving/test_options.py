"""Masks, questions and styles from the real TorchServe, whose package alone holds the networks."""

from dataclasses import asdict

import pytest
from PIL import Image

from benchmarks.tolerance import approximate_floats
from refexp import limits
from tests.serving.client import BOXES, encode_image, get_expected_descriptions, post_fields

encodings = pytest.mark.parametrize("encoding", ["form", "json"])


@encodings
def test_masks_and_questions_match_python(server, tiny_model, photos, encoding):
    request = {"image": photos[4], "boxes": BOXES, "phrases": ["circle", "the left one"]}
    scene = tiny_model.encode(photos[4], BOXES)

    baseline = post_fields(server, "comprehension", encoding=encoding, masks=False, **request)[1]
    full = post_fields(
        server, "comprehension", encoding=encoding, masks=True, clarify=True, **request
    )[1]

    matches = scene.find_all(request["phrases"])
    assert baseline["matches"] == approximate_floats([asdict(match) for match in matches])
    assert any(row["masks"] for row in full["matches"])
    for row, match in zip(full["matches"], matches, strict=True):
        question = scene.clarify(match)
        assert row.pop("question") == approximate_floats(question and asdict(question))
        assert row.pop("masks") == [scene.run_lengths(index) for index in match.indexes]
    assert full == approximate_floats(baseline)


@encodings
def test_generation_accepts_style_and_masks(server, tiny_model, photos, encoding):
    scene = tiny_model.encode(photos[4], BOXES)
    request = {"image": photos[4], "boxes": BOXES, "style": "appearance", "masks": True}

    rows = post_fields(server, "generation", encoding=encoding, **request)[1]["descriptions"]

    expected = scene.describe(style="appearance")
    assert rows == [
        approximate_floats(asdict(description)) | {"mask": scene.run_lengths(description.index)}
        for description in expected
    ]


@pytest.mark.parametrize(
    ("endpoint", "fields", "status", "cause"),
    [
        ("generation", {"point": [1]}, 400, "point must be two numbers"),
        ("generation", {"point": [10**400, 1]}, 400, "outside the 320 x 320 image"),
        ("generation", {"point": [1, 1], "targets": [0]}, 400, "either point or targets"),
        ("generation", {"boxes": BOXES, "scores": [1, 2, 1]}, 400, "score 1 must be a number"),
        ("comprehension", {"phrase": "a", "scores": [1]}, 400, "they need boxes"),
        ("comprehension", {"phrase": "a", "classes": ["b"]}, 400, "phrase, classes cannot be"),
        ("comprehension", {"classes": ["b"], "threshold": 2}, 400, "threshold must be a number"),
        ("comprehension", {"classes": ["b"]}, 400, "needs an open detector"),
        ("generation", {"style": "long"}, 400, "style must be one of"),
        ("generation", {"masks": "yes"}, 400, "masks must be true or false"),
        ("generation", {"masks": True, "boxes": BOXES, "targets": [3]}, 400, "3 in targets"),
        ("generation", {"boxes": BOXES[:1] * (limits.DESCRIPTIONS + 1)}, 413, "with targets"),
        ("generation", {"boxes": BOXES[:1] * (limits.MASKS + 1), "masks": True}, 413, "masks are"),
        ("generation", {"boxes": BOXES * 6, "labels": ["a " * 250] * 18}, 413, "4,500 words"),
        ("comprehension", {"phrases": ["a"] * 51, "masks": True}, 413, "phrases with masks"),
        (
            "comprehension",
            {"phrases": ["star"] * (limits.CLARIFIED_PHRASES + 1), "clarify": True},
            413,
            "phrases with clarify",
        ),
    ],
)
def test_invalid_option_or_exceeded_limit_is_rejected(
    server, photos, endpoint, fields, status, cause
):
    response = post_fields(server, endpoint, image=photos[0], **fields)
    assert response[0] == status and cause in response[1]["error"]


@encodings
@pytest.mark.parametrize(("point", "targets"), [([200, 100.5], [1]), ([300, 300], [])])
def test_point_selects_the_described_object(server, tiny_model, photos, encoding, point, targets):
    response = post_fields(
        server, "generation", encoding=encoding, image=photos[4], boxes=BOXES, point=point
    )
    assert response == (200, get_expected_descriptions(tiny_model, photos[4], BOXES, targets))


def test_long_thin_masks_count_as_large(server):
    strip = encode_image(Image.linear_gradient("L").resize((50_000, 8)), "PNG")
    boxes = [[0, 0, 50_000, 8]] * 3
    status, response = post_fields(server, "generation", image=strip, boxes=boxes, masks=True)
    assert status == 413 and "pixels in the masks' boxes" in response["error"]
