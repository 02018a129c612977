"""Requests, controls and messages belong to one image. The model is scripted."""

import os
import re
from random import Random

import pytest
from huggingface_hub import constants
from PIL import Image
from playwright.sync_api import expect

from refexp.app.playground import IMAGE_CACHE_SIZE
from refexp.app.routes import PAGE_DIRECTORY
from tests.app.actions import (
    choose_file,
    find_phrase,
    hold_requests,
    release_request,
    submit_phrase,
    upload_image,
    wait_until_idle,
)
from tests.app.scripted import EXAMPLES, ScriptedModel, make_png

SEED = 1
UPLOADS = "**/api/images?*"


@pytest.fixture
def page(open_page, scripted_url):
    page = open_page(scripted_url)
    upload_image(page, make_png(200), "first.png")
    return page


def click_center(page, selector):
    """Click where the element is, as a user can even if it is inert."""
    page.locator(selector).first.scroll_into_view_if_needed()
    box = page.locator(selector).first.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_old_controls_are_disabled_while_a_file_opens(page):
    find_phrase(page, "the cup")
    uploads, urls = hold_requests(page, UPLOADS), []
    page.on("request", lambda request: request.method == "POST" and urls.append(request.url))

    choose_file(page, make_png(201), "second.png")
    for selector in (".option", "#masks", "#objects button", "#photo"):
        click_center(page, selector)
    release_request(page, uploads)

    expect(page.locator("#credit")).to_have_text("second.png")
    wait_until_idle(page)
    assert len(urls) == 1
    expect(page.locator(".answer, #boxes .box")).to_have_count(0)
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.get_by_label("Find by phrase")).to_have_value("")


def test_phrase_submitted_while_a_file_opens_is_kept_and_answered_on_it(page):
    find_phrase(page, "the cup")
    uploads = hold_requests(page, UPLOADS)

    choose_file(page, make_png(201), "second.png")
    submit_phrase(page, "the cup")
    release_request(page, uploads)

    expect(page.locator(".question")).to_have_text("Which in h201?")
    expect(page.get_by_label("Find by phrase")).to_have_value("the cup")


def test_unreadable_file_leaves_the_image_and_its_query_running(page):
    finds = hold_requests(page, "**/api/find")
    submit_phrase(page, "the cup")

    choose_file(page, b"text", "notes.txt")
    expect(page.get_by_role("alert")).to_contain_text("Cannot open notes.txt")
    release_request(page, finds)
    expect(page.locator(".question")).to_have_text("Which in h200?")

    choose_file(page, b"", "empty.jpg")
    expect(page.get_by_role("alert")).to_have_text("Cannot open empty.jpg: the file is empty.")


def test_unreadable_file_leaves_an_opening_example(page):
    uploads = hold_requests(page, "**/api/images?name=rocket*")
    page.get_by_role("button", name="Rocket", exact=True).click()
    choose_file(page, b"text", "notes.txt")
    submit_phrase(page, "a tower")

    release_request(page, uploads)

    expect(page.locator("#code")).to_contain_text("encode('rocket.jpg')")


def test_evicted_image_is_uploaded_again_after_its_file_is_deleted(page, scripted_url, tmp_path):
    (tmp_path / "moved.png").write_bytes(make_png(202))
    page.set_input_files("#file", tmp_path / "moved.png")
    expect(page.locator("#credit")).to_have_text("moved.png")
    (tmp_path / "moved.png").unlink()
    for _ in range(IMAGE_CACHE_SIZE):  # as other tabs would
        assert page.request.post(f"{scripted_url}/api/images", data=make_png(9)).ok

    find_phrase(page, "the cup")

    expect(page.locator(".question")).to_have_text("Which in h202?")


