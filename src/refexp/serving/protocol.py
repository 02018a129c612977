"""Definitions that the gateway and the workers share."""

import reprlib

from refexp.errors import InputError

MODE_VARIABLE = "REFEXP_SERVING_MODE"  # Passes `refexp serve --mode` to the workers.
REQUEST_ID_HEADER = "x-request-id"
# From a worker: a JSON list of [status, ambiguity_reason, count] for the response's matches.
MATCH_COUNTS_HEADER = "x-refexp-match-counts"
CLIENT_CLOSED_REQUEST = 499  # nginx's status for a request whose client has disconnected

FORM_MEDIA_TYPE = "multipart/form-data"
JSON_MEDIA_TYPE = "application/json"
USAGE_HINT = (
    "send a form (curl -F image=@photo.jpg) or a JSON object (Content-Type: application/json)"
)


def parse_media_type(content_type: str) -> str:
    """Return the media type of a Content-Type header. Raise InputError if it is unsupported."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type not in (FORM_MEDIA_TYPE, JSON_MEDIA_TYPE):
        raise InputError(f"the Content-Type is {reprlib.repr(media_type)}; {USAGE_HINT}")
    if not content_type.isascii():
        raise InputError("the Content-Type must be ASCII text")
    if media_type == FORM_MEDIA_TYPE and "boundary=" not in content_type.lower():
        raise InputError(f"the Content-Type {FORM_MEDIA_TYPE} has no boundary parameter")
    return media_type
