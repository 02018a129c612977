"""The real server under disconnects, overload and worker failures, and what it reports.

A test stops a worker with SIGSTOP or waits for a condition, and never depends on a duration.
"""

import gzip
import re
import socket
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import urllib3

from refexp.config.serving import PackageConfig
from tests.serving.client import (
    BOXES,
    HTTP,
    ROOT,
    get_expected_matches,
    get_java_process,
    post_fields,
    read_metric,
    request_path,
    wait_until,
)

PATH = "/predictions/comprehension"


def get_worker(server):
    [model] = HTTP.request("GET", f"{server.management_url}/comprehension").json()
    worker = psutil.Process(model["workers"][0]["pid"])
    assert worker in psutil.Process(server.process.pid).children(recursive=True)
    return worker


@contextmanager
def suspend_worker(server):
    worker = get_worker(server)
    worker.suspend()
    try:
        yield worker
    finally:
        if worker.is_running():
            worker.resume()


def get_queue_depth(server):
    return read_metric(server, "refexp_queue_depth", endpoint="comprehension")


def wait_for_log_line(server, request_id):
    pattern = re.compile(f".* id={re.escape(ascii(request_id))}.*")
    return wait_until(lambda: pattern.search(server.log_path.read_text()))[0]


def open_connection(server):
    address = urlsplit(server.url)
    return HTTPConnection(address.hostname, address.port, timeout=120)


def test_queued_jobs_of_disconnected_clients_are_dropped_and_logged(server, tiny_model, photos):
    def count_cancellations():
        return len(list(Path(get_java_process(server).cwd()).glob("*.canceled")))

    def count_images():
        names = ("refexp_images_encoded_total", "refexp_cache_hits_total")
        return [read_metric(server, name, ModelName="comprehension") for name in names]

    def post_uncached():
        return post_fields(
            server, "comprehension", image=photos[0] + uuid.uuid4().bytes, phrase="red"
        )

    request_ids = [f"disconnected-{index}" for index in range(16)]
    dropped = {"endpoint": "comprehension", "code": "499"}
    dropped_before = read_metric(server, "refexp_requests_total", **dropped)
    encoded_before, hits_before = count_images()

    with suspend_worker(server):
        with ExitStack() as connections:
            for request_id in request_ids:
                fields = {"image": ("a.jpg", photos[0] + uuid.uuid4().bytes), "phrase": "red"}
                body, content_type = urllib3.encode_multipart_formdata(fields)
                connection = open_connection(server)
                connections.callback(connection.close)
                headers = {"Content-Type": content_type, "X-Request-ID": request_id}
                connection.request("POST", PATH, body, headers)
            wait_until(lambda: get_queue_depth(server) == 16)
        wait_until(lambda: count_cancellations() == 16)

    assert post_uncached() == (200, get_expected_matches(tiny_model, photos[0], ["red"]))
    for request_id in request_ids:
        line = wait_for_log_line(server, request_id)
        assert " 499 " in line and line.endswith("client disconnected, dropped")
    wait_until(lambda: count_images()[0] > encoded_before)
    assert count_images() == [encoded_before + 1, hits_before]
    assert read_metric(server, "refexp_requests_total", **dropped) == dropped_before + 16
    assert get_queue_depth(server) == 0 and count_cancellations() == 0


def load_documented_client():
    [source] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    exec(source, namespace := {})
    return namespace["find_phrase"]


def test_full_queue_returns_retry_after_and_documented_client_retries(server, tiny_model, photos):
    def count_rejections():
        return read_metric(server, "refexp_requests_total", endpoint="comprehension", code="503")

    settings, find_phrase = PackageConfig(), load_documented_client()
    fields = {"image": ("a.jpg", photos[0]), "phrase": "red"}
    expected = get_expected_matches(tiny_model, photos[0], ["red"])
    with ThreadPoolExecutor(62) as pool, suspend_worker(server):
        futures = [
            pool.submit(request_path, server, "POST", PATH, fields=fields) for _ in range(60)
        ]
        rejection = next(as_completed(futures, timeout=120)).result()
        wait_until(lambda: get_queue_depth(server) + sum(f.done() for f in futures) == 60)
        retrying = pool.submit(find_phrase, server.url, photos[0], "red", "retrying-client")
        assert " 503 " in wait_for_log_line(server, "retrying-client")
        get_worker(server).resume()

    assert rejection.status == 503 and rejection.headers["Retry-After"] == "1"
    assert rejection.json() == {"error": "the queue is full; try again"}
    statuses = Counter(future.result().status for future in futures)
    assert set(statuses) == {200, 503} and statuses[200] >= settings.queue_size
    assert retrying.result() == expected["matches"][0]
    assert count_rejections() > statuses[503]


