import json
import select
import socket
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
import urllib3

from refexp import limits
from refexp.app.playground import IMAGE_CACHE_SIZE
from refexp.app.routes import MAX_QUEUED_REQUESTS


def post_api(url, route, **options):
    return urllib3.request("POST", f"{url}/api/{route}", timeout=120, retries=False, **options)


def start_upload(url, length):
    """Start an upload with Content-Length `length`, and send no body."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=120)
    connection.request("POST", "/api/images", headers={"Content-Length": str(length)})
    return connection


def test_server_listens_on_loopback_only(url):
    sockets = [
        connection
        for child in psutil.Process().children()
        for connection in child.net_connections()
    ]
    address = urlsplit(url)
    assert {
        connection.laddr.ip for connection in sockets if connection.laddr.port == address.port
    } == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Host": "localhost.site.example"}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_cross_origin_requests_are_rejected(url, image_path, headers, status):
    assert urllib3.request("GET", url, headers=headers).status == status
    assert post_api(url, "images", body=image_path.read_bytes(), headers=headers).status == status


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        ("find", {"phrase": 3}, "phrase"),
        ("find", {"phrase": "circle", "among": [999]}, "999 in among"),
        ("find", {"phrase": "circle", "amongst": [0]}, "amongst"),
        ("pick", {"point": [1]}, "point"),
        ("masks", {"indexes": [-1]}, "not the index"),
        ("describe", {"target": [1, 2]}, "target"),
        ("describe", {"target": [5, 5, 5, 5]}, "no width"),
    ],
)
def test_invalid_request_returns_400_with_cause(url, image_path, route, fields, cause):
    key = post_api(url, "images", body=image_path.read_bytes()).json()["key"]
    response = post_api(url, route, json={"key": key, **fields})
    assert response.status == 400 and cause in response.json()["error"]


def test_image_cache_evicts_least_recently_used(url, image_path):
    def upload_image():
        return post_api(url, "images", body=image_path.read_bytes()).json()["key"]

    def get_status(key):
        return post_api(url, "find", json={"key": key, "phrase": "circle"}).status

    first, second, *_ = (upload_image() for _ in range(IMAGE_CACHE_SIZE))
    assert get_status(first) == 200
    upload_image()
    assert (get_status(first), get_status(second)) == (200, 410)


def test_oversized_image_is_rejected_before_upload(url):
    connection = start_upload(url, limits.IMAGE_BYTES + 1)
    response = connection.getresponse()
    assert response.status == 413 and "limit of 32 MB" in json.load(response)["error"]
    connection.close()


def test_queue_is_bounded_and_disconnects_free_slots(url, image_path):
    stalled = [start_upload(url, 10) for _ in range(MAX_QUEUED_REQUESTS + 1)]
    (readable,), _, _ = select.select([connection.sock for connection in stalled], [], [], 120)
    assert readable.recv(100).startswith(b"HTTP/1.1 503")
    for connection in stalled:
        connection.close()
    retries = urllib3.Retry(8, allowed_methods=None, status_forcelist=[503], backoff_factor=0.1)
    response = urllib3.request(
        "POST", f"{url}/api/images", body=image_path.read_bytes(), retries=retries, timeout=120
    )
    assert response.status == 200


def test_port_in_use_and_missing_model_exit_with_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in [
            (["--port", str(taken.getsockname()[1])], "choose another --port"),
            (["--model", str(tmp_path / "none")], "none is not a directory"),
        ]:
            command = [sys.executable, "-m", "refexp", "app", *options]
            result = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert (result.returncode, result.stdout) == (2, "") and cause in result.stderr
