"""Runs the snippets in a real shell, curl and Python."""

import json
import subprocess
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from unittest.mock import MagicMock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refexp.app import snippets
from refexp.app.snippets import Snippets
from refexp.results import STYLES


@pytest.fixture
def run_curl(tmp_path, monkeypatch):
    """Return a function that runs a curl command against a mock server and returns the forms."""
    forms = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            body = self.rfile.read(int(self.headers["Content-Length"]))
            parts = message_from_bytes(head + body, policy=policy.HTTP).iter_parts()
            name = {"param": "name", "header": "content-disposition"}
            forms.append({p.get_param(**name): p.get_payload(decode=True).decode() for p in parts})
            self.send_response(204)
            self.end_headers()

    def run(command):
        assert command.replace("\n", "").isprintable()
        subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
        return forms

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        monkeypatch.setattr(snippets, "_SERVER", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize(
    "text",
    ["it's $(echo x) `echo y` !!", '@a;type=b,c \\" d\\', "<notes", "-", "红杯 🍎", "a\x1b\nb"],
)
def test_curl_sends_the_file_and_the_phrase_unchanged(run_curl, tmp_path, text):
    name = text if text.isprintable() else "photo.jpg"
    (tmp_path / name).write_text("pixels")
    [form] = run_curl(Snippets(None, "accurate", name).format_find(text, [2], False, False)["curl"])

    phrases = json.loads(form["phrases"]) if "phrases" in form else [form["phrase"]]
    assert (form["image"], phrases, form["among"]) == ("pixels", [text], "[2]")


def test_curl_requests_every_style_that_the_page_shows(run_curl, tmp_path):
    (tmp_path / "photo.jpg").write_text("pixels")

    forms = run_curl(Snippets(None, "accurate", "photo.jpg").format_describe(None, 2)["curl"])

    assert [(form["style"], form["targets"]) for form in forms] == [(s, "[2]") for s in STYLES]


@given(st.text(), st.text(), st.text(min_size=1))
def test_python_passes_any_text_unchanged(file, phrase, directory):
    code, refexp = (
        Snippets(Path(directory), "fast", file).format_find(phrase, [2], True, True),
        MagicMock(),
    )
    exec(code["python"].removeprefix("import refexp"), {"refexp": refexp})

    refexp.load.assert_called_once_with(str(Path(directory)), mode="fast")
    refexp.load.return_value.encode.assert_called_once_with(file)
    refexp.load().encode().find.assert_called_once_with(phrase, among=[2])
