"""One HTTP request inside a worker: its headers, its images' results and its response."""

import json
import logging
from collections import Counter
from http import HTTPStatus
from typing import Any

from ts.context import Context

from refexp.errors import InputError, LimitError
from refexp.serving import protocol, spool

Document = dict[str, Any]
_logger = logging.getLogger(__name__)


class UnauthorizedError(InputError):
    """The request lacks the API key."""


class Job:
    def __init__(self, context: Context, row: int) -> None:
        self._context, self._row = context, row
        # TorchServe mixes a dict for each form field into the headers.
        raw_headers = context.get_all_request_header(row)
        self.headers = {k.lower(): v for k, v in raw_headers.items() if isinstance(v, str)}
        self.image_count: int | None = None  # None unless the response is a list of results.
        self._results: dict[int, tuple[HTTPStatus, bytes]] = {}  # by image index
        self._match_counts: Counter[tuple[str, str]] = Counter()

    def is_canceled(self) -> bool:
        return spool.is_canceled(self.headers)

    def set_result(self, image_index: int, result: Document | Exception) -> None:
        """Serialize `result` immediately, as a dict takes five times the memory of its JSON."""
        status, document = (
            self._describe_error(result)
            if isinstance(result, Exception)
            else (HTTPStatus.OK, result)
        )
        self._match_counts.update(
            (match["status"], match.get("ambiguity_reason") or "none")
            for match in document.get("matches", ())
        )
        self._results[image_index] = status, json.dumps(document).encode()

    def build_response(self) -> bytes:
        """Set the status and headers on the context, and return the body for TorchServe."""
        context, row = self._context, self._row
        context.set_response_content_type(row, protocol.JSON_MEDIA_TYPE)
        if len(self._results) < (self.image_count or 1):
            context.set_response_status(
                protocol.CLIENT_CLOSED_REQUEST, "Client Closed Request", row
            )
            return b'{"error": "the client disconnected"}\n'
        if self.image_count is None:
            status, body = self._results[0]
        else:
            results = b", ".join(self._results[index][1] for index in range(self.image_count))
            status, body = HTTPStatus.OK, b'{"results": [%b]}' % results
        # The reason phrase is part of the HTTP header, so it never holds a caller's text.
        context.set_response_status(status.value, status.phrase, row)
        if status == HTTPStatus.UNAUTHORIZED:
            context.set_response_header(row, "www-authenticate", "Bearer")
        counts = [[*labels, count] for labels, count in self._match_counts.items()]
        context.set_response_header(row, protocol.MATCH_COUNTS_HEADER, json.dumps(counts))
        return spool.spool_large_body(body + b"\n", self.headers)

    def _describe_error(self, error: Exception) -> tuple[HTTPStatus, Document]:
        match error:
            case LimitError():
                status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            case UnauthorizedError():
                status = HTTPStatus.UNAUTHORIZED
            case InputError():
                status = HTTPStatus.BAD_REQUEST
            case _:
                request_id = self.headers.get(protocol.REQUEST_ID_HEADER)
                _logger.error("request failed: id=%a", request_id, exc_info=error)
                return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": "see the server's log"}
        return status, {"error": str(error)}
