"""The OpenAPI document: what routes declare about bodies and responses, and the finishing touches.

Parameters and responses are described here rather than by FastAPI, so that their schemas are built
only when someone asks for the document.
"""

from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter

from app.access.policy import GUARDED_PATHS
from app.http.problems import CODES_BY_STATUS, MEDIA_TYPE
from app.http.route import TensorRoute
from app.schemas.queries import Waiting
from app.schemas.responses import Problem

Document = dict[str, Any]

DESCRIPTION = """
Loads `.npy` files into registered tensor buffers, and answers `at(n,h,w,c)` exactly.
The [viewer](./) shows what you have loaded.

Every example below is filled in: open the routes from top to bottom, and press **Execute**. Where
one asks for a file, pick `examples/conv1.npy` from the project, or any float32 array of shape
(1, 16, 16, 8). If the service has a token, press **Authorize** first.

Every error is `application/problem+json`, with a stable `code` and a `detail` that says what to do:

```
{"status": 422, "title": "Unprocessable Content", "code": "out_of_bounds",
 "detail": "c=8 is outside conv1, whose c runs from 0 to 7"}
```
"""
TAGS = {
    "Register": "Say what a tensor is. A load can also do that, from its file's header.",
    "Load and download": "Whole tensors or parts of them, as `.npy`.",
    "Elements": "`at(n,h,w,c)`: one point or many, in whatever order the tensor is stored.",
    "Inspect": "Find a NaN, a dead channel or a difference without downloading anything.",
    "Features": "Rows by id, vectors at keypoints and pooling, each in one request.",
    "Whole models": "Many tensors in one call, all or none.",
    "Runs": "The tensors under a prefix, in their order: statistics, and comparison with another.",
    "Live tensors": "Learn of each write as it happens. Reads also take `after_version`.",
    "Raw buffers": "Every byte, padding included.",
    "Delete": "Mappings that neighbours hold stay valid, and are marked as deleted.",
    "Operate": "Probes, status and metrics.",
}
BYTES = {"schema": {"type": "string", "format": "binary"}}
STAMP_HEADERS = {
    "Tensor-Id": {"schema": {"type": "integer"}, "description": "Of the tensor that was read."},
    "Tensor-Version": {"schema": {"type": "integer"}, "description": "The one read."},
}
ARRAY_HEADERS = STAMP_HEADERS | {
    "Tensor-Dtype": {"schema": {"type": "string"}, "description": "A `.npy` has no name for some."},
    "Tensor-Shape": {"schema": {"type": "string"}, "description": "Lengths, between commas."},
}

_FORM = {"schema": {"type": "object", "properties": {"file": BYTES["schema"]}}}
_COMMON_ERRORS = (401, 403, 422, 500, 503)
_NAME = {
    "name": "name",
    "in": "path",
    "required": True,
    "description": "1 to 255 printable characters; `/` is one of them.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
    "example": "conv1",
}
_CONV1 = {
    "name": "conv1",
    "id": 1,
    "dtype": "float32",
    "shape": [1, 16, 16, 8],
    "layout": "NHWC",
    **dict.fromkeys(["padding", "parent", "origin", "quantization"]),
    "strides": [8192, 512, 32, 4],
    "offset": 0,
    "size": 8192,
    "contiguous": True,
    "read_only": False,
    "version": 1,
    "state": "ready",
    "modified": "2027-01-05T09:30:00.123456Z",
    **dict.fromkeys(["expires", "source"]),
    "path": "/dev/shm/tensors/buffers/5f0c9a7e41d2b368",
    "shm_key": "/tensorside-5f0c9a7e41d2b368",
}
_EXAMPLE_RESPONSES = {
    "Descriptor": _CONV1,
    "Element": {"value": 0.25, "version": 1},
    "Elements": {"values": [0.25, "NaN", -1.5], "version": 1},
    "Data": {"dtype": "float32", "shape": [1, 2], "values": [[0.25, "NaN"]], "version": 1},
}
_models: dict[str, type] = {}


def tags() -> list[Document]:
    return [{"name": tag, "description": text} for tag, text in TAGS.items()]


def json_of(model: type, **examples: object) -> Document:
    """`model` is a pydantic model or a TypedDict."""
    _models[model.__name__] = model
    media: Document = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}
    if examples:
        media["examples"] = {key.replace("_", " "): {"value": v} for key, v in examples.items()}
    return {"application/json": media}


