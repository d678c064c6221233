"""Every error as application/problem+json (RFC 9457), mapped in one place."""

import logging
from http import HTTPStatus

import orjson
from starlette.types import Scope

from app.http.hints import detail_of
from app.http.responses import Answer
from core.errors import InvalidRequest, TensorError
from core.storage.disk import shortage

MEDIA_TYPE = "application/problem+json"

CODES_BY_STATUS = {
    400: ["bad_file"],
    401: ["unauthorized"],
    403: ["forbidden"],
    404: ["not_found"],
    405: ["method_not_allowed"],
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

logger = logging.getLogger("tensorside")


class MethodNotAllowed(TensorError):
    code = "method_not_allowed"

    def __init__(self, method: str, allowed: str) -> None:
        hint = "; curl sends PUT with -T FILE or -X PUT" if "PUT" in allowed else ""
        if method == "PUT" and "POST" in allowed:
            hint = "; with curl -T, add -X POST"
        super().__init__(f"this path takes {allowed}, not {method}{hint}")
        self.allowed = allowed


def refusal_of_upgrade(scope: Scope) -> Answer | None:
    """Plain uvicorn drops the body of a request with Upgrade, and parses it as the next request."""
    names = {name for name, _ in scope["headers"]}
    if b"upgrade" not in names or names.isdisjoint((b"content-length", b"transfer-encoding")):
        return None
    way_out = "send plain HTTP/1.1 (curl --http1.1), or run `tensorside serve`"
    answer = problem(InvalidRequest(f"uvicorn loses a body that comes with Upgrade; {way_out}"))
    answer.raw_headers.append((b"connection", b"close"))
    return answer


def problem(error: Exception, status: int | None = None) -> Answer:
    known = error if isinstance(error, TensorError) else shortage(error)
    if known is None or known.code == "internal":
        logger.error("a request failed", exc_info=error)
    known = known or TensorError("the service met a fault of its own, which its log describes")
    status = status or STATUSES[known.code]
    headers = [(b"content-type", MEDIA_TYPE.encode()), *_HEADERS.get(status, [])]
    if isinstance(known, MethodNotAllowed):
        headers.append((b"allow", known.allowed.encode()))
    body = {"status": status, "title": HTTPStatus(status).phrase, **explanation(known)}
    return Answer(orjson.dumps(body), headers, status)


def explanation(error: TensorError) -> dict[str, str]:
    """`cause` and `hint` come only with advice, so that a client can put it in its own words."""
    fields = {"code": error.code, "detail": detail_of(error)}
    if fields["detail"] != error.cause:
        fields |= {"cause": error.cause, "hint": error.hint or ""}
    return {key: text.encode(errors="backslashreplace").decode() for key, text in fields.items()}
