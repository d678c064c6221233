"""The OpenAPI document: what routes declare about bodies and answers, and the finishing touches.

Answers are named by reference rather than as `response_model`, so that their schemas are built
only when someone asks for the document.
"""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.http.problems import CODES_BY_STATUS, MEDIA_TYPE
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
    "Whole models": "Many tensors in one call, all or none.",
    "Raw buffers": "Every byte, padding included.",
    "Delete": "Mappings that neighbours hold stay valid, and are marked as deleted.",
    "Operate": "Probes and metrics.",
}
BYTES = {"schema": {"type": "string", "format": "binary"}}
VERSION_HEADER = {"Tensor-Version": {"schema": {"type": "integer"}, "description": "The one read."}}

_FORM = {"schema": {"type": "object", "properties": {"file": BYTES["schema"]}}}
_COMMON_ERRORS = (401, 403, 422, 500, 503)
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
    "path": "/dev/shm/tensors/buffers/5f0c9a7e41d2b368",
    "shm_key": "/tensorside-5f0c9a7e41d2b368",
}
_EXAMPLE_ANSWERS = {
    "Descriptor": _CONV1,
    "Element": {"value": 0.25, "version": 1},
    "Elements": {"values": [0.25, "NaN", -1.5], "version": 1},
    "Data": {"dtype": "float32", "shape": [1, 2], "values": [[0.25, "NaN"]], "version": 1},
}
_models: dict[str, type[BaseModel]] = {}


def json_of(model: type[BaseModel], **examples: object) -> Document:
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
    answer = {"description": description, "content": content, "headers": headers or {}}
    return {200: answer, **errors(*statuses)}


def errors(*statuses: int) -> dict[int | str, Document]:
    return {status: _error(status) for status in statuses}


def finish(document: Document, guarded: tuple[str, ...]) -> Document:
    template = "#/components/schemas/{model}"
    _, schemas = models_json_schema(
        [(m, "validation") for m in _models.values()], ref_template=template
    )
    for model, example in _EXAMPLE_ANSWERS.items():
        schemas["$defs"][model]["examples"] = [example]
    bearer = {"type": "http", "scheme": "bearer", "description": "`tensorside token` prints it."}
    document["components"] = {"schemas": schemas["$defs"], "securitySchemes": {"token": bearer}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            common = _COMMON_ERRORS if path.startswith(guarded) else (422,)
            answers = operation["responses"] | {str(status): _error(status) for status in common}
            for answer in answers.values():  # FastAPI adds untyped JSON to each, even to a PNG
                if answer.get("content", {}).get("application/json") == {"schema": {}}:
                    del answer["content"]["application/json"]
            operation["responses"] = dict(sorted(answers.items()))
            if path.startswith(guarded):
                operation["security"] = [{"token": []}, {}]
            for parameter in operation.get("parameters", []):
                _simplify(parameter)
            operation.get("parameters", []).sort(key=_prominence)
    return document


def _error(status: int) -> Document:
    codes = ", ".join(f"`{code}`" for code in CODES_BY_STATUS[status])
    return {"description": codes, "content": {MEDIA_TYPE: json_of(Problem)["application/json"]}}


def _simplify(parameter: Document) -> None:
    """A parameter is left out, never null; and Swagger UI fills in only `example`."""
    schema = parameter["schema"]
    schema.update(schema.pop("anyOf", [{}])[0])
    for repeated in ("title", "description"):
        schema.pop(repeated, None)
    if examples := schema.pop("examples", None):
        parameter["example"] = examples[0]


def _prominence(parameter: Document) -> int:
    """The name, then what is filled in, then the rest. Axis letters stay together."""
    if parameter["in"] == "path":
        return 0
    if len(parameter["name"]) == 1 or parameter["name"] == "index":
        return 2
    return 1 if "example" in parameter else 3
