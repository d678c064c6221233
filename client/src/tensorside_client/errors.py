"""One exception class for each of the service's codes, and two for a connection that fails."""

import json
from collections.abc import Mapping
from typing import Any

from tensorside_client.hints import Wording, in_python, worded


class TensorsideError(Exception):
    """`code` is stable, `detail` is for people, and `status` is None unless HTTP gave one.

    `detail` is the `cause`, then the `hint` if there is one: see `tensorside_client.hints`.
    """

    code = "internal"
    status: int | None = None

    def __init__(self, cause: str, hint: str | None = None) -> None:
        super().__init__(cause)
        self.hint = hint

    @property
    def cause(self) -> str:
        return str(self.args[0])

    @property
    def detail(self) -> str:
        return self.explained(in_python)

    def explained(self, wording: Wording) -> str:
        return f"{self.cause}; {worded(self.hint, wording)}" if self.hint else self.cause

    def __str__(self) -> str:
        return self.detail


class Unreachable(TensorsideError, ConnectionError):
    """No connection was made, so nothing has changed."""

    code = "unreachable"


class CutShort(TensorsideError, ConnectionError):
    """The connection broke or fell silent. A write has happened wholly, or not at all."""

    code = "cut_short"


class BadFile(TensorsideError):
    code = "bad_file"


class Unauthorized(TensorsideError):
    code = "unauthorized"


class Forbidden(TensorsideError):
    code = "forbidden"


class NotFound(TensorsideError, KeyError):
    code = "not_found"


class Conflict(TensorsideError):
    code = "conflict"


class InUse(TensorsideError):
    code = "in_use"


class NotLoaded(TensorsideError):
    code = "not_loaded"


class ReadOnly(TensorsideError):
    code = "read_only"


class Torn(TensorsideError):
    code = "torn"


class TooLarge(TensorsideError):
    code = "too_large"


class InvalidRequest(TensorsideError, ValueError):
    code = "invalid_request"


class OutOfBounds(TensorsideError, IndexError):
    code = "out_of_bounds"


class UnsupportedDtype(TensorsideError, TypeError):
    code = "unsupported_dtype"


class DtypeMismatch(TensorsideError, TypeError):
    code = "dtype_mismatch"


class RankMismatch(TensorsideError, ValueError):
    code = "rank_mismatch"


class ShapeMismatch(TensorsideError, ValueError):
    code = "shape_mismatch"


class ValueOutOfRange(TensorsideError, ValueError):
    code = "value_out_of_range"


class Damaged(TensorsideError):
    code = "damaged"


class Busy(TensorsideError):
    code = "busy"


class Cancelled(TensorsideError):
    code = "cancelled"


class NoSpace(TensorsideError):
    code = "no_space"


_BY_CODE = {kind.code: kind for kind in TensorsideError.__subclasses__()}


def none_under(prefix: str) -> NotFound:
    return NotFound(f"no tensor's name starts with {prefix!r}" if prefix else "there is no tensor")


def from_problem(status: int, body: bytes, url: str) -> TensorsideError:
    """The exception for a refusal, which may come from a proxy or another kind of server."""
    try:
        error = from_fields(json.loads(body))
    except (ValueError, LookupError, TypeError):
        return foreign_answer(status, body, url)
    error.status = status
    if isinstance(error, Unauthorized):
        error.hint = "give the token as {token=} or in TENSORSIDE_TOKEN"
    return error


def from_fields(problem: Mapping[str, Any]) -> TensorsideError:
    """Without a `cause`, the `detail` holds no advice that is particular to HTTP."""
    code = str(problem["code"])
    cause = problem["cause"] if "cause" in problem else problem["detail"]
    error = _BY_CODE.get(code, TensorsideError)(cause, problem.get("hint") or None)
    error.code = code
    return error


def foreign_answer(status: int | None, body: bytes, url: str) -> TensorsideError:
    error = TensorsideError(
        f"{url} answered {f'{status} ' if status else ''}with {body[:120]!r}, "
        "which is no answer of tensorside's; "
        "check the URL, and any proxy on the way"
    )
    error.code, error.status = "foreign_answer", status
    return error
