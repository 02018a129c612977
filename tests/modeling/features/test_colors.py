import pytest
import torch
from PIL import ImageColor
from torch.testing import assert_close

from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD, COLORS, compute_color_fractions

CORE, WHOLE, SURROUND = range(3)
BOX = torch.tensor([[0.1, 0.5, 0.3, 0.9]])  # off the diagonal, so that x and y cannot be swapped
# As CSS has them, but for its brown, which is a red, and its pink, which is nearly white.
CSS_COLORS = {name: name for name in COLORS} | {"brown": "saddlebrown", "pink": "hotpink"}


def draw_image(background, *patches):
    image = torch.tensor(ImageColor.getrgb(background), dtype=torch.uint8).repeat(100, 100, 1)
    for fill, (x_min, y_min, x_max, y_max) in patches:
        image[y_min:y_max, x_min:x_max] = torch.tensor(ImageColor.getrgb(fill))
    return image


def get_color_names(fractions):
    return [COLORS[index] for index in fractions.argmax(-1)]


@pytest.mark.parametrize("color", COLORS)
def test_color_fractions_identify_box_and_surround(color):
    background = "yellow" if color == "white" else "white"
    (fractions,) = compute_color_fractions(
        draw_image(background, (CSS_COLORS[color], (10, 50, 30, 90))), BOX
    )
    assert get_color_names(fractions) == [color, color, background]
    assert_close(fractions.sum(-1), torch.ones(3))


def test_color_fractions_weight_area_and_core():
    red, blue = COLORS.index("red"), COLORS.index("blue")
    halves = draw_image("white", ("red", (10, 50, 30, 70)), ("blue", (10, 70, 30, 90)))
    assert compute_color_fractions(halves, BOX)[0, WHOLE, [red, blue]].tolist() == pytest.approx(
        [0.5, 0.5], abs=0.05
    )
    ring = draw_image("white", ("red", (10, 50, 30, 90)), ("blue", (14, 58, 26, 82)))
    assert get_color_names(compute_color_fractions(ring, BOX)[0, [CORE, WHOLE]]) == ["blue", "red"]


def test_color_fractions_normalize_exposure():
    dim = draw_image("#101010", ("#a0a0a0", (10, 50, 30, 90)))
    lit = draw_image("white", ("#a0a0a0", (10, 50, 30, 90)))
    assert [
        get_color_names(compute_color_fractions(image, BOX)[0])[CORE] for image in (dim, lit)
    ] == ["white", "grey"]


def test_color_fractions_accept_tiny_full_and_no_boxes():
    image = draw_image("blue", ("red", (99, 99, 100, 100)))
    boxes = torch.tensor([[0.99, 0.99, 1, 1], [0, 0, 1, 1]])
    assert get_color_names(compute_color_fractions(image, boxes)[:, WHOLE]) == ["red", "blue"]
    assert compute_color_fractions(image, boxes[:0]).shape == (0, 3, len(COLORS))


def test_color_words_map_to_basic_colors():
    assert set(BASIC_COLOR_BY_WORD.values()) == set(COLORS)
    assert [BASIC_COLOR_BY_WORD[word] for word in ("gray", "navy", "red")] == [
        "grey",
        "blue",
        "red",
    ]
