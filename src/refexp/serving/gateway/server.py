"""The gateway's listeners, and the flow of one request through it."""

import asyncio
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from threading import Thread

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from refexp import limits
from refexp.serving import api_key, protocol
from refexp.serving.addresses import Addresses
from refexp.serving.gateway import routing
from refexp.serving.gateway.errors import HttpError, UnavailableError
from refexp.serving.gateway.metrics import Metrics
from refexp.serving.gateway.uploads import TRANSFER_TIMEOUT_SECONDS, MemoryBudget, read_body
from refexp.serving.gateway.upstream import ClientDisconnectedError, TorchServeClient

_PROBE_PATHS = ("/ping", "/ready")  # These need no API key.


@dataclass
class _RequestRecord:
    """The fields of one request's log line and metrics."""

    request_id: str
    start_time: float = field(default_factory=time.monotonic)
    endpoint: str | None = None
    status: int = protocol.CLIENT_CLOSED_REQUEST  # Until a response has been sent.
    was_computed: bool = False


@contextmanager
def run_gateway(
    addresses: Addresses, endpoints: Sequence[str], model_id: str, spool_directory: Path
) -> Iterator[None]:
    """Serve predictions and metrics in a background thread. Open requests are dropped on exit."""
    loop = asyncio.new_event_loop()
    gateway = _Gateway(endpoints, model_id)
    loop.run_until_complete(gateway.start(addresses, spool_directory))
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(gateway.stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class _Gateway:
    def __init__(self, endpoints: Sequence[str], model_id: str) -> None:
        self._endpoints, self._model_id = endpoints, model_id
        self._key = api_key.get_api_key()
        self._budget = MemoryBudget(limits.OPEN_REQUEST_BYTES)
        self._metrics = Metrics(endpoints)
        self._runners: list[web.ServerRunner] = []

    async def start(self, addresses: Addresses, spool_directory: Path) -> None:
        self._torchserve = TorchServeClient(addresses, spool_directory, self._metrics)
        listeners = (
            (addresses.inference, self._handle_request),
            (addresses.metrics, self._handle_scrape),
        )
        for address, handler in listeners:
            server = web.Server(
                handler,
                handler_cancellation=True,  # A disconnect cancels the handler's task.
                access_log=None,
                auto_decompress=False,
                # Drain a rejected body, or the client would get a reset instead of the response.
                lingering_time=TRANSFER_TIMEOUT_SECONDS,
            )
            self._runners.append(runner := web.ServerRunner(server, shutdown_timeout=0.1))
            await runner.setup()
            await web.TCPSite(runner, address.host, address.port).start()

    async def stop(self) -> None:
        for runner in self._runners:
            await runner.cleanup()
        await self._torchserve.close()

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        record = _RequestRecord(routing.resolve_request_id(request))
        try:
            with ExitStack() as allocations:
                response = await self._build_response(request, record, allocations)
                response.headers[protocol.REQUEST_ID_HEADER] = record.request_id
                record.was_computed = response.status == HTTPStatus.OK
                if not record.was_computed:
                    allocations.close()  # Concurrent uploads may be about to exceed the budget.
                if not request.content.is_eof():
                    response.force_close()  # The unread body makes the connection unusable.
                if await _send_response(request, response):
                    record.status = response.status
                return response
        except ClientDisconnectedError as error:
            record.was_computed = error.was_computed
            raise asyncio.CancelledError from None
        finally:
            self._log_request(request, record)

    async def _build_response(
        self, request: web.BaseRequest, record: _RequestRecord, allocations: ExitStack
    ) -> web.Response:
        try:
            if request.path in _PROBE_PATHS:
                return await self._handle_probe(request)
            return await self._handle_prediction(request, record, allocations)
        except HttpError as error:
            return error.build_response()
        except ClientDisconnectedError:
            raise
        except Exception:
            _write_log(f"request failed: id={record.request_id!a}\n{traceback.format_exc()}")
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            return HttpError(status, "see the server's log").build_response()

    async def _handle_prediction(
        self, request: web.BaseRequest, record: _RequestRecord, allocations: ExitStack
    ) -> web.Response:
        try:
            record.endpoint = routing.resolve_endpoint(
                request.path, self._endpoints, self._model_id
            )
        finally:  # A 401 takes precedence over a 404, whose message names the model.
            self._check_api_key(request)
        routing.check_prediction_request(request)
        chunks = await read_body(request, allocations.enter_context(self._budget.open_allocation()))
        headers = {
            "content-type": request.headers.get("content-type", ""),
            protocol.REQUEST_ID_HEADER: record.request_id,
        }
        if self._key is not None:
            headers["authorization"] = request.headers["authorization"]
        return await self._torchserve.predict(record.endpoint, headers, chunks)

    async def _handle_probe(self, request: web.BaseRequest) -> web.Response:
        routing.check_method(request, "GET", "HEAD")
        if request.path == "/ping":
            if (body := await self._torchserve.fetch_ping()) is None:
                raise UnavailableError("TorchServe is not healthy")
            return web.Response(body=body, content_type=protocol.JSON_MEDIA_TYPE)
        for endpoint in self._endpoints:
            if not await self._torchserve.has_ready_worker(endpoint):
                raise UnavailableError(f"no {endpoint} worker is ready")
        return web.json_response({"status": "Ready"})

    async def _handle_scrape(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path != "/metrics":
            return HttpError(HTTPStatus.NOT_FOUND, "this port has only /metrics").build_response()
        torchserve_metrics = await self._torchserve.fetch_metrics() or b""
        body = self._metrics.render_text() + torchserve_metrics
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _check_api_key(self, request: web.BaseRequest) -> None:
        if not api_key.is_authorized(request.headers, self._key):
            headers = {"WWW-Authenticate": "Bearer"}
            raise HttpError(HTTPStatus.UNAUTHORIZED, api_key.UNAUTHORIZED_MESSAGE, headers)

    def _log_request(self, request: web.BaseRequest, record: _RequestRecord) -> None:
        seconds = time.monotonic() - record.start_time
        if record.endpoint is not None:
            self._metrics.record_request(record.endpoint, record.status, seconds)
        if request.path in _PROBE_PATHS and record.status == HTTPStatus.OK:
            return  # Kubernetes probes every few seconds.
        request_line = f"{request.method} {request.path[:100]}"
        line = (
            f"{request.remote} {request_line!a} {record.status:d} {seconds * 1000:.0f} ms "
            f"id={record.request_id!a}"
        )
        if record.status == protocol.CLIENT_CLOSED_REQUEST:
            line += f" client disconnected, {'computed' if record.was_computed else 'dropped'}"
        _write_log(line)


async def _send_response(request: web.BaseRequest, response: web.Response) -> bool:
    """Return whether the response was sent. A stalled client is disconnected on timeout."""
    with suppress(TimeoutError, ConnectionError):
        async with asyncio.timeout(TRANSFER_TIMEOUT_SECONDS):
            await response.prepare(request)
            await response.write_eof()
            return True
    if request.transport:
        request.transport.abort()
    return False


def _write_log(message: str) -> None:
    with suppress(OSError):  # A closed log must not stop the responses.
        sys.stderr.write(f"{datetime.now().isoformat(timespec='milliseconds')} {message}\n")