def takes(description: str, content: Document | None = None, required: bool = True) -> Document:
    """A request body; by default a file."""
    content = content or {"application/octet-stream": BYTES, "multipart/form-data": _FORM}
    return {"requestBody": {"description": description, "required": required, "content": content}}


def gives(
    description: str, content: Document, *statuses: int, headers: Document | None = None
) -> dict[int | str, Document]:
    """A 200, with the errors that the route has beyond those of every route."""
    response = {"description": description, "content": content, "headers": headers or {}}
    return {200: response, **errors(*statuses)}


def errors(*statuses: int) -> dict[int | str, Document]:
    return {status: _error(status) for status in statuses}


def finish(document: Document, routes: Iterable[TensorRoute]) -> None:
    """What added routes have put into the document stays."""
    for route in routes:
        for method in route.methods or ():
            # Back into the routes' order, in which Swagger UI's examples work from top to bottom.
            operations = document["paths"][route.path]
            operation = operations[method.lower()] = operations.pop(method.lower())
            _finish_operation(operation, route)
    _, schemas = TypeAdapter.json_schemas(
        [(name, "validation", TypeAdapter(model)) for name, model in _models.items()],
        ref_template="#/components/schemas/{model}",
    )
    for schema in schemas["$defs"].values():
        for field in schema.get("properties", {}).values():
            field.pop("default", None)  # openapi-typescript would make the field required
    for model, example in _EXAMPLE_RESPONSES.items():
        schemas["$defs"][model]["examples"] = [example]
    components = document.setdefault("components", {})
    components.setdefault("schemas", {}).update(schemas["$defs"])
    where = "One that the service was started with. If it made its own, run `tensorside token`."
    bearer = {"type": "http", "scheme": "bearer", "description": where}
    components.setdefault("securitySchemes", {})["token"] = bearer


def _finish_operation(operation: Document, route: TensorRoute) -> None:
    named, guarded = "{name}" in route.path, route.path.startswith(GUARDED_PATHS)
    statuses = [*_COMMON_ERRORS, 412] if guarded else [422]
    if named:
        statuses.append(409)
    responses = operation["responses"] | {str(status): _error(status) for status in statuses}
    if issubclass(route.query_model, Waiting):
        responses["304"] = {"description": "No version above `after_version` came in time."}
    for response in responses.values():  # FastAPI adds untyped JSON to each, even to a PNG
        if response.get("content", {}).get("application/json") == {"schema": {}}:
            del response["content"]["application/json"]
    operation["responses"] = dict(sorted(responses.items()))
    if guarded:
        operation.setdefault("security", [{"token": []}, {}])
    ours = sorted(_query_parameters(route), key=_prominence)
    if named:
        ours.insert(0, _NAME)
    names = {parameter["name"] for parameter in ours}
    added = [given for given in operation.get("parameters", []) if given["name"] not in names]
    operation["parameters"] = ours + added


def _query_parameters(route: TensorRoute) -> Iterable[Document]:
    """A parameter is left out, never null; and Swagger UI fills in only `example`."""
    model = route.query_model.model_json_schema()
    for name, schema in model["properties"].items():
        schema.update(schema.pop("anyOf", [{}])[0])
        if "$ref" in schema:
            schema = model["$defs"][schema.pop("$ref").rpartition("/")[2]] | schema
        schema.pop("title", None)
        if schema.get("default") is None:
            schema.pop("default", None)
        parameter = {"name": name, "in": "query", "required": name in model.get("required", ())}
        if description := schema.pop("description", None):
            parameter["description"] = description
        if examples := schema.pop("examples", None):
            parameter["example"] = examples[0]
        yield parameter | {"schema": schema}


def _error(status: int) -> Document:
    codes = ", ".join(f"`{code}`" for code in CODES_BY_STATUS[status])
    return {"description": codes, "content": {MEDIA_TYPE: json_of(Problem)["application/json"]}}


def _prominence(parameter: Document) -> int:
    """What is filled in, then the axis letters, then the rest, and conditions last."""
    if len(parameter["name"]) == 1 or parameter["name"] == "index":
        return 1
    if parameter["name"].startswith("if_") or parameter["name"] in Waiting.model_fields:
        return 3
    return 0 if "example" in parameter else 2
