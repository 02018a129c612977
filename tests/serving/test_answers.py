"""What the real TorchServe answers."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from benchmarks.tolerance import approximate_floats
from refexp import limits
from tests.serving.client import (
    BOXES,
    HTTP,
    encode_image,
    get_expected_descriptions,
    get_expected_matches,
    get_java_process,
    post_fields,
    send_request,
)

PHRASES = ["the red circle", "The STAR, on the left!", 'größer "<script>"\r\nX-Header: 1']
encodings = pytest.mark.parametrize("encoding", ["form", "json"])


@encodings
@pytest.mark.parametrize("given", [{}, {"boxes": BOXES}, {"boxes": []}])
def test_http_response_matches_python(server, tiny_model, photos, encoding, given):
    image = photos[0]
    request = {"encoding": encoding, "image": image, **given}

    one = post_fields(server, "comprehension", phrase=PHRASES[2], **request)
    several = post_fields(server, "comprehension", phrases=PHRASES, **request)
    generated = post_fields(server, "generation", **request)

    assert one == (200, get_expected_matches(tiny_model, image, PHRASES[2:], **given))
    assert several == (200, get_expected_matches(tiny_model, image, PHRASES, **given))
    assert generated == (200, get_expected_descriptions(tiny_model, image, **given))


@encodings
def test_targets_select_described_boxes(server, tiny_model, photos, encoding):
    request = {"image": photos[1], "boxes": BOXES, "targets": [2, 0]}
    assert post_fields(server, "generation", encoding=encoding, **request) == (
        200,
        get_expected_descriptions(tiny_model, **request),
    )


@encodings
def test_labels_and_among_match_python(server, tiny_model, photos, encoding):
    given = {"image": photos[1], "boxes": BOXES, "labels": ["star", None, "circle"]}
    request = {**given, "phrases": PHRASES[:2], "among": [2, 1]}

    status, response = post_fields(server, "comprehension", encoding=encoding, **request)

    assert (status, response) == (200, get_expected_matches(tiny_model, **request))
    assert {row["index"] for row in response["matches"][0]["ranking"]} == {1, 2}
    assert post_fields(server, "generation", encoding=encoding, **given) == (
        200,
        get_expected_descriptions(tiny_model, **given),
    )


def test_http_response_matches_cli(server, tiny_run, photo_paths):
    def run_cli(*arguments):
        command = [sys.executable, "-m", "refexp", *arguments, "--json"]
        output = subprocess.check_output([*command, "--model", tiny_run / "bundle"])
        return approximate_floats(json.loads(output))

    path, image = photo_paths[2], photo_paths[2].read_bytes()
    matches = post_fields(server, "comprehension", image=image, phrases=PHRASES)[1]

    assert matches == run_cli("find", path, *PHRASES)
    assert post_fields(server, "generation", image=image)[1] == run_cli("describe", path)


def build_image_variants(rgb_image):
    """Each kind's file, and the RGB image that a viewer shows for it."""
    gray, palette = rgb_image.convert("L"), rgb_image.quantize(64)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    transparent, on_white = rgb_image.convert("RGBA"), rgb_image.copy()
    transparent.paste((255, 0, 0, 0), (0, 0, 150, 150))
    on_white.paste("white", (0, 0, 150, 150))
    panorama = rgb_image.resize((6000, 40))
    return {
        "exif": (encode_image(rgb_image.rotate(90, expand=True), "PNG", exif=exif), rgb_image),
        "grey": (encode_image(gray, "PNG"), gray),
        "16-bit": (encode_image(Image.fromarray(np.asarray(gray, np.uint16) * 257), "PNG"), gray),
        "palette": (encode_image(palette, "GIF"), palette),
        "cmyk": (encode_image(rgb_image.convert("CMYK"), "TIFF"), rgb_image),
        "transparent": (encode_image(transparent, "PNG"), on_white),
        "webp": (encode_image(rgb_image, "WEBP", lossless=True), rgb_image),
        "panorama": (encode_image(panorama, "PNG"), panorama),
    }


