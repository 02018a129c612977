"""The real server under more uploads than its memory budget allows."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import urllib3

from refexp import limits
from refexp.serving.gateway.uploads import MemoryBudget
from tests.serving.client import get_expected_matches, get_java_process, post_fields, send_request

JAVA_MEMORY_LIMIT = 2 << 30  # of the pod's 8 GiB


@pytest.fixture
def java(server):
    """The Java process under RLIMIT_DATA, which a restarted worker would inherit."""
    process = get_java_process(server)
    before = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (JAVA_MEMORY_LIMIT, before[1]))
    yield process
    process.rlimit(psutil.RLIMIT_DATA, before)


def get_peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def test_concurrent_maximum_uploads_stay_under_memory_limit(server, java, tiny_model, photos):
    gateway = psutil.Process(server.process.pid)
    idle_peak = get_peak_memory(gateway)
    fields = {"image": ("a.jpg", photos[0].ljust(limits.IMAGE_BYTES, b"\0")), "phrase": "red"}
    body, content_type = urllib3.encode_multipart_formdata(fields)
    request = {"body": body, "headers": {"content-type": content_type}}
    expected = (200, get_expected_matches(tiny_model, photos[0], ["red"]))
    capacity = limits.OPEN_REQUEST_BYTES // len(body)

    for _ in range(2):  # The second round checks that the budget was released.
        workers = java.children()
        with ThreadPoolExecutor(24) as pool, ExitStack() as stalled:
            for worker in workers:
                worker.suspend()
                stalled.callback(worker.resume)
            futures = [
                pool.submit(send_request, server, "comprehension", **request) for _ in range(24)
            ]
            completed = as_completed(futures, timeout=100)
            rejected_statuses = [next(completed).result()[0] for _ in range(24 - capacity)]

        assert rejected_statuses == [503] * (24 - capacity)
        assert [future.result() for future in futures].count(expected) == capacity
    assert get_peak_memory(java) < JAVA_MEMORY_LIMIT
    assert get_peak_memory(gateway) - idle_peak < 2 * limits.OPEN_REQUEST_BYTES


def test_stalled_and_disconnected_uploads_use_no_budget(server, photos):
    address = urlsplit(server.url)
    start = "POST /predictions/generation HTTP/1.1\r\nHost: x\r\nContent-Length: {}\r\n\r\n"
    head = start.format(limits.REQUEST_BYTES).encode()
    with ExitStack() as exit_stack:
        for _ in range(8):
            stalled = exit_stack.enter_context(
                socket.create_connection((address.hostname, address.port))
            )
            stalled.sendall(head + b"x")
            with socket.create_connection((address.hostname, address.port)) as disconnecting:
                disconnecting.sendall(head + bytes(limits.IMAGE_BYTES))

        image = photos[0].ljust(limits.IMAGE_BYTES, b"\0")
        assert post_fields(server, "comprehension", image=image, phrase="red")[0] == 200
    assert "Traceback" not in server.log_path.read_text()


def test_memory_budget_is_shared_and_released():
    budget = MemoryBudget(10)
    with budget.open_allocation() as first:
        assert first(6)
        with budget.open_allocation() as second:
            assert second(4) and not second(1)
        assert first(4) and not first(1)
    with budget.open_allocation() as third:
        assert third(10)
