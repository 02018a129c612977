import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw
from pycocotools import mask as coco

from refexp import InputError
from refexp.images import rle
from refexp.modeling.segmenters.sam import Sam

SIZE = (500, 300)
DISC, WEDGE = [40, 60, 200, 220], [300, 100, 460, 300]


def draw_shapes(disc, wedge, background):
    image = Image.new("RGB", SIZE, background)
    ImageDraw.Draw(image).ellipse(DISC, disc)
    ImageDraw.Draw(image).polygon([(300, 300), (460, 300), (460, 100)], wedge)
    return image


@pytest.fixture(scope="module")
def scene(tiny_model):
    image = draw_shapes("red", "blue", "white")
    scene = tiny_model.encode(image, [DISC, WEDGE, [499.8, -50, 1e30, 0.1]])
    image.paste("green", (0, 0, *SIZE))  # as a camera's loop reuses its frame
    return scene


def test_masks_match_shapes_and_image_is_encoded_once(scene, monkeypatch):
    disc = scene.mask(0)
    monkeypatch.setattr(Sam, "embed", lambda *_: pytest.fail("encoded again"))

    for mask, colors in ((disc, ("red", "black")), (scene.mask(np.int64(1)), ("black", "red"))):
        expected = np.asarray(draw_shapes(*colors, "black")).any(-1)
        assert mask.dtype == bool and mask.shape == expected.shape
        assert (mask & expected).sum() / (mask | expected).sum() > 0.95
    assert scene.mask(2).sum() <= 1


def test_run_lengths_decode_to_the_mask(scene):
    assert (coco.decode(scene.run_lengths(1)) == scene.mask(1)).all()


@given(
    arrays(bool, st.tuples(st.integers(1, 5), st.integers(1, 5))), *[st.sampled_from([0, 40])] * 4
)
def test_run_lengths_match_pycocotools(pixels, left, top, right, bottom):
    padded = np.pad(pixels, ((top, bottom), (left, right)))
    expected = coco.encode(np.asfortranarray(padded))["counts"].decode()
    assert rle.encode_mask(left, top, pixels, padded.shape[::-1]) == expected


@pytest.mark.parametrize(
    ("index", "cause"), [(None, "absent"), (3, "3 boxes"), (-1, "3 boxes"), ([0], "one box")]
)
def test_mask_rejects_invalid_index(scene, index, cause):
    with pytest.raises(InputError, match=cause):
        scene.mask(index)