def test_killed_worker_fails_retryably_and_readiness_follows_restart(server, tiny_model, photos):
    manifest = Path(get_java_process(server).cwd(), "package", "package.json")
    hidden_manifest = manifest.with_suffix(".hidden")
    fields = {"image": ("a.jpg", photos[0]), "phrase": "red"}
    settings = PackageConfig()
    request_count = settings.batch_size + settings.queue_size + 1
    assert request_path(server, "GET", "/ready").status == 200

    with ThreadPoolExecutor(request_count) as pool:
        manifest.rename(hidden_manifest)  # No new worker can load until it is restored.
        try:
            with suspend_worker(server) as worker:
                futures = [
                    pool.submit(request_path, server, "POST", PATH, fields=fields)
                    for _ in range(request_count)
                ]
                next(as_completed(futures, timeout=120))  # The queue is full.
                worker.kill()
                wait_until(lambda: not worker.is_running())
            wait_until(lambda: request_path(server, "GET", "/ready").status != 200)
            not_ready = request_path(server, "GET", "/ready")
        finally:
            hidden_manifest.rename(manifest)

    assert (not_ready.status, not_ready.json()) == (
        503,
        {"error": "no comprehension worker is ready; try again"},
    )
    expected = get_expected_matches(tiny_model, photos[0], ["red"])
    responses = [future.result() for future in futures]
    for response in responses:
        assert response.json() == expected or (
            response.status,
            response.headers["Retry-After"],
        ) == (503, "1")
    assert {"error": "the worker failed or timed out; try again"} in [r.json() for r in responses]
    wait_until(lambda: request_path(server, "GET", "/ready").status == 200)
    assert post_fields(server, "comprehension", image=photos[0], phrase="red") == (200, expected)


@pytest.mark.parametrize("request_id", ["Root=1-5f84c7a3;Sampled=1", "%s'\"<b>\\n", "x" * 128])
@pytest.mark.parametrize("has_image", [True, False])
def test_valid_request_id_is_returned_and_logged(server, photos, request_id, has_image):
    request_id = request_id[:-1] + str(int(has_image))
    fields = {"phrase": "red"} | ({"image": ("a.jpg", photos[0])} if has_image else {})

    response = request_path(
        server, "POST", PATH, fields=fields, headers={"X-Request-ID": request_id}
    )

    assert response.status == (200 if has_image else 400)
    assert response.headers["X-Request-ID"] == request_id
    assert f" {response.status} " in wait_for_log_line(server, request_id)


@pytest.mark.parametrize("request_id", [None, "", "two words", "x" * 129, "caf\xe9"])
def test_missing_or_invalid_request_id_is_replaced(server, request_id):
    headers = {} if request_id is None else {"X-Request-ID": request_id}
    assigned_id = request_path(server, "GET", PATH, headers=headers).headers["X-Request-ID"]
    assert uuid.UUID(assigned_id) and " 405 " in wait_for_log_line(server, assigned_id)


