import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor

from refexp.results import Match
from refexp.visualization import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    BoxAnnotation,
    annotate_matches,
    draw_annotations,
    fonts,
)


def get_color_mask(rendered, color):
    return (np.asarray(rendered) == ImageColor.getrgb(color)).all(-1)


def test_box_coordinates_are_scaled_with_the_image():
    image = Image.new("RGB", (800, 400), "white")

    rendered = draw_annotations(
        image, [BoxAnnotation((200, 100, 600, 300), "", GREEN)], max_side=400
    )

    rows, columns = get_color_mask(rendered, GREEN).nonzero()
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (100, 50, 300, 150)
    assert image.getcolors() == [(800 * 400, (255, 255, 255))]


def test_labels_of_one_box_do_not_overlap():
    image, box = Image.new("RGB", (400, 300)), (100, 100, 160, 200)
    annotations = [
        BoxAnnotation(box, "the same long phrase", color) for color in (GREEN, ORANGE, BLUE)
    ]

    rendered = draw_annotations(image, annotations)

    areas = [get_color_mask(rendered, color).sum() for color in (GREEN, ORANGE)]
    assert min(areas) > 500 and min(areas) > 0.9 * max(areas)


def test_context_is_dashed_and_an_absent_phrase_has_no_box():
    found = Match("cup", "found", [0, 0, 5, 5], 0, 0.9, [5, 5, 9, 9], [], [[0, 0, 5, 5]], [0])
    absent = Match("giraffe", "absent", None, None, 0.1, None, [], [], [])

    assert annotate_matches([found, absent]) == [
        BoxAnnotation([0, 0, 5, 5], "cup (90%)", GREEN),
        BoxAnnotation([5, 5, 9, 9], "context", GREEN, dashed=True),
        BoxAnnotation(None, "absent: giraffe", GRAY),
    ]


def test_every_box_of_a_plural_is_annotated():
    boxes = [[0, 0, 5, 5], [7, 0, 9, 5]]
    both = Match("cups", "found", boxes[0], 0, 0.9, None, [], boxes, [0, 1])

    assert [annotation.box for annotation in annotate_matches([both])] == boxes


@pytest.mark.parametrize("letters", ["éñ", "łř", "жы", "λω", "오른", "杯猫", "אב", "मक", "🐈🚗"])
def test_glyphs_of_each_script_render_differently(letters):
    """Crossed boxes would all look the same."""
    renderings = [
        draw_annotations(Image.new("RGB", (300, 60)), [BoxAnnotation(None, c, GREEN)])
        for c in letters
    ]

    assert renderings[0].tobytes() != renderings[1].tobytes()


@pytest.mark.parametrize("control", ["\u202e", "\u2067", "\x1b"])
def test_control_characters_are_drawn_as_escapes(control):
    def render(label):
        annotation = BoxAnnotation(None, f"cup{label} (19%)", GREEN)
        return draw_annotations(Image.new("RGB", (300, 60)), [annotation]).tobytes()

    assert render(control) == render(control.encode("unicode_escape").decode())


def test_common_scripts_need_no_font_from_the_system(monkeypatch):
    monkeypatch.setattr(fonts, "_FONTS", fonts._FONTS[:1])

    assert fonts.select_font("naïve собака 오른쪽 杯 मक", 12)[0] == "naïve собака 오른쪽 杯 mk"


sides = st.lists(st.floats(-1e30, 1e30) | st.floats(0, 99), min_size=2, max_size=2).map(sorted)


@given(st.tuples(st.integers(1, 99), st.integers(1, 99)), sides, sides, st.text(), st.booleans())
def test_any_box_and_label_can_be_drawn(size, xs, ys, label, dashed):
    annotation = BoxAnnotation((xs[0], ys[0], xs[1], ys[1]), label, GREEN, dashed)

    assert draw_annotations(Image.new("RGB", size), [annotation]).size == size
