"""HTTP routes. Requests are read, validated and executed one at a time."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from refexp import limits
from refexp.app.downloads import get_active_download
from refexp.app.guard import require_same_origin
from refexp.app.playground import ImageEvictedError
from refexp.app.worker import Job, Worker
from refexp.errors import DownloadError, InputError, LimitError
from refexp.images import check_byte_count
from refexp.results import Mode

PAGE_DIRECTORY = Path(__file__).with_name("page")
MAX_QUEUED_REQUESTS = 16
_MAX_JSON_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60  # for reading a request body, which blocks the queue

Indexes = Annotated[list[int], Field(max_length=limits.BOXES)]


class _UploadParameters(BaseModel):
    name: str = "photo.jpg"
    mode: Mode = "accurate"


class _ImageRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    key: str


class _FindRequest(_ImageRequest):
    phrase: str
    among: Indexes | None = None
    masks: bool = False


class _PickRequest(_ImageRequest):
    point: tuple[FiniteFloat, FiniteFloat]


class _MasksRequest(_ImageRequest):
    indexes: Indexes


class _DescribeRequest(_ImageRequest):
    target: int | Annotated[list[float], Field(min_length=4, max_length=4)]


def create_application(worker: Worker, mode: Mode) -> web.Application:
    """`mode` is the one that the page starts in."""

    async def get_page(_: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE_DIRECTORY / "index.html")

    async def get_state(_: web.Request) -> web.Response:
        return web.json_response(
            {"loading": not worker.is_running, "download": get_active_download(), "mode": mode}
        )

    queue = _RequestQueue(worker)
    app = web.Application(middlewares=[require_same_origin, _handle_errors])
    app.router.add_get("/", get_page)
    app.router.add_get("/api/state", get_state)
    app.router.add_post("/api/images", queue.create_handler(_read_upload))
    app.router.add_post("/api/find", queue.create_handler(_read_find))
    app.router.add_post("/api/pick", queue.create_handler(_read_pick))
    app.router.add_post("/api/masks", queue.create_handler(_read_masks))
    app.router.add_post("/api/describe", queue.create_handler(_read_describe))
    app.router.add_static("/page", PAGE_DIRECTORY)
    return app


class _RequestQueue:
    """Serializes requests. A body is read only under the lock, so one is in memory at a time."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._lock = worker, asyncio.Lock()
        self._slots = asyncio.Semaphore(MAX_QUEUED_REQUESTS)

    def create_handler(self, read: Callable[[web.Request], Awaitable[Job]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            if self._slots.locked():
                return _create_error_response(
                    HTTPStatus.SERVICE_UNAVAILABLE, "the model is busy; try again"
                )
            async with self._slots, self._lock:
                return web.json_response(await self._worker.submit(await read(request)))

        return handle


async def _read_upload(request: web.Request) -> Job:
    content = await _read_body(request, limits.IMAGE_BYTES, "the image")
    parameters = _UploadParameters.model_validate(dict(request.query))
    # The name is only ever written into the code to copy, and never opened.
    name = "".join(c if c.isprintable() else "_" for c in parameters.name)
    return lambda playground: playground.add_image(name, parameters.mode, content)


async def _read_find(request: web.Request) -> Job:
    fields = _FindRequest.model_validate_json(await _read_body(request))
    return lambda playground: playground.find(**dict(fields))


async def _read_pick(request: web.Request) -> Job:
    fields = _PickRequest.model_validate_json(await _read_body(request))
    return lambda playground: playground.pick_object(**dict(fields))


async def _read_masks(request: web.Request) -> Job:
    fields = _MasksRequest.model_validate_json(await _read_body(request))
    return lambda playground: playground.render_masks(**dict(fields))


async def _read_describe(request: web.Request) -> Job:
    fields = _DescribeRequest.model_validate_json(await _read_body(request))
    return lambda playground: playground.describe(**dict(fields))


async def _read_body(
    request: web.Request, limit: int = _MAX_JSON_BYTES, name: str = "the request"
) -> bytes:
    if request.content_length is None:
        raise InputError("the request has no Content-Length")
    check_byte_count(request.content_length, limit, name)
    try:
        # Raises immediately if the client disconnected, so no work is done for it.
        return await asyncio.wait_for(request.content.read(), _TIMEOUT_SECONDS)
    except TimeoutError, ConnectionError:
        raise InputError(f"{name} did not arrive whole") from None


@web.middleware
async def _handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException:
        raise
    except ImageEvictedError as error:
        return _create_error_response(HTTPStatus.GONE, str(error))
    except DownloadError as error:
        return _create_error_response(HTTPStatus.BAD_GATEWAY, str(error))
    except LimitError as error:
        return _create_error_response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error))
    except InputError as error:
        return _create_error_response(HTTPStatus.BAD_REQUEST, str(error))
    except ValidationError as error:
        first = error.errors()[0]
        field = first["loc"][0] if first["loc"] else "the request"
        return _create_error_response(HTTPStatus.BAD_REQUEST, f"{field}: {first['msg']}")
    except Exception:
        traceback.print_exc()
        return _create_error_response(
            HTTPStatus.INTERNAL_SERVER_ERROR, "that failed; the terminal says why"
        )


def _create_error_response(status: HTTPStatus, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)
