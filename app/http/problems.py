"""Every error as application/problem+json (RFC 9457), mapped in one place."""

from http import HTTPStatus

import orjson

from app.http.hints import detail_of
from app.http.responses import Response
from core.errors import PreconditionFailed, TensorError

INTERNAL_FAULT = "the service met a fault of its own, which its log describes"
MEDIA_TYPE = "application/problem+json"

CODES_BY_STATUS = {
    400: ["bad_file"],
    401: ["unauthorized"],
    403: ["forbidden"],
    404: ["not_found"],
    405: ["method_not_allowed"],
    408: ["cancelled"],
    412: ["conflict"],  # of If-Match and If-None-Match; any other conflict is 409
    409: ["conflict", "in_use", "not_loaded", "read_only", "torn"],
    413: ["too_large"],
    422: [
        "invalid_request",
        "out_of_bounds",
        "unsupported_dtype",
        "dtype_mismatch",
        "rank_mismatch",
        "shape_mismatch",
        "value_out_of_range",
    ],
    500: ["damaged", "internal"],
    503: ["busy"],
    507: ["no_space"],
}
STATUSES = {code: status for status, codes in CODES_BY_STATUS.items() for code in codes}

_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}


class MethodNotAllowed(TensorError):
    code = "method_not_allowed"

    def __init__(self, method: str, allowed: str) -> None:
        hint = "; curl sends PUT with -T FILE or -X PUT" if "PUT" in allowed else ""
        if method == "PUT" and "POST" in allowed:
            hint = "; with curl -T, add -X POST"
        super().__init__(f"this path takes {allowed}, not {method}{hint}")
        self.allowed = allowed


def problem(error: TensorError, status: int | None = None) -> Response:
    status = status or (412 if isinstance(error, PreconditionFailed) else STATUSES[error.code])
    headers = [(b"content-type", MEDIA_TYPE.encode()), *_HEADERS.get(status, [])]
    if isinstance(error, MethodNotAllowed):
        headers.append((b"allow", error.allowed.encode()))
    body = {"status": status, "title": HTTPStatus(status).phrase, **explanation(error)}
    return Response(orjson.dumps(body), headers, status)


def explanation(error: TensorError) -> dict[str, str]:
    """`cause` and `hint` come only with advice, so that a client can put it in its own words."""
    fields = {"code": error.code, "detail": detail_of(error)}
    if fields["detail"] != error.cause:
        fields |= {"cause": error.cause, "hint": error.hint or ""}
    return {key: text.encode(errors="backslashreplace").decode() for key, text in fields.items()}
