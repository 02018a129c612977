"""Parsing an HTTP body, multipart or JSON, into typed requests without decoding any image."""

import base64
import dataclasses
import hashlib
import json
import reprlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from refexp import limits
from refexp.errors import InputError, LimitError
from refexp.images import check_byte_count, read_image_size
from refexp.inference.requests import FindRequest, SceneRequest
from refexp.serving.protocol import FORM_MEDIA_TYPE, USAGE_HINT, parse_media_type
from refexp.serving.request_limits import WorkLimits

# A form's fields in order. TorchServe passes any other body as the single field "body".
Parts = Sequence[tuple[str, bytearray]]
Fields = dict[str, Any]

_IMAGE_FIELDS = ("image", "images", "per_image")
# A form holds these as JSON text.
_LIST_FIELDS = (
    "phrases",
    "classes",
    "boxes",
    "labels",
    "scores",
    "among",
    "targets",
    "point",
    "per_image",
)
_BOOLEAN_FIELDS = ("masks", "clarify")
# Phrases and labels made only of commas, and every box and index, stay under this.
_MAX_COMMAS = (limits.PHRASES + limits.BOXES) * (limits.PHRASE_CHARACTERS + 10)


@dataclasses.dataclass(frozen=True)
class ImageRequest[R: SceneRequest]:
    """One encoded image, with the validated request to run on it."""

    image: bytes | bytearray
    digest: bytes  # of `image`
    size: tuple[int, int]
    request: R
    limits: WorkLimits


def read_request[R: SceneRequest](
    content_type: str, parts: Parts, request_types: Sequence[type[R]]
) -> ImageRequest[R] | list[ImageRequest[R] | InputError]:
    """Return one request for the field `image`, or a request or an error for each of `images`."""
    is_form = parse_media_type(content_type) == FORM_MEDIA_TYPE
    fields = _parse_form_fields(parts) if is_form else _parse_json_fields(dict(parts)["body"])
    _check_field_names(fields, (*_IMAGE_FIELDS, *get_field_names(*request_types)))
    image, images, per_image = (fields.pop(name, None) for name in _IMAGE_FIELDS)
    if images is not None:
        if image is not None:
            raise InputError("give either image or images")
        return _read_images(images, per_image, fields, request_types)
    if image is None:
        raise InputError(f"the request has no image; {USAGE_HINT}")
    if per_image is not None:
        raise InputError("per_image needs the field images")
    content = _decode_image_field(image)
    return _attach_image(content, _build_request(fields, request_types), WorkLimits())


def get_field_names(*request_types: type[SceneRequest]) -> list[str]:
    """Return the HTTP fields of `request_types`. `phrase` is shorthand for one of `phrases`."""
    names = list({field.name: None for t in request_types for field in dataclasses.fields(t)})
    return ["phrase", *names] if "phrases" in names else names


def _read_images[R: SceneRequest](
    images: object, per_image: object, shared_fields: Fields, request_types: Sequence[type[R]]
) -> list[ImageRequest[R] | InputError]:
    if not isinstance(images, list) or not images:
        raise InputError("images must be a list of one or more images")
    if len(images) > limits.IMAGES:
        raise LimitError(f"{len(images):,} images are over the limit of {limits.IMAGES} a request")
    work_limits = WorkLimits(len(images))
    if per_image is None:
        per_image = [{}] * len(images)
        # Every image would fail on the same field, so that is an error of the whole request.
        work_limits.check_request(_build_request(shared_fields, request_types))
    if not isinstance(per_image, list) or len(per_image) != len(images):
        raise InputError(f"per_image must be a list of {len(images)} objects, one for each image")
    results: list[ImageRequest[R] | InputError] = []
    for image, overrides in zip(images, per_image, strict=True):
        try:
            if not isinstance(overrides, dict):
                raise InputError(f"per_image holds {type(overrides).__name__}, not an object")
            _check_field_names(overrides, get_field_names(*request_types))
            request = _build_request(shared_fields | _drop_nulls(overrides), request_types)
            results.append(_attach_image(_decode_image_field(image), request, work_limits))
        except InputError as error:
            results.append(error)
    return results


