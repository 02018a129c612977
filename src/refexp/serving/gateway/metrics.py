"""The gateway's Prometheus metrics."""

import json
from collections.abc import Iterable
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

# From a cached image on a GPU to a full queue on a CPU.
_LATENCY_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 1.5, 2, 3, 5, 7.5, 10, 15, 30, 60, 120, 300)


class Metrics:
    def __init__(self, endpoints: Iterable[str]) -> None:
        self._registry = registry = CollectorRegistry()
        self._latency = Histogram(
            "refexp_request_duration_seconds",
            "Time from the first header to the last response byte, for responses with status 200.",
            ["endpoint"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._requests = Counter(
            "refexp_requests_total",
            "Requests by HTTP status. 499 means that the client disconnected.",
            ["endpoint", "code"],
            registry=registry,
        )
        self._matches = Counter(
            "refexp_matches_total",
            "Matches by status and ambiguity reason.",
            ["status", "ambiguity_reason"],
            registry=registry,
        )
        self.queue_depth = Gauge(
            "refexp_queue_depth",
            "Requests that are queued in TorchServe or running in a worker.",
            ["endpoint"],
            registry=registry,
        )
        for endpoint in endpoints:  # Export zeros before the first request.
            self._latency.labels(endpoint)
            self.queue_depth.labels(endpoint)

    def record_request(self, endpoint: str, status: int, seconds: float) -> None:
        self._requests.labels(endpoint, str(int(status))).inc()
        if status == HTTPStatus.OK:  # Immediate rejections would hide the latency under overload.
            self._latency.labels(endpoint).observe(seconds)

    def record_matches(self, header: str) -> None:
        """Count the matches in a worker's `MATCH_COUNTS_HEADER`."""
        for status, ambiguity_reason, count in json.loads(header):
            self._matches.labels(status, ambiguity_reason).inc(count)

    def render_text(self) -> bytes:
        return generate_latest(self._registry)
