"""Several images in one request to the real server."""

import base64

import pytest

from refexp import limits
from tests.serving.client import (
    BOXES,
    get_expected_descriptions,
    get_expected_matches,
    post_fields,
    send_request,
)

encodings = pytest.mark.parametrize("encoding", ["form", "json"])


@encodings
def test_bad_image_fails_only_its_own_result(server, tiny_model, photos, encoding):
    images = [photos[0], b"<html>404</html>", photos[1][:-200], photos[2], photos[0]]

    status, document = post_fields(
        server, "comprehension", encoding=encoding, images=images, phrase="red"
    )

    first, not_an_image, truncated, fourth, repeated = document["results"]
    assert status == 200
    assert [first, fourth, repeated] == [
        get_expected_matches(tiny_model, photos[index], ["red"]) for index in (0, 2, 0)
    ]
    assert not_an_image == post_fields(server, "comprehension", image=images[1], phrase="red")[1]
    assert "truncated" in truncated["error"]


@encodings
def test_per_image_fields_override_shared_fields(server, tiny_model, photos, encoding):
    per_image = [{}, {"boxes": BOXES[:2], "targets": [1]}, {"targets": [7]}, {"box": []}]

    _, document = post_fields(
        server,
        "generation",
        encoding=encoding,
        images=photos[:4],
        boxes=BOXES,
        per_image=per_image,
        validate_request=False,
    )

    shared, overridden, invalid_index, unknown_field = document["results"]
    assert shared == get_expected_descriptions(tiny_model, photos[0], BOXES)
    assert overridden == get_expected_descriptions(tiny_model, photos[1], BOXES[:2], [1])
    assert "7 in targets" in invalid_index["error"]
    assert "unknown field 'box'" in unknown_field["error"]


def test_invalid_base64_fails_only_its_own_result(server, tiny_model, photos):
    body = {"images": ["street.jpg", base64.b64encode(photos[0]).decode()], "phrase": "red"}
    invalid, valid = send_request(server, "comprehension", json=body)[1]["results"]
    assert "base64" in invalid["error"]
    assert valid == get_expected_matches(tiny_model, photos[0], ["red"])


def test_images_divide_the_limits_on_work(server, photos):
    images = [b"P5 4000 4000 255 ", *photos[: limits.IMAGES - 1]]
    per_image = [{}, {"boxes": BOXES[:1] * 13}, *[{"boxes": BOXES}] * (limits.IMAGES - 2)]

    _, document = post_fields(server, "generation", images=images, per_image=per_image)

    too_large, too_many, *others = document["results"]
    assert "pixels are over the limit of 15,000,000 for each of 8 images" in too_large["error"]
    assert "descriptions are over the limit of 12 for each of 8 images" in too_many["error"]
    assert [len(result["descriptions"]) for result in others] == [3] * 6


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"images": [b"x"] * (limits.IMAGES + 1)}, 413, "9 images are over the limit of 8"),
        ({"images": [b"x"] * 2, "phrases": ["a"] * 129}, 413, "128 for each of 2 images"),
        ({"images": [b"x"], "phrases": [""]}, 400, "the phrase is empty"),
        ({"images": []}, 400, "one or more"),
        ({"images": [b"x"], "image": b"x"}, 400, "either image or images"),
        ({"images": [b"x"], "per_image": [{}, {}]}, 400, "one for each image"),
        ({"image": b"x", "per_image": [{}]}, 400, "per_image needs the field images"),
    ],
)
def test_invalid_shared_field_fails_the_whole_request(server, fields, status, cause):
    response = post_fields(
        server, "comprehension", encoding="json", **({"phrases": ["a"]} | fields)
    )
    assert response[0] == status and cause in response[1]["error"]
