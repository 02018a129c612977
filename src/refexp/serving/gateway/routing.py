"""The checks that need only the request line and the headers."""

import re
import reprlib
import uuid
from collections.abc import Collection
from http import HTTPStatus

from aiohttp import web

from refexp.serving.gateway.errors import HttpError
from refexp.serving.protocol import REQUEST_ID_HEADER

_PREDICTION_PATH = re.compile(r"/predictions/(?P<endpoint>[^/]+)(?:/(?P<model_id>[^/]+))?/?")
_REQUEST_ID_PATTERN = re.compile(r"[!-~]{1,128}")  # Visible ASCII.


def resolve_request_id(request: web.BaseRequest) -> str:
    """Return the caller's X-Request-ID if it is valid, or else a new UUID."""
    request_id = request.headers.get(REQUEST_ID_HEADER, "")
    return request_id if _REQUEST_ID_PATTERN.fullmatch(request_id) else str(uuid.uuid4())


def resolve_endpoint(path: str, endpoints: Collection[str], model_id: str) -> str:
    """Return the endpoint that `path` names. A model id in `path` must equal `model_id`."""
    match = _PREDICTION_PATH.fullmatch(path)
    if match is None or match["endpoint"] not in endpoints:
        routes = " and ".join(f"/predictions/{endpoint}" for endpoint in endpoints)
        raise HttpError(
            HTTPStatus.NOT_FOUND, f"unknown path {reprlib.repr(path)}; this server has {routes}"
        )
    if match["model_id"] not in (None, model_id):
        raise HttpError(
            HTTPStatus.NOT_FOUND,
            f"this server has model {model_id}, not {reprlib.repr(match['model_id'])}",
        )
    return match["endpoint"]


def check_method(request: web.BaseRequest, *methods: str) -> None:
    if request.method not in methods:
        raise HttpError(
            HTTPStatus.METHOD_NOT_ALLOWED,
            f"this path takes {methods[0]}, not {reprlib.repr(request.method)}",
            {"Allow": ", ".join(methods)},
        )


def check_prediction_request(request: web.BaseRequest) -> None:
    check_method(request, "POST")
    if query := request.rel_url.raw_query_string:
        raise HttpError(
            HTTPStatus.BAD_REQUEST,
            f"the query string {reprlib.repr(query)} is not supported; send each field in the body",
        )
    encoding = request.headers.get("content-encoding") or "identity"
    if encoding.lower() != "identity":
        raise HttpError(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
            f"the Content-Encoding {reprlib.repr(encoding)} is not supported; send the body "
            "uncompressed",
            {"Accept-Encoding": "identity"},
        )