def test_metrics_count_latencies_statuses_and_ambiguity_reasons(server, photos):
    def read_counts(label_pairs):
        name, endpoint = "refexp_request_duration_seconds", {"endpoint": "comprehension"}
        return Counter(
            {
                "observations": read_metric(server, f"{name}_count", **endpoint),
                "last_bucket": read_metric(server, f"{name}_bucket", le="+Inf", **endpoint),
                "200": read_metric(server, "refexp_requests_total", code="200", **endpoint),
                "400": read_metric(server, "refexp_requests_total", code="400", **endpoint),
            }
            | {
                pair: read_metric(
                    server, "refexp_matches_total", status=pair[0], ambiguity_reason=pair[1]
                )
                for pair in label_pairs
            }
        )

    request = {
        "image": photos[1],
        "boxes": BOXES,
        "phrases": ["circle", "the left star", "zzz", "it"],
    }
    _, document = post_fields(server, "comprehension", headers={"X-Request-ID": "first"}, **request)
    wait_for_log_line(server, "first")
    matches = Counter(
        (m["status"], m.get("ambiguity_reason") or "none") for m in document["matches"]
    )
    before = read_counts(matches)

    post_fields(server, "comprehension", **request)
    post_fields(server, "comprehension", headers={"X-Request-ID": "last"}, image=photos[1])
    wait_for_log_line(server, "last")

    request_counts = Counter({"observations": 1, "last_bucket": 1, "200": 1, "400": 1})
    assert read_counts(matches) - before == request_counts + matches
    assert read_metric(server, "ts_inference_requests_total", model_name="comprehension") >= 3


def test_model_id_in_path_pins_the_version(server, tiny_model, photos):
    fields = {"image": ("a.jpg", photos[0]), "phrase": "red"}

    pinned = request_path(server, "POST", f"{PATH}/{tiny_model.id}", fields=fields)
    other = request_path(server, "POST", f"{PATH}/0123abcd", fields=fields)

    assert (pinned.status, pinned.json()) == (
        200,
        get_expected_matches(tiny_model, photos[0], ["red"]),
    )
    assert other.status == 404
    assert other.json() == {"error": f"this server has model {tiny_model.id}, not '0123abcd'"}


def build_form(body, content_type="multipart/form-data; boundary=b"):
    return {"body": body, "headers": {"Content-Type": content_type}}


PART = b'--b\r\nContent-Disposition: form-data; name="phrase"\r\n'


@pytest.mark.parametrize(
    ("method", "path", "arguments", "status", "cause"),
    [
        ("POST", f"{PATH}?masks=true", {"json": {}}, 400, "query string 'masks=true'"),
        ("GET", PATH, {}, 405, "takes POST"),
        ("POST", "/ready", {}, 405, "takes GET"),
        ("POST", "/predictions/describe", {}, 404, "/predictions/generation"),
        ("GET", "/%0A", {}, 404, "unknown path"),
        ("POST", PATH, {"body": b"{}"}, 400, "the Content-Type is ''"),
        (
            "POST",
            PATH,
            {
                "body": gzip.compress(b"{}"),
                "headers": {"Content-Type": "application/json", "Content-Encoding": "gzip"},
            },
            415,
            "Content-Encoding 'gzip'",
        ),
        # What `curl --data-binary @photo.jpg` sends.
        (
            "POST",
            PATH,
            build_form(b"\xff\xd8%z", "application/x-www-form-urlencoded"),
            400,
            "curl -F",
        ),
        ("POST", PATH, build_form(b"x", "multipart/form-data"), 400, "no boundary"),
        ("POST", PATH, build_form(b"x", "application/json; \xe9"), 400, "ASCII"),
        ("POST", PATH, build_form(b"not a form\r\n"), 400, "has no image"),
        ("POST", PATH, build_form(b"--b\r\n\r\nx\r\n--b--\r\n"), 400, "multipart/form-data"),
        (
            "POST",
            PATH,
            build_form(PART + b"Content-Type: text/plain; charset=x\r\n\r\nx\r\n--b--\r\n"),
            400,
            "multipart/form-data",
        ),
    ],
)
def test_client_mistake_returns_4xx_with_cause(server, method, path, arguments, status, cause):
    response = request_path(server, method, path, **arguments)
    assert response.status == status
    assert list(response.json()) == ["error"] and cause in response.json()["error"]


def test_expect_100_continue_is_answered_before_the_body(server):
    address = urlsplit(server.url)
    head = (
        f"POST {PATH} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 2\r\n"
        "Content-Type: application/json\r\nConnection: close\r\n\r\n"
    )
    with socket.create_connection((address.hostname, address.port), timeout=120) as connection:
        connection.sendall(head.encode())
        with connection.makefile("rb") as reader:
            assert reader.readline() == b"HTTP/1.1 100 Continue\r\n"
            connection.sendall(b"{}")
            assert b"the request has no image" in reader.read()
