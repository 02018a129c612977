"""Reading request bodies within the limits on their size, transfer time and total memory."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from aiohttp import HttpVersion11, web

from refexp import limits
from refexp.serving.gateway.errors import HttpError, UnavailableError

TRANSFER_TIMEOUT_SECONDS = 60  # For reading the body, and again for writing the response.

Allocator = Callable[[int], bool]


class MemoryBudget:
    """Limits the body bytes of all open requests. It counts received bytes, not Content-Length."""

    def __init__(self, size: int) -> None:
        self._free_bytes = size

    @contextmanager
    def open_allocation(self) -> Iterator[Allocator]:
        """Yield a function that allocates bytes until exit, and returns whether they fit."""
        allocated_bytes = 0

        def allocate(count: int) -> bool:
            nonlocal allocated_bytes
            allocated_bytes += count
            self._free_bytes -= count
            return self._free_bytes >= 0

        try:
            yield allocate
        finally:
            self._free_bytes += allocated_bytes


async def read_body(request: web.BaseRequest, allocate: Allocator) -> list[bytes]:
    """Return the body's chunks, after allocating each from the memory budget."""
    _check_length(request.content_length or 0)
    expects_continue = request.headers.get("expect", "").lower() == "100-continue"
    chunks = []
    try:
        async with asyncio.timeout(TRANSFER_TIMEOUT_SECONDS):
            if expects_continue and request.version == HttpVersion11 and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async for chunk in request.content.iter_any():
                _check_length(request.content.total_bytes)  # A chunked body has no Content-Length.
                if not allocate(len(chunk)):
                    raise UnavailableError("the memory for open requests is full")
                chunks.append(chunk)
    except TimeoutError, ConnectionError, web.RequestPayloadError:
        raise HttpError(
            HTTPStatus.REQUEST_TIMEOUT,
            f"the body did not arrive whole within {TRANSFER_TIMEOUT_SECONDS} seconds",
        ) from None
    return chunks


def _check_length(length: int) -> None:
    if length > limits.REQUEST_BYTES:
        raise HttpError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"the request is over the limit of {limits.REQUEST_BYTES >> 20} MB, "
            f"of which one image may have {limits.IMAGE_BYTES >> 20} MB",
        )
