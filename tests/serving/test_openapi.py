"""docs/openapi.yaml against the typed requests and results, and against the real server."""

import base64

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from pydantic import TypeAdapter

from refexp import limits
from refexp.inference.requests import DescribeRequest, DetectRequest, FindRequest
from refexp.results import Description, Detection, Match, Question, RunLengths
from refexp.serving.request import get_field_names
from tests.serving.client import BOXES, OPENAPI, request_path, send_request

SCHEMAS = OPENAPI["components"]["schemas"]
REQUEST_TYPES = {"comprehension": (FindRequest, DetectRequest), "generation": (DescribeRequest,)}


def inline_references(schema, root):
    if isinstance(schema, list):
        return [inline_references(item, root) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        return inline_references(target, root)
    return {key: inline_references(value, root) for key, value in schema.items()}


def summarize_types(schema):
    """Reduce a schema to its set of types, ignoring constraints and optional properties."""
    if alternatives := schema.get("oneOf") or schema.get("anyOf"):
        return frozenset().union(*map(summarize_types, alternatives))
    if "enum" in schema:
        return frozenset(
            "null" if value is None else ("literal", value) for value in schema["enum"]
        )
    summary = set()
    for name in [schema["type"]] if isinstance(schema["type"], str) else schema["type"]:
        if name == "array":
            summary.add((name, summarize_types(schema.get("items") or schema["prefixItems"][0])))
        elif name == "object":
            properties = schema["properties"]
            summary.add(frozenset((k, summarize_types(properties[k])) for k in schema["required"]))
        else:
            summary.add(name)
    return frozenset(summary)


def get_json_schema(python_type):
    """Return the schema of `python_type`, in which a field with a default is also required."""
    schema = TypeAdapter(python_type).json_schema()
    for definition in (schema, *schema.get("$defs", {}).values()):
        if "properties" in definition:
            definition["required"] = list(definition["properties"])
    return inline_references(schema, schema)


def get_body_schema(endpoint, media_type):
    body = OPENAPI["paths"][f"/predictions/{endpoint}"]["post"]["requestBody"]
    return inline_references(
        inline_references(body, OPENAPI)["content"][media_type]["schema"], OPENAPI
    )


@pytest.mark.parametrize(
    ("name", "result_type"),
    [
        ("Match", Match),
        ("Detection", Detection),
        ("Description", Description),
        ("Question", Question),
        ("Mask", RunLengths),
    ],
)
def test_result_schema_has_the_fields_and_types_of_the_python_type(name, result_type):
    documented = inline_references(SCHEMAS[name], OPENAPI)
    assert summarize_types(documented) == summarize_types(get_json_schema(result_type))


@pytest.mark.parametrize(("endpoint", "request_types"), REQUEST_TYPES.items())
def test_request_schema_has_the_fields_and_types_of_the_python_type(endpoint, request_types):
    json_fields = get_body_schema(endpoint, "application/json")["properties"]
    form_fields = get_body_schema(endpoint, "multipart/form-data")["properties"]
    names = set(get_field_names(*request_types))

    assert set(json_fields) == set(form_fields) == names | {"image", "images", "per_image"}
    assert set(json_fields["per_image"]["items"]["properties"]) == names
    for request_type in request_types:
        for name, schema in get_json_schema(request_type)["properties"].items():
            # Over HTTP, null selects the default.
            documented = summarize_types(json_fields[name]) | {"null"}
            assert documented == summarize_types(schema) | {"null"}, name


def test_limits_match_code():
    assert SCHEMAS["Boxes"]["maxItems"] == limits.BOXES
    assert SCHEMAS["Targets"]["maxItems"] == limits.DESCRIPTIONS
    assert SCHEMAS["Phrases"]["maxItems"] == limits.PHRASES
    assert SCHEMAS["Phrase"]["maxLength"] == limits.PHRASE_CHARACTERS
    assert SCHEMAS["Base64Images"]["maxItems"] == SCHEMAS["ImageFiles"]["maxItems"] == limits.IMAGES


@pytest.mark.parametrize("endpoint", REQUEST_TYPES)
def test_requests_generated_from_schema_get_documented_responses(server, photos, endpoint):
    """`send_request` validates each response against the schema of its status."""
    properties = get_body_schema(endpoint, "application/json")["properties"]
    # Masks are slow, and test_options.py validates them against the same schema.
    names = set(get_field_names(REQUEST_TYPES[endpoint][0])) - {"masks", "phrase", "phrases"}
    optional = {name: from_schema(properties[name]) for name in sorted(names)}
    optional["boxes"] |= st.just(BOXES)
    image = base64.b64encode(photos[0]).decode()
    required = (
        {"phrases": from_schema(properties["phrases"])} if endpoint == "comprehension" else {}
    )
    statuses = set()

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(
        st.fixed_dictionaries(required, optional=optional),
        st.sampled_from([{"image": image}, {"images": [image, "AAAA"]}]),
    )
    def check_response(fields, image_fields):
        status, document = send_request(server, endpoint, json=fields | image_fields)
        statuses.add(status)
        assert status in (200, 400, 413) and "see the server's log" not in str(document)

    check_response()
    assert statuses >= {200, 400}


@pytest.mark.parametrize("path", ["/ready", "/ping"])
def test_probe_response_matches_schema(server, path):
    assert path in OPENAPI["paths"] and request_path(server, "GET", path).status == 200