def test_image_variants_match_rgb_result(server, tiny_model, photo_paths):
    rgb_image = Image.open(photo_paths[3]).convert("RGB").crop((0, 0, 320, 300))
    for kind, (file, displayed) in build_image_variants(rgb_image).items():
        expected = get_expected_matches(
            tiny_model, np.asarray(displayed.convert("RGB")), PHRASES[:1]
        )
        response = post_fields(server, "comprehension", image=file, phrase=PHRASES[0])
        assert response == (200, expected), kind


def test_accepts_48_megapixel_image_over_8_mb(server, tiny_model):
    noise = np.random.default_rng(0).integers(0, 256, (750, 1000, 3), np.uint8)
    photograph = encode_image(Image.fromarray(noise).resize((8000, 6000)), "JPEG", quality=85)
    expected = get_expected_matches(tiny_model, photograph, PHRASES[:1])

    assert len(photograph) > 8 << 20
    for encoding in ("form", "json"):
        response = post_fields(
            server, "comprehension", encoding=encoding, image=photograph, phrase=PHRASES[0]
        )
        assert response == (200, expected)


def test_accepts_request_at_limits(server, photos):
    image = photos[0].ljust(limits.IMAGE_BYTES, b"\0")
    boxes = [[i / 7, i / 9, 200 + i / 11, 200 + i / 13] for i in range(limits.BOXES)]
    phrases = ["red".ljust(limits.PHRASE_CHARACTERS, ",")] * 2

    status, response = post_fields(
        server, "comprehension", encoding="json", image=image, boxes=boxes, phrases=phrases
    )

    assert status == 200 and len(response["matches"][1]["ranking"]) == limits.BOXES


def test_largest_response_is_spooled(server, photos):
    boxes = json.dumps([[i / 7, i / 9, 200 + i / 11, 200 + i / 13] for i in range(limits.BOXES)])
    fields = {"image": photos[0], "boxes": boxes, "phrases": json.dumps(["red"] * limits.PHRASES)}
    java = get_java_process(server)
    read = java.io_counters().read_chars

    response = HTTP.request("POST", f"{server.url}/predictions/comprehension", fields=fields)

    assert response.status == 200
    assert response.data.count(b'"probability"') == limits.BOXES * limits.PHRASES
    assert java.io_counters().read_chars - read < len(response.data) / 2
    assert not list(Path(java.cwd()).glob("[0-9a-f]" * 32))


def encode_run_length_bmp(width, height):
    file = bytearray(encode_image(Image.new("L", (width, height)), "BMP"))
    file[30] = 1  # the compression
    return bytes(file)


def encode_16_bit_png_header(width, height):
    file = encode_image(Image.new("RGB", (8, 8)), "PNG")
    chunk = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + bytes([16, 2, 0, 0, 0])
    return file[:12] + chunk + zlib.crc32(chunk).to_bytes(4) + file[33:]


def encode_jpeg_2000_header(width, height):
    file = bytearray(encode_image(Image.new("L", (8, 8)), "JPEG2000", no_jp2=True))
    file[8:16] = width.to_bytes(4) + height.to_bytes(4)
    return bytes(file)


@encodings
@pytest.mark.parametrize(
    ("change", "limit"),
    [
        (lambda: {"image": bytes(limits.IMAGE_BYTES + 1)}, "32 MB"),
        (lambda: {"image": b"P5 11000 11000 255 "}, "120 megapixels"),
        (lambda: {"image": b"P5 1 65536 255 "}, "one side are over the limit of 65,535"),
        (lambda: {"image": b"P6 2001 1000 1023 "}, "not of 8 bits are over the limit of 2,000,000"),
        (lambda: {"image": b"P3 2001 1000 255 "}, "text PPM are over"),
        (lambda: {"image": encode_run_length_bmp(2001, 1000)}, "run-length BMP are over"),
        (
            lambda: {"image": encode_jpeg_2000_header(5001, 5000)},
            "2000 are over the limit of 25,000,000",
        ),
        (lambda: {"image": encode_16_bit_png_header(5001, 5000)}, "16-bit colour are over"),
        (lambda: {"boxes": [[0, 0, 9, 9]] * 1001}, "1,000"),
        (lambda: {"boxes": [[0, 0, 9, 9]] * 200_000}, "1,000 boxes"),
        (lambda: {"phrases": ["red"] * 257}, "256"),
        (lambda: {"phrases": ["r" * 501]}, "500"),
        (lambda: {"phrases": ["a " * 250] * 17}, "4,096"),
    ],
)
def test_413_names_exceeded_limit(server, photos, encoding, change, limit):
    request = {"image": photos[0], "phrases": ["red"]} | change()
    status, response = post_fields(server, "comprehension", encoding=encoding, **request)
    assert status == 413 and limit in response["error"]