def _build_request[R: SceneRequest](fields: Fields, request_types: Sequence[type[R]]) -> R:
    """Build the first of `request_types` that has every one of `fields`."""
    arguments = dict(fields)
    request_type = next((t for t in request_types if fields.keys() <= {*get_field_names(t)}), None)
    if request_type is None:
        names = [name for name in fields if name not in get_field_names(SceneRequest)]
        raise InputError(f"the fields {', '.join(names)} cannot be combined")
    if issubclass(request_type, FindRequest):
        if ("phrase" in arguments) == ("phrases" in arguments):
            raise InputError("give either phrase or phrases")
        if "phrase" in arguments:
            arguments["phrases"] = [arguments.pop("phrase")]
    return request_type(**arguments)


def _attach_image[R: SceneRequest](
    image: bytes | bytearray, request: R, work_limits: WorkLimits
) -> ImageRequest[R]:
    check_byte_count(len(image), limits.IMAGE_BYTES)
    size = read_image_size(image)
    work_limits.check_decoding(image, size)
    work_limits.check_request(request)
    digest = hashlib.sha256(image).digest()
    return ImageRequest(image, digest, size, request.check_against_image(size), work_limits)


def _check_field_names(fields: Fields, supported_fields: Collection[str]) -> None:
    """Reject an unknown field, which may be a misspelling."""
    for name in fields:
        if name not in supported_fields:
            raise InputError(
                f"unknown field {reprlib.repr(name)}; expected one of {', '.join(supported_fields)}"
            )


def _parse_form_fields(parts: Parts) -> Fields:
    for name, count in Counter(name for name, _ in parts).items():
        if count > 1 and name != "images":
            raise InputError(
                f"the field {reprlib.repr(name)} is given {count} times; only images may repeat, "
                f"and each of {', '.join(_LIST_FIELDS)} is one JSON list"
            )
    fields: Fields = dict(parts)
    if "images" in fields:
        fields["images"] = [value for name, value in parts if name == "images"]
    for name in fields.keys() & (*_LIST_FIELDS, "threshold"):
        fields[name] = _parse_json(fields[name], name)
    for name in fields.keys() & _BOOLEAN_FIELDS:  # Python's form libraries write "True".
        fields[name] = {b"true": True, b"false": False}.get(bytes(fields[name]).lower(), "")
    for name in fields.keys() & ("phrase", "style"):
        try:
            fields[name] = fields[name].decode()
        except UnicodeDecodeError:
            raise InputError(f"the {name} is not UTF-8 text") from None
    return _drop_nulls(fields)


def _parse_json_fields(body: bytearray) -> Fields:
    document = _parse_json(body, "the body")
    if not isinstance(document, dict):
        raise InputError(f"the body must be a JSON object, not {type(document).__name__}")
    return _drop_nulls(document)


def _drop_nulls(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def _parse_json(text: bytearray, name: str) -> Any:
    if text.count(b",") > _MAX_COMMAS:  # Parsed, millions of boxes would take gigabytes.
        raise LimitError(
            f"{name} is over the limit of {limits.BOXES:,} boxes and {limits.PHRASES} phrases "
            f"of {limits.PHRASE_CHARACTERS} characters"
        )
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None


def _decode_image_field(value: object) -> bytes | bytearray:
    """Return the image file's bytes from a form part, or from a JSON string in base64."""
    if isinstance(value, bytes | bytearray):
        return value
    message = "image must be the file's bytes in base64; a URL or a path is never opened"
    if not isinstance(value, str):
        raise InputError(message)
    try:
        return base64.b64decode(value.replace("\n", ""), validate=True)  # `base64` wraps its lines.
    except ValueError:
        raise InputError(message) from None