def test_stopped_server_is_reported_only_if_it_has_stopped(page):
    page.route("**/api/find", lambda route: route.abort())
    find_phrase(page, "the cup")
    expect(page.get_by_role("alert")).to_contain_text("did not reach")

    page.route("**/*", lambda route: route.abort())
    page.get_by_role("button", name="Cat", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("The playground has stopped")


def test_first_download_shows_progress_and_can_be_retried(page, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(ScriptedModel, "download_failure_count", 1)
    for name in ("abandoned", "siglip2"):
        path = tmp_path / f"models--google--{name}" / "blobs" / "etag.1.incomplete"
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(3_000_000))
        if name == "abandoned":
            os.utime(path, (0, 0))
    uploads = hold_requests(page, UPLOADS)

    page.reload()
    expect(page.locator("#progress")).to_contain_text("Downloading siglip2")
    expect(page.locator("#amount")).to_have_text("3 MB")
    submit_phrase(page, "a cup")
    release_request(page, uploads)
    expect(page.get_by_role("alert")).to_contain_text("Cannot get the backbone")
    page.get_by_role("button", name="Retry").click()
    release_request(page, uploads)

    expect(page.locator("#match .badge")).to_have_text("found")
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.locator("#retry")).to_be_hidden()


# Delays each response by a seeded amount, ignoring cancellation as a slow network would, and
# records what the page shows after every change to it.
INSTRUMENTATION = """seed => {
  const originalFetch = fetch;
  window.fetch = async (path, options) => {
    seed = (seed * 16807) % 2147483647;
    const delay = new Promise((resolve) => setTimeout(resolve, seed % 120));
    const response = await originalFetch(path, { ...options, signal: null });
    await delay;
    return response;
  };
  window.snapshots = new Set();
  const $ = (id) => document.getElementById(id);
  new MutationObserver(() => snapshots.add(JSON.stringify({
    name: $("photo").alt,
    html: document.querySelector(".panel").innerHTML + $("boxes").innerHTML,
    code: $("code").textContent,
    overlay: $("overlay").hidden ? null : atob($("overlay").src.split(",")[1]).charCodeAt(23),
  }))).observe(document.body, { subtree: true, childList: true, attributes: true });
}"""


def test_random_actions_show_only_results_of_the_shown_image(page):
    rng = Random(SEED)
    files = {f"upload{height}.png": height for height in (201, 202)}
    heights = {
        title: Image.open(PAGE_DIRECTORY / "examples" / f).height for title, f in EXAMPLES.items()
    }
    heights |= files | {"first.png": 200}
    assert len(set(heights.values())) == len(heights)
    page.get_by_label("Masks", exact=True).check()
    page.evaluate(INSTRUMENTATION, SEED)

    def click_any(selector):
        page.evaluate(
            """([selector, fraction]) => {
              const all = document.querySelectorAll(`:is(${selector}):not([inert] *)`);
              all[Math.floor(fraction * all.length)]?.click();
            }""",
            [selector, rng.random()],
        )

    def click_image():
        box = page.locator("#photo").bounding_box()
        page.mouse.click(box["x"] + rng.random() * box["width"], box["y"] + box["height"] / 2)

    actions = [
        lambda: choose_file(page, make_png(files[name := rng.choice(list(files))]), name),
        lambda: choose_file(page, b"text", "notes.txt"),
        lambda: click_any(f"#examples button[title={rng.choice(list(EXAMPLES))}]"),
        lambda: submit_phrase(page, "the cup"),
        lambda: submit_phrase(page, rng.choice(["both cups", "the moon"])),
        lambda: click_any(".option, #suggestions button, #masks"),
        lambda: click_any("#objects button"),
        click_image,
    ]
    for _ in range(50):
        rng.choice(actions)()
        page.wait_for_timeout(rng.choice([0, 0, 60, 150]))
    wait_until_idle(page)

    snapshots = page.evaluate("[...snapshots].map((text) => JSON.parse(text))")
    for snapshot in snapshots:
        name, height = snapshot["name"], heights[snapshot["name"]]
        assert set(re.findall(r" h(\d{3})", snapshot["html"])) <= {str(height)}
        assert not snapshot["code"] or f"encode('{EXAMPLES.get(name, name)}'" in snapshot["code"]
        assert snapshot["overlay"] in (None, height % 256)  # the low byte of the PNG's height
    assert len({snapshot["name"] for snapshot in snapshots if snapshot["code"]}) > 1