def test_oversized_body_is_rejected_unread(server):
    headers = {"Content-Length": str(limits.REQUEST_BYTES + 1), "Expect": "100-continue"}
    assert (
        HTTP.request("POST", f"{server.url}/predictions/generation", headers=headers).status == 413
    )


def test_chunked_body_has_same_limit(server):
    status, response = send_request(server, "generation", body=(bytes(1 << 20) for _ in range(49)))
    assert status == 413 and "48 MB" in response["error"]


@encodings
@pytest.mark.parametrize(
    ("endpoint", "change", "cause"),
    [
        ("comprehension", {}, "either phrase or phrases"),
        ("comprehension", {"phrase": "a", "phrases": ["b"]}, "either phrase or phrases"),
        ("comprehension", {"phrase": ""}, "the phrase is empty"),
        ("comprehension", {"phrases": {"a": 1}}, "phrases must be a list"),
        ("comprehension", {"phrases": ["a", 3]}, "phrase 1 must be text"),
        ("comprehension", {"phrase": "a", "among": 1}, "among must be a list"),
        ("comprehension", {"phrase": "a", "boxes": BOXES, "among": [-1]}, "-1 in among"),
        ("generation", {"labels": ["cup"]}, "they need boxes"),
        ("generation", {"boxes": BOXES, "labels": ["cup"]}, "1 labels for 3 boxes"),
        ("generation", {"image": b"<html>404</html>"}, "not a picture"),
        ("generation", {"box": [[0, 0, 9, 9]]}, "unknown field 'box'"),
        ("generation", {"boxes": [[9, 9, 0, 0]]}, "box 0 [9.0, 9.0, 0.0, 0.0] is reversed"),
        ("generation", {"boxes": [[0, 0, float("nan"), 9]]}, "NaN"),
        ("generation", {"boxes": [[0.1, 0.1, 0.7, 0.9]]}, "normalised"),
        ("generation", {"boxes": BOXES, "targets": [3]}, "3 in targets"),
        ("generation", {"targets": 1}, "targets must be a list"),
    ],
)
def test_invalid_field_returns_400_with_cause(server, photos, encoding, endpoint, change, cause):
    status, response = post_fields(
        server, endpoint, encoding=encoding, **({"image": photos[0]} | change)
    )
    assert status == 400 and cause in response["error"]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"json": []}, "a JSON object"),
        ({"json": {"phrase": "a"}}, "no image"),
        ({"json": {"image": "photos/street.jpg"}}, "never opened"),
        ({"json": {"image": {"path": "street.jpg"}}}, "base64"),
        ({"body": b"[" * 9999, "headers": {"content-type": "application/json"}}, "not valid JSON"),
        ({"body": b"\xff\xd8", "headers": {"Content-Type": "image/jpeg"}}, "curl -F"),
        ({"fields": [("phrase", "a"), ("phrase", "b")]}, "'phrase' is given 2 times"),
        ({"fields": {"phrase": "café".encode("latin-1")}}, "not UTF-8"),
        ({"fields": {"boxes": "1,2,3,4"}}, "boxes is not valid JSON"),
    ],
)
def test_malformed_request_returns_400_with_cause(server, sent, cause):
    status, response = send_request(server, "comprehension", **sent)
    assert status == 400 and cause in response["error"]


def test_path_in_request_is_not_opened(server, photo_paths):
    status, response = send_request(server, "generation", fields={"image": str(photo_paths[0])})
    assert status == 400 and "not a picture" in response["error"]
