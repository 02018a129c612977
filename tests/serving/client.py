"""Calling a server as a user would. Every response is validated against docs/openapi.yaml."""

import base64
import io
import json
import os
import re
import time
from pathlib import Path

import jsonschema
import psutil
import urllib3
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from benchmarks.tolerance import approximate_floats
from refexp.inference.requests import DescribeRequest, FindRequest
from refexp.inference.responses import run_describe_request, run_find_request
from refexp.results import serialize_descriptions, serialize_matches
from refexp.serving.background import run_server

ROOT = Path(__file__).parents[2]
OPENAPI = YAML(typ="safe").load(ROOT / "docs" / "openapi.yaml")
BOXES = [[10, 20, 110, 120], [150, 30, 260, 130], [40.5, 180, 140, 300.25]]
HTTP = urllib3.PoolManager(retries=False, timeout=120, maxsize=64)


def post_fields(
    server, endpoint, *, encoding="form", headers=None, validate_request=True, **fields
):
    """Return the status and the document, for a request sent as a "form" or as "json"."""
    body, media_type = {}, "application/json" if encoding == "json" else "multipart/form-data"
    for name, value in fields.items():
        if name in ("image", "images"):
            files = [value] if name == "image" else value
            encoded = [
                base64.b64encode(file).decode() if encoding == "json" else "" for file in files
            ]
            body[name] = encoded[0] if name == "image" else encoded
        else:
            body[name] = (
                value if encoding == "json" or isinstance(value, str) else json.dumps(value)
            )
    if encoding == "json":
        status, document = send_request(server, endpoint, json=body, headers=headers)
    else:
        parts = [(name, value) for name, value in body.items() if name not in ("image", "images")]
        parts += [("images", ("photo.jpg", file)) for file in fields.get("images", ())]
        parts += [("image", ("photo.jpg", fields["image"]))] if "image" in fields else []
        status, document = send_request(server, endpoint, fields=parts, headers=headers)
    if status == 200 and validate_request:
        request_body = OPENAPI["paths"][f"/predictions/{endpoint}"]["post"]["requestBody"]
        _validate_schema(_resolve_reference(request_body)["content"][media_type], body)
    return status, document


def send_request(server, endpoint, **request):
    response = request_path(server, "POST", f"/predictions/{endpoint}", **request)
    return response.status, response.json()


def request_path(server, method, path, **request):
    """Return the response, after validating its status, headers and body."""
    response = HTTP.request(method, server.url + path, **request)
    template = re.sub(r"^(/predictions/\w+)/\w+$", r"\1/{model_id}", path.partition("?")[0])
    if operation := OPENAPI["paths"].get(template, {}).get(method.lower()):
        documented = _resolve_reference(operation["responses"][str(response.status)])
    else:
        assert response.status in (404, 405)
        documented = OPENAPI["components"]["responses"]["NotServed"]
    assert all(
        name in response.headers for name in ("X-Request-ID", *documented.get("headers", ()))
    )
    media_type = response.headers["content-type"].partition(";")[0]
    _validate_schema(documented["content"][media_type], response.json())
    return response


def _resolve_reference(node):
    if "$ref" not in node:
        return node
    *_, section, name = node["$ref"].split("/")
    return OPENAPI["components"][section][name]


def _validate_schema(media, document):
    schema = media["schema"] | {"components": OPENAPI["components"]}
    jsonschema.Draft202012Validator(schema).validate(document)


def get_java_process(server):
    [java] = [p for p in psutil.Process(server.process.pid).children() if p.name() == "java"]
    return java


def wait_until(condition):
    """Return the first truthy result of `condition`. The deadline only ends a hung test."""
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def read_metric(server, name, **labels):
    """Return the sum of the samples of `name` that have these `labels`."""
    families = text_string_to_metric_families(HTTP.request("GET", server.metrics_url).data.decode())
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def get_expected_matches(model, image, phrases, boxes=None, labels=None, among=None):
    scene = model.encode(image, boxes, labels)
    return approximate_floats(
        serialize_matches(model.id, scene.size, scene.find_all(phrases, among))
    )


def get_expected_descriptions(model, image, boxes=None, targets=None, labels=None):
    scene = model.encode(image, boxes, labels)
    return approximate_floats(serialize_descriptions(model.id, scene.size, scene.describe(targets)))


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def check_package(directory, model, image, phrases):
    """Served with an empty cache of the hub, it answers as `model` does, masks included."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "REFEXP_API"))}
    environment = inherited | {"HF_HOME": str(directory.parent / "empty")}
    with run_server("--model", str(directory), environment=environment) as server:
        for boxes in (None, BOXES):
            scene, shared = model.encode(image, boxes), {"boxes": boxes, "masks": True}
            find_fields = {"phrases": phrases, "clarify": True, **shared}
            describe_fields = {"targets": scene.objects[:2], **shared}
            found = run_find_request(model.id, scene, FindRequest(**find_fields))
            described = run_describe_request(model.id, scene, DescribeRequest(**describe_fields))
            assert described.descriptions and any(found.masks)

            for endpoint, fields, expected in [
                ("comprehension", find_fields, found),
                ("generation", describe_fields, described),
            ]:
                response = post_fields(server, endpoint, image=image, **fields)
                assert response == (200, approximate_floats(expected.to_document()))
