import gc
import shutil
import signal
import subprocess
import sys
import time
from threading import Thread

import pytest
import urllib3
from playwright.sync_api import expect, sync_playwright

from refexp.app.launch import serve_in_background
from refexp.app.playground import Playground
from refexp.app.routes import create_application
from refexp.app.worker import Worker
from tests.app.scripted import ScriptedModel

_TIMEOUT_MS = 60_000


@pytest.fixture(scope="package")
def url(tiny_run):
    """The URL of a real `refexp app` process, which must exit with 130 on Ctrl-C."""
    options = ["--port", "0", "--model", str(tiny_run / "bundle")]
    with subprocess.Popen(
        [sys.executable, "-m", "refexp", "app", *options],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # ignored under nohup
    ) as process:
        try:
            address = process.stdout.readline().removeprefix("Ready on ").strip()
            while urllib3.request("GET", f"{address}/api/state").json()["loading"]:
                time.sleep(0.1)
            yield address
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


@pytest.fixture(scope="session")
def scripted_url():
    """The URL of the real server, in this process, with `ScriptedModel` as its model."""
    gc.freeze()  # as `launch_playground` does, or each upload would traverse torch's objects
    worker = Worker()
    Thread(target=worker.run, args=[Playground(ScriptedModel, None)], daemon=True).start()
    return f"http://127.0.0.1:{serve_in_background(create_application(worker, 'accurate'), 0)}"


@pytest.fixture(scope="module")
def image_path(tiny_run):
    return min((tiny_run / "dataset" / "images").iterdir())


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not executable:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=executable, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def open_page(browser):
    """Opens the playground, which must raise no error, violate no CSP and stay on its origin."""
    expect.set_options(timeout=_TIMEOUT_MS)
    contexts, errors = [], []

    def open_url(url, **options):
        def check_request(request):
            if not request.url.startswith((f"{url}/", "data:")):
                errors.append(request.url)

        permissions = ["clipboard-read", "clipboard-write"]
        contexts.append(browser.new_context(permissions=permissions, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(_TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.on("request", check_request)
        page.goto(url)
        expect(page.locator("#examples button")).to_have_count(4)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert not errors
