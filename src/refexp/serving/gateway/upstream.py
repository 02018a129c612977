"""The gateway's client for TorchServe."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import aiohttp
from aiohttp import web

from refexp.errors import InputError
from refexp.serving import protocol, readiness, spool
from refexp.serving.addresses import Addresses
from refexp.serving.gateway.errors import HttpError, UnavailableError, translate_torchserve_error
from refexp.serving.gateway.metrics import Metrics

_STATUS_TIMEOUT = aiohttp.ClientTimeout(total=5)


class ClientDisconnectedError(Exception):
    """The client disconnected after its job was queued."""

    def __init__(self, *, was_computed: bool) -> None:
        self.was_computed = was_computed


class TorchServeClient:
    """Must be constructed inside the event loop that uses it."""

    def __init__(self, addresses: Addresses, spool_directory: Path, metrics: Metrics) -> None:
        self._addresses, self._spool_directory, self._metrics = addresses, spool_directory, metrics
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # TorchServe's queue limits the connections.
            timeout=aiohttp.ClientTimeout(),  # TorchServe applies `timeout_seconds` to its workers.
        )

    async def close(self) -> None:
        await self._session.close()

    async def predict(
        self, endpoint: str, headers: Mapping[str, str], chunks: list[bytes]
    ) -> web.Response:
        """Return the worker's response. On cancellation, make the worker drop the job."""
        with (
            spool.reserve_job_files(self._spool_directory) as files,
            self._metrics.queue_depth.labels(endpoint).track_inprogress(),
        ):
            task = asyncio.create_task(self._post(endpoint, headers, chunks, files.response_path))
            try:
                response = await asyncio.shield(task)
            except asyncio.CancelledError:
                with suppress(OSError):  # With a full disk, the job is computed.
                    files.cancellation_path.touch()
                # Java holds the body until the job ends, so the caller must keep its allocation.
                response = await task
                was_computed = response.status == HTTPStatus.OK
                raise ClientDisconnectedError(was_computed=was_computed) from None
            if response.status == HTTPStatus.OK and not response.body:
                # The open file remains readable after its path is unlinked.
                response.body = aiohttp.IOBasePayload(files.response_path.open("rb"), filename=None)
            return response

    async def has_ready_worker(self, endpoint: str) -> bool:
        port = self._addresses.management.port
        return await asyncio.to_thread(readiness.has_ready_worker, port, endpoint)

    async def fetch_ping(self) -> bytes | None:
        return await self._fetch(f"{self._addresses.torchserve.url}/ping")

    async def fetch_metrics(self) -> bytes | None:
        return await self._fetch(f"{self._addresses.torchserve_metrics.url}/metrics")

    async def _fetch(self, url: str) -> bytes | None:
        """Return the body of a GET request, or None if it fails."""
        try:
            async with self._session.get(url, timeout=_STATUS_TIMEOUT) as response:
                return await response.read() if response.ok else None
        except aiohttp.ClientError, TimeoutError:
            return None

    async def _post(
        self, endpoint: str, headers: Mapping[str, str], chunks: list[bytes], spool_path: Path
    ) -> web.Response:
        async def iter_body() -> AsyncIterator[bytes]:
            while chunks:
                yield chunks.pop(0)

        try:
            # TorchServe would decode other media types as a form, and fail with a 500.
            media_type = protocol.parse_media_type(headers["content-type"])
        except InputError as error:
            return HttpError(HTTPStatus.BAD_REQUEST, str(error)).build_response()
        content_length = str(sum(map(len, chunks)))
        try:
            async with self._session.post(
                f"{self._addresses.torchserve.url}/predictions/{endpoint}",
                headers={
                    **headers,
                    "content-length": content_length,
                    spool.SPOOL_HEADER: spool_path.name,
                },
                data=iter_body(),
            ) as response:
                body = await response.read()
        except aiohttp.ClientError:
            return UnavailableError("TorchServe is not answering").build_response()
        if not response.ok and "error" not in (document := json.loads(body)):
            return translate_torchserve_error(document["type"], media_type).build_response()
        self._metrics.record_matches(response.headers.get(protocol.MATCH_COUNTS_HEADER, "[]"))
        return web.Response(
            status=response.status, body=body, content_type=protocol.JSON_MEDIA_TYPE
        )
