"""Overload `refexp serve` on loopback, and compare every response with the in-process result.

python -m benchmarks.load IMAGE_DIRECTORY [--model DIR]

Requests arrive at twice the measured capacity. A tenth of the clients disconnect, and one worker
is killed halfway through. The exit status is 1 if a check fails.
"""

import asyncio
import json
import random
import statistics
import sys
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import psutil
import typer
import urllib3

import refexp
from benchmarks.tolerance import approximate_floats
from refexp.images import read_image_size
from refexp.inference.model import Model
from refexp.results import serialize_descriptions, serialize_matches
from refexp.serving.background import Server, run_server

PHRASES = ("the one on the left", "the red one", "the big one in the middle")
HTTP = urllib3.PoolManager(retries=False, timeout=600, maxsize=64)
OVERLOAD_FACTOR = 2
DISCONNECT_FRACTION = 0.1
MAX_MEMORY_GROWTH = 1.1  # From the end of the capacity measurement to the end of the overload.
MAX_LATENCY_GROWTH = 1.5  # Over the idle median, within two requests of the overload's end.

Response = tuple[int, object]  # status, JSON document


@dataclass(frozen=True)
class Query:
    image: bytes
    phrase: str | None  # None requests descriptions.
    boxes: list[list[float]] | None

    @property
    def path(self) -> str:
        return f"/predictions/{'generation' if self.phrase is None else 'comprehension'}"

    def with_new_digest(self) -> Query:
        """Force a cache miss. Decoders ignore bytes after the end of the image."""
        return replace(self, image=self.image + uuid.uuid4().bytes)

    def run_in_process(self, model: Model) -> Response:
        try:
            scene = model.encode(self.image, self.boxes)
            if self.phrase is None:
                return 200, serialize_descriptions(model.id, scene.size, scene.describe())
            return 200, serialize_matches(model.id, scene.size, [scene.find(self.phrase)])
        except refexp.InputError as error:
            return 400, {"error": str(error)}

    def encode_form(self) -> tuple[bytes, dict[str, str]]:
        """Return the body and the headers."""
        fields = {"image": ("photo", self.image), "boxes": json.dumps(self.boxes)}
        if self.phrase is not None:
            fields["phrase"] = self.phrase
        body, content_type = urllib3.encode_multipart_formdata(fields)
        return body, {"Content-Type": content_type}

    def measure_latency(self, server: Server) -> float:
        """Return the seconds for one uncached request."""
        body, headers = self.with_new_digest().encode_form()
        start_time = time.perf_counter()
        response = HTTP.request("POST", server.url + self.path, body=body, headers=headers)
        if response.status not in (HTTPStatus.OK, HTTPStatus.BAD_REQUEST):
            raise RuntimeError(f"status {response.status}: {response.data.decode()}")
        return time.perf_counter() - start_time


def build_valid_queries(image: bytes) -> list[Query]:
    width, height = read_image_size(image)
    thirds = [[i * width / 3, 0, (i + 1) * width / 3, height] for i in range(3)]
    return [Query(image, p, boxes) for p in (*PHRASES, None) for boxes in (None, thirds)]


