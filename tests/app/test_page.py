"""Drives the real playground in headless Chromium, and compares it with the Python API."""

import base64
import io

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from refexp.results import STYLES
from tests.app.actions import get_rendered_boxes, to_screen_point, upload_image


@pytest.fixture(scope="module")
def scene(tiny_model, image_path):
    return tiny_model.encode(image_path)


@pytest.fixture
def page(open_page, url):
    return open_page(url)


def tab_to(page, control):
    expect(control).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            return
    pytest.fail("Tab never reaches it")


def expect_descriptions(page, scene, index):
    expected = [scene.describe([index], style=style)[0] for style in STYLES]
    expect(page.locator(".style b")).to_have_text([description.text for description in expected])
    marked = ["needs review" in row for row in page.locator(".style").all_inner_texts()]
    assert marked == [not description.unambiguous for description in expected]


def test_clarification_and_masks_work_by_keyboard_at_mobile_width(page, image_path, scene):
    matches = scene.find_all(["shape", "circle", "square", "triangle", "object"])
    match, question = next((m, q) for m in matches if (q := scene.clarify(m)))
    page.set_viewport_size({"width": 320, "height": 640})
    upload_image(page, image_path.read_bytes(), masks=True)

    tab_to(page, page.get_by_label("Find by phrase"))
    page.keyboard.type(f"{match.phrase}\n")
    expect(page.locator(".question")).to_have_text(question.text)
    expect(page.locator("#match .verdict")).to_contain_text(f"{match.confidence:.0%}")
    option_boxes = [candidate.box for candidate in question.candidates]
    assert get_rendered_boxes(page, "#boxes .choice", scene.size) == pytest.approx(
        np.array(option_boxes), abs=1
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    chosen = question.options[1]
    tab_to(page, page.locator(".option").nth(1))
    page.keyboard.press("Enter")
    expect(page.locator("#overlay")).to_be_visible()
    expect(page.locator("#code")).to_contain_text(f"among=[{chosen.index}]")
    assert get_rendered_boxes(page, "#boxes .target", scene.size) == pytest.approx(
        np.array([chosen.box]), abs=1
    )
    encoded = page.locator("#overlay").get_attribute("src").partition(",")[2]
    tinted = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))[..., 3] > 0
    assert tinted.any() and np.mean(tinted != scene.mask(chosen.index)) < 0.002

    tab_to(page, page.locator("#objects button").first)
    page.keyboard.press("Enter")
    expect_descriptions(page, scene, scene.objects[0])

    tab_to(page, page.get_by_text("Type a box"))
    page.keyboard.type("\n")
    for number in (50, 10, 20, 40):
        page.keyboard.press("Tab")
        page.keyboard.type(str(number))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("is reversed")


def test_clicked_and_dragged_boxes_match_copied_snippet(
    page, image_path, scene, tmp_path, monkeypatch, capsys
):
    # Stored on its side, and in a format that browsers do not show.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored = Image.open(image_path).transpose(Image.Transpose.ROTATE_90)
    stored.save(tmp_path / "it's.tiff", exif=exif)
    upload_image(page, (tmp_path / "it's.tiff").read_bytes(), "it's.tiff")
    expect(page.locator("#photo")).to_have_js_property("naturalWidth", scene.size[0])

    x0, y0, x1, y1 = scene.boxes[scene.objects[0]]
    center = np.array([x0 + x1, y0 + y1]) / 2
    page.mouse.click(*to_screen_point(page, *center, scene.size))
    expect(page.locator(".style")).to_have_count(3)
    (box,) = get_rendered_boxes(page, "#boxes .target", scene.size)
    assert (box[:2] < center).all() and (center < box[2:]).all()
    expect_descriptions(page, scene, int(abs(np.array(scene.boxes) - box).sum(1).argmin()))

    page.mouse.move(*to_screen_point(page, 90, 80, scene.size))
    page.mouse.down()
    page.mouse.move(*to_screen_point(page, 20, 30, scene.size))
    page.mouse.up()
    expect(page.locator("#code")).to_contain_text("boxes = [[20.0, 30.0, 90.0, 80.0]")
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    monkeypatch.chdir(tmp_path)
    exec(page.evaluate("navigator.clipboard.readText()"), {})
    assert capsys.readouterr().out.splitlines() == page.locator(".style b").all_inner_texts()
