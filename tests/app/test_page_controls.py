"""What the page shows, and its mouse and touch input. The model is scripted."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.app.actions import (
    find_phrase,
    get_rendered_boxes,
    to_screen_point,
    upload_image,
    wait_until_idle,
)
from tests.app.scripted import CUP_COUNT, LONG_TEXT, SIZE, ScriptedScene, make_png

MARKUP = '<img src=x onerror=alert(1)> "red" it\'s'
BOXES = ScriptedScene(Image.new("RGB", SIZE), None, "accurate").boxes


@pytest.fixture
def page(open_page, scripted_url):
    page = open_page(scripted_url)
    upload_image(page, make_png(SIZE[1]), f"{MARKUP}.png")
    return page


@pytest.fixture
def phone(open_page, scripted_url):
    viewport = {"width": 390, "height": 664}
    page = open_page(scripted_url, viewport=viewport, has_touch=True, is_mobile=True)
    upload_image(page, make_png(SIZE[1]))
    return page


def get_cup_point(page, index):
    left, top, right, bottom = BOXES[index]
    return to_screen_point(page, (left + right) / 2, (top + bottom) / 2, SIZE)


def assert_boxes(page, selector, indexes):
    expected = [pytest.approx(BOXES[index], abs=1) for index in indexes]
    assert get_rendered_boxes(page, selector, SIZE).tolist() == expected


def swipe(page, start, offset):
    """Send real touch events, which the browser may turn into scrolling."""
    session = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
        point = {"x": start[0] + offset[0] * step / 5, "y": start[1] + offset[1] * step / 5}
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_matches_are_rendered_with_their_reasons(page):
    find_phrase(page, "both cups")
    expect(page.locator("#match .badge")).to_have_text("found")
    assert_boxes(page, "#boxes .target", [0, 2])
    assert_boxes(page, "#boxes .landmark", [5])

    find_phrase(page, "the moon")
    expect(page.locator(".reason")).to_contain_text("not sure")
    expect(page.locator(".option, mark")).to_have_count(0)

    find_phrase(page, "the Zorp's cup")
    expect(page.locator(".reason")).to_contain_text("not understood")
    expect(page.locator("mark")).to_have_text(["Zorp's"])

    find_phrase(page, MARKUP)
    expect(page.locator("#boxes")).to_have_text(MARKUP)
    expect(page.locator("#boxes img, .panel img, #credit img")).to_have_count(0)

    find_phrase(page, "a zebra")
    expect(page.locator("#match .badge")).to_have_text("absent")
    expect(page.locator("#boxes .box")).to_have_count(0)

    find_phrase(page, " ")
    expect(page.get_by_role("alert")).to_have_text("The phrase is empty.")
    expect(page.locator("#retry")).to_be_hidden()


def test_every_candidate_is_counted_and_a_numbered_box_can_be_clicked(page):
    find_phrase(page, "the cup")
    expect(page.locator("#match .verdict")).to_contain_text(f"{CUP_COUNT} could fit")
    expect(page.locator(".option")).to_have_count(CUP_COUNT)
    assert_boxes(page, "#boxes .choice", range(CUP_COUNT))

    page.mouse.click(*get_cup_point(page, 5))

    expect(page.locator("#code")).to_contain_text("find('the cup', among=[5])")


def test_hover_previews_what_a_click_describes(page):
    page.mouse.move(*get_cup_point(page, 1))
    expect(page.locator("#highlight")).to_be_visible()
    assert_boxes(page, "#highlight", [1])

    for index, reason in ((1, "not sure that these words"), (2, "does not pick out this object")):
        page.mouse.click(*get_cup_point(page, index))
        expect(page.locator(".style b").first).to_have_text(f"cup {index} h200")
        expect(page.locator(".style").last).to_contain_text("needs review")
        expect(page.locator(".reason")).to_contain_text([reason])

    page.mouse.click(*to_screen_point(page, 150, 10, SIZE))
    expect(page.get_by_role("alert")).to_contain_text("No object was found there")
    expect(page.locator("#highlight")).to_be_hidden()
    expect(page.get_by_role("button", name="cup h200")).to_have_count(CUP_COUNT)


def test_mode_changes_the_answer_and_the_masks_choice_persists(page):
    find_phrase(page, "a cup")
    expect(page.locator(".confidence")).to_have_text("confidence 90%")

    page.get_by_label("Mode").select_option("fast")

    expect(page.locator(".confidence")).to_have_text("confidence 50%")
    expect(page.locator("#code")).to_contain_text("refexp.load(mode='fast')")
    page.reload()
    expect(page.locator("#objects button")).to_have_count(CUP_COUNT)
    expect(page.get_by_label("Masks", exact=True)).not_to_be_checked()


def test_swipe_scrolls_and_only_the_draw_button_makes_it_draw(phone):
    find_phrase(phone, "a cup")
    phone.evaluate("scrollTo(0, 0)")

    swipe(phone, to_screen_point(phone, 150, 180, SIZE), (10, -150))

    phone.wait_for_function("() => scrollY > 50")
    wait_until_idle(phone)
    expect(phone.locator("#match .badge")).to_have_text("found")
    expect(phone.get_by_role("alert")).to_be_empty()

    phone.get_by_role("button", name="Draw a box").tap()
    swipe(phone, to_screen_point(phone, 20, 180, SIZE), (100, -100))
    expect(phone.locator("#code")).to_contain_text("boxes = [[20.0, ")
    expect(phone.locator("#draw")).to_have_attribute("aria-pressed", "false")


def test_tap_with_a_slip_shows_the_whole_result_beside_the_image(phone):
    swipe(phone, get_cup_point(phone, 4), (5, 5))

    label, answer = phone.locator("#boxes span"), phone.locator(".answer")
    expect(label).to_have_text(f"{LONG_TEXT} 4 h200")
    for element in (label, answer, phone.locator("#photo")):
        expect(element).to_be_in_viewport(ratio=0.99)
    stage = phone.locator(".stage").bounding_box()
    assert answer.bounding_box()["y"] >= stage["y"] + stage["height"]
    assert label.evaluate("label => label.scrollWidth <= label.clientWidth")

    phone.get_by_role("button", name="Rocket", exact=True).tap()
    expect(phone.locator("#objects button")).to_have_count(CUP_COUNT)
    heights = phone.locator("button:visible, select, summary").evaluate_all(
        "controls => controls.map((control) => control.offsetHeight)"
    )
    assert min(heights) >= 44
