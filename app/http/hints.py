"""`core`'s hints in the words of HTTP, curl and the service's flags."""

from core.errors import BytesDropped, EmptyFile, FileNameOnly, TensorError
from core.hints import worded

_ROUTES = {
    "list_tensors": "GET /v1/tensors",
    "load": "PUT /v1/tensors/{name}/data",
    "load_archive": "POST /v1/load",
    "read": "GET …/data",
    "write_buffer": "PUT …/buffer",
}
_CURL: dict[type[TensorError], str] = {
    EmptyFile: "send the file as the body, as curl -T FILE does",
    FileNameOnly: "use curl -T FILE",
    BytesDropped: "if curl -d sent it, that dropped bytes: use curl -T FILE or --data-binary @FILE",
}


def detail_of(error: TensorError) -> str:
    advice = worded(error.hint, _in_http) if error.hint else _CURL.get(type(error))
    return f"{error.cause}; {advice}" if advice else error.cause


def _in_http(name: str, value: str | None) -> str:
    if name in _ROUTES:
        return _ROUTES[name]
    if name.startswith("max_") or name == "capacity":
        return "--" + name.replace("_", "-")
    return f"{name}={'true' if value is None else value}"