def build_invalid_queries(image: bytes) -> list[Query]:
    return [
        Query(image[: len(image) // 2], PHRASES[0], None),
        Query(b"<html>404</html>", None, None),
        Query(image, " ", None),
        Query(image, None, [[9, 9, 0, 0]]),
    ]


def sample_workload(model: Model, images: list[bytes], count: int) -> list[tuple[Query, Response]]:
    """Pair queries with expected responses. A tenth are invalid; half of the rest are uncached."""
    valid, invalid = (
        [(query, query.run_in_process(model)) for image in images for query in build(image)]
        for build in (build_valid_queries, build_invalid_queries)
    )
    rng, workload = random.Random(0), []
    for index in range(count):
        query, expected = rng.choice(valid if index % 10 else invalid)
        is_uncached = index % 10 and rng.random() < 0.5
        workload.append((query.with_new_digest() if is_uncached else query, expected))
    return workload


def get_resident_megabytes(server: Server) -> int:
    """Return the resident memory of the gateway, Java and the workers."""
    root, total = psutil.Process(server.process.pid), 0
    for process in (root, *root.children(recursive=True)):
        try:
            total += process.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return total >> 20


def kill_worker(server: Server) -> None:
    [model] = HTTP.request("GET", f"{server.management_url}/comprehension").json()
    psutil.Process(model["workers"][0]["pid"]).kill()


async def send_query(session: aiohttp.ClientSession, query: Query, expected: Response) -> str:
    body, headers = query.encode_form()
    async with session.post(query.path, data=body, headers=headers) as response:
        document = await response.json()
    if (response.status, document) == approximate_floats(expected):
        return "correct"
    if response.status == 503 and "Retry-After" in response.headers and list(document) == ["error"]:
        return "retryable"
    print(f"incorrect response {response.status}: {str(document)[:200]}")
    return "incorrect"


async def send_and_disconnect(server: Server, query: Query, delay_seconds: float) -> str:
    (body, headers), address = query.encode_form(), urlsplit(server.url)
    _, writer = await asyncio.open_connection(address.hostname, address.port)
    head = (
        f"POST {query.path} HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: {len(body)}\r\n"
        f"Content-Type: {headers['Content-Type']}\r\n\r\n"
    )
    writer.write(head.encode() + body)
    await asyncio.sleep(delay_seconds)
    writer.close()
    return "disconnected"


async def measure_capacity(server: Server, workload: list[tuple[Query, Response]]) -> float:
    """Return the throughput with 16 clients, which saturate the workers but fit the queue."""
    connector = aiohttp.TCPConnector(limit=16)
    async with aiohttp.ClientSession(server.url, connector=connector) as session:
        start_time = time.perf_counter()
        outcomes = await asyncio.gather(*(send_query(session, *pair) for pair in workload))
    if set(outcomes) != {"correct"}:
        raise RuntimeError(f"requests failed below capacity: {Counter(outcomes)}")
    return len(workload) / (time.perf_counter() - start_time)


async def run_overload(
    server: Server, workload: list[tuple[Query, Response]], rate: float
) -> Counter[str]:
    """Start `rate` requests a second, whatever the responses, and count the outcomes."""
    rng, tasks = random.Random(1), []
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=600)
    async with aiohttp.ClientSession(server.url, connector=connector, timeout=timeout) as session:
        start_time = time.perf_counter()
        for index, (query, expected) in enumerate(workload):
            await asyncio.sleep(start_time + index / rate - time.perf_counter())
            if rng.random() < DISCONNECT_FRACTION:
                client = send_and_disconnect(server, query, rng.uniform(0, 10 / rate))
            else:
                client = send_query(session, query, expected)
            tasks.append(asyncio.create_task(client))
            if index == len(workload) // 2:
                await asyncio.to_thread(kill_worker, server)
                print("killed the comprehension worker")
            if index % max(1, len(workload) // 10) == 0:
                print(f"{index:>6} requests: {get_resident_megabytes(server)} MB")
        print(f"sent {len(workload) / (time.perf_counter() - start_time):.1f} requests a second")
        return Counter(await asyncio.gather(*tasks))


def check_overload(model: Model, server: Server, images: list[bytes], count: int) -> bool:
    capacity_count = count // 4
    workload = sample_workload(model, images, capacity_count + count)
    capacity = asyncio.run(measure_capacity(server, workload[:capacity_count]))
    probe = Query(images[0], PHRASES[0], None)
    idle_seconds = statistics.median(probe.measure_latency(server) for _ in range(21))
    memory_before = get_resident_megabytes(server)
    print(f"capacity: {capacity:.1f} requests a second; idle latency: {1000 * idle_seconds:.0f} ms")

    rate = OVERLOAD_FACTOR * capacity
    outcomes = asyncio.run(run_overload(server, workload[capacity_count:], rate))

    latencies = [probe.measure_latency(server) for _ in range(5)]
    memory_after = get_resident_megabytes(server)
    dropped_count = server.log_path.read_text().count("client disconnected, dropped")
    print(f"outcomes: {dict(outcomes)}; {dropped_count} jobs were dropped")
    print(f"memory: {memory_before} MB before, {memory_after} MB after")
    print(f"next latencies: {', '.join(f'{1000 * seconds:.0f}' for seconds in latencies)} ms")
    checks = {
        "correct or retryable": not outcomes["incorrect"],
        "flat memory": memory_after <= MAX_MEMORY_GROWTH * memory_before,
        "latency recovered": min(latencies[:2]) <= MAX_LATENCY_GROWTH * idle_seconds,
    }
    for name, passed in checks.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return all(checks.values())


def measure_overhead(model: Model, server: Server, images: list[bytes], count: int) -> None:
    """Print the cost of HTTP for a new image and one phrase, with one client and with eight."""
    queries = [Query(images[i % len(images)], PHRASES[0], None) for i in range(count)]
    direct, served = [], []
    for query in queries:  # Interleaved, so that a change in the machine's load affects both.
        start_time = time.perf_counter()
        query.run_in_process(model)
        direct.append(time.perf_counter() - start_time)
        served.append(query.measure_latency(server))
    extra = statistics.median(http - local for http, local in zip(served, direct, strict=True))
    start_time = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda query: query.measure_latency(server), queries))
    ratio = count * statistics.mean(direct[1:]) / (time.perf_counter() - start_time)
    print(
        f"alone: {1000 * statistics.median(direct):.0f} ms in process, "
        f"{1000 * extra:+.0f} ms served"
    )
    print(f"8 clients: {ratio:.0%} of the in-process rate")


def main(
    directory: Path,
    model: Path | None = None,
    images: int = 8,
    requests: int = 2000,
    timed: int = 48,
) -> None:
    files = [path.read_bytes() for path in sorted(directory.iterdir())[:images]]
    loaded_model = refexp.load(model)
    with run_server(*([f"--model={model}"] if model else [])) as server:
        passed = check_overload(loaded_model, server, files, requests)
        measure_overhead(loaded_model, server, files, timed)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    typer.run(main)
