"""The gateway's error responses. Every body is `{"error": message}`."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from aiohttp import web

from refexp.serving.protocol import FORM_MEDIA_TYPE, JSON_MEDIA_TYPE

_RETRY_AFTER_SECONDS = 1


class HttpError(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers

    def build_response(self) -> web.Response:
        body = json.dumps({"error": str(self)}).encode() + b"\n"
        return web.Response(
            status=self.status, headers=self.headers, body=body, content_type=JSON_MEDIA_TYPE
        )


class UnavailableError(HttpError):
    """A temporary failure, after which the client should send the same request again."""

    def __init__(self, cause: str) -> None:
        headers = {"Retry-After": str(_RETRY_AFTER_SECONDS)}
        super().__init__(HTTPStatus.SERVICE_UNAVAILABLE, f"{cause}; try again", headers)


def translate_torchserve_error(exception_name: str, media_type: str) -> HttpError:
    """Translate an error that TorchServe itself reports, by the name of its Java exception.

    Its statuses cannot be used: a malformed form and a dead worker are both 500.
    """
    match exception_name:
        case "ServiceUnavailableException":
            return UnavailableError("the queue is full")
        case "ModelNotFoundException" | "ModelVersionNotFoundException":
            return UnavailableError("the model is not loaded yet")
        case "InternalServerException":
            return UnavailableError("the worker failed or timed out")
        case "OutOfMemoryError" | "OutOfDirectMemoryError":
            return UnavailableError("TorchServe is out of memory")
        case _ if media_type == FORM_MEDIA_TYPE:  # Netty's decoder throws many exception types.
            return HttpError(HTTPStatus.BAD_REQUEST, f"the body is not valid {FORM_MEDIA_TYPE}")
        case _:
            return HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, "see the server's log")
