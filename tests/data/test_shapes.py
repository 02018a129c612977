"""CVAT's and LabelMe's shapes, and the mask conversions under them."""

import base64
import io
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_masks
from skimage.measure import points_in_poly

from refexp import InputError
from refexp.data.formats.common.masks import compute_mask_area, decode_mask
from tests.data.samples import (
    HEIGHT,
    WIDTH,
    dump_json,
    format_problems,
    rasterize_mask,
    read_as_annotated,
    write_image,
    write_text,
)

CROP = np.tri(7, 12, 5, dtype=bool)  # asymmetric, so that a transposition shows


def paste_crop(left, top):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[top : top + 7, left : left + 12] = CROP
    return mask


def build_cvat_mask(attributes=""):
    counts = [0, *(len(list(run)) for _, run in groupby(CROP.ravel()))]
    rle = ", ".join(map(str, counts))
    return f'<mask label="leaf" rle="{rle}" left="30" top="50" width="12" height="7" {attributes}/>'


def read_cvat(directory, shapes):
    write_image(directory / "images/a.png", 0)
    text = f'<annotations><image name="a.png">{shapes}</image></annotations>'
    return read_as_annotated(write_text(directory / "annotations.xml", text)).records[0]


def test_cvat_mask_is_decoded_pixel_for_pixel(tmp_path):
    [region] = read_cvat(tmp_path, build_cvat_mask()).regions
    assert (region.category, region.box) == ("leaf", (30, 50, 42, 57))
    assert np.array_equal(rasterize_mask(region.mask), paste_crop(30, 50))


@pytest.mark.parametrize(
    ("size", "cause"), [(13, "do not add up to 13 x 7"), (10**9, "the limit is 120,000,000")]
)
def test_cvat_mask_with_a_wrong_size_is_rejected(size, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_cvat(tmp_path, build_cvat_mask().replace('width="12"', f'width="{size}"'))


def test_cvat_ellipse_rotates_clockwise(tmp_path):
    shape = '<ellipse label="egg" cx="80" cy="60" rx="50" ry="10" rotation="30"/>'
    [region] = read_cvat(tmp_path, shape).regions

    angles = np.linspace(0, 2 * np.pi, 10_000)
    outline = 80 + 60j + (50 * np.cos(angles) + 10j * np.sin(angles)) * np.exp(1j * np.pi / 6)
    expected = outline.real.min(), outline.imag.min(), outline.real.max(), outline.imag.max()
    assert region.box == pytest.approx(expected, abs=1e-3)
    mask = rasterize_mask(region.mask)
    assert mask[80, 115] and not mask[40, 115]


def test_cvat_group_of_one_class_is_one_object(tmp_path):
    attribute = '<attribute name="phrase">the torn leaf</attribute>'
    points = "60,50;70,50;70,60;60,60"
    shapes = [
        build_cvat_mask('group_id="3"'),
        f'<polygon label="leaf" points="{points}" group_id="3">{attribute}</polygon>',
        '<box label="ant" xtl="61" ytl="51" xbr="65" ybr="55" group_id="3"/>',
        *(f'<box label="pot" xtl="{x}" ytl="9" xbr="99" ybr="20" group_id="0"/>' for x in (80, 90)),
    ]

    record = read_cvat(tmp_path, "".join(shapes))

    assert [region.category for region in record.regions] == ["leaf", "ant", "pot", "pot"]
    expected = paste_crop(30, 50)
    expected[50:60, 60:70] = True
    assert record.regions[0].box == (30, 50, 70, 60)
    assert np.array_equal(rasterize_mask(record.regions[0].mask), expected)
    assert [(phrase.text, phrase.targets) for phrase in record.phrases] == [("the torn leaf", (0,))]


def write_labelme(path, shapes, **fields):
    size = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    return dump_json(path, {"shapes": shapes, "imagePath": "a.png", **size, **fields})


def encode_png(image):
    image.save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.mark.parametrize(
    ("shape_type", "points", "area"),
    [
        ("rectangle", [[60, 20], [20, 60]], 0),
        ("rectangle", [[20, 20], [60, 20], [60, 60], [20, 60]], 0),
        ("circle", [[40, 40], [52, 56]], np.pi * 400),
        ("oriented_rectangle", [[40, 20], [60, 40], [40, 60], [20, 40]], 800),
        (None, [[20, 20], [60, 20], [40, 60]], 800),
    ],
)
def test_labelme_shapes(shape_type, points, area, tmp_path):
    image = write_image(tmp_path / "photos/a.png", 0)
    shape = {"label": "mug", "shape_type": shape_type, "points": points}
    write_labelme(tmp_path / "json/test_1.json", [shape], imagePath="..\\photos\\a.png")

    [record] = read_as_annotated(tmp_path).records

    assert record.image.samefile(image) and record.split == "" and record.complete
    [region] = record.regions
    assert (region.category, region.box) == ("mug", (20, 20, 60, 60))
    assert (rasterize_mask(region.mask).sum() if region.mask else 0) == pytest.approx(
        area, rel=0.03
    )


def test_labelme_reads_embedded_images_masks_and_groups(tmp_path):
    mask = encode_png(Image.fromarray(CROP.astype(np.uint8)))  # LabelMe stores 0 and 1
    shapes = [
        {"label": "leaf", "shape_type": "mask", "mask": mask, "group_id": 0}
        | {"points": [[left, 50], [left + 11, 56]], "description": "the torn leaf"}
        for left in (30, 70)
    ]
    shapes.append({"label": "twig", "shape_type": "line", "points": [[1, 1], [9, 9]]})
    content = encode_png(Image.new("RGB", (WIDTH, HEIGHT), "green"))
    path = write_labelme(tmp_path / "a.json", shapes, imageData=content)

    [record] = read_as_annotated(path, phrase_field="description").records

    assert record.image.read_bytes() == base64.b64decode(content)
    [region] = record.regions
    assert np.array_equal(rasterize_mask(region.mask), paste_crop(30, 50) | paste_crop(70, 50))
    assert [phrase.text for phrase in record.phrases] == ["the torn leaf"]
    assert not record.complete and "shapes without an area (1)" in format_problems(path)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 40))))
def test_rle_decoding_matches_pycocotools(pixels):
    counts = coco_masks.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()
    assert np.array_equal(decode_mask(counts, pixels.shape[::-1]).pixels, pixels)
    assert compute_mask_area(counts, pixels.shape[::-1]) == pixels.sum()


@pytest.mark.parametrize("seed", range(10))
def test_polygon_area_matches_point_in_polygon_test(seed):
    # Overlapping and self-intersecting, and partly outside the 40 x 30 image.
    polygons = np.random.default_rng(seed).uniform(-10, 50, (2, 6, 2))
    centers = np.indices((40, 30)).reshape(2, -1).T + 0.5
    expected = np.any([points_in_poly(centers, polygon) for polygon in polygons], axis=0).sum()
    assert compute_mask_area(tuple(tuple(p.ravel()) for p in polygons), (40, 30)) == expected
