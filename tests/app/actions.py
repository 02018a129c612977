"""Actions on the playground's page, and readers of what it shows."""

import numpy as np
from playwright.sync_api import expect


def choose_file(page, content, name):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def upload_image(page, content, name="photo.png", masks=False):
    page.get_by_label("Masks", exact=True).set_checked(masks)
    choose_file(page, content, name)
    expect(page.locator("#credit")).to_have_text(name)


def submit_phrase(page, phrase):
    page.get_by_label("Find by phrase").fill(phrase)
    page.keyboard.press("Enter")


def wait_until_idle(page):
    expect(page.locator("#progress")).to_be_hidden()


def find_phrase(page, phrase):
    submit_phrase(page, phrase)
    wait_until_idle(page)


def hold_requests(page, pattern):
    """Return a list that collects the routes of matching requests, which wait meanwhile."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    return routes


def release_request(page, routes):
    while not routes:
        page.wait_for_timeout(10)
    routes.pop(0).continue_()


def get_rendered_boxes(page, selector, size):
    """Return the boxes of the elements that match `selector`, in image pixels."""
    photo = page.locator("#photo").bounding_box()
    rectangles = [element.bounding_box() for element in page.locator(selector).all()]
    corners = [[r["x"], r["y"], r["x"] + r["width"], r["y"] + r["height"]] for r in rectangles]
    return (np.reshape(corners, (-1, 4)) - [photo["x"], photo["y"]] * 2) * size[0] / photo["width"]


def to_screen_point(page, x, y, size):
    photo = page.locator("#photo").bounding_box()
    return photo["x"] + x / size[0] * photo["width"], photo["y"] + y / size[1] * photo["height"]
