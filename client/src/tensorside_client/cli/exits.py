"""Exit codes, which scripts rely on."""

from tensorside_client.errors import TensorsideError
from tensorside_client.hints import in_shell

OK, DIFFERENT, USAGE, NOT_FOUND, REFUSED, UNAVAILABLE, DENIED, LOCAL_FILE = range(8)
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE

HELP = """exit codes:
  0  done                          4  refused by the service
  1  a difference, or a NaN        5  no service, busy, or cut short
  2  wrong usage                   6  token or access
  3  no such tensor                7  a local file"""

_BY_CODE = {
    "not_found": NOT_FOUND,
    **dict.fromkeys(
        ["unreachable", "cut_short", "foreign_answer", "busy", "cancelled"], UNAVAILABLE
    ),
    **dict.fromkeys(["unauthorized", "forbidden"], DENIED),
}


class UsageError(Exception):
    """The arguments do not say one clear thing."""


def for_error(error: TensorsideError) -> int:
    return _BY_CODE.get(error.code, REFUSED)


def problem_of(error: TensorsideError) -> dict[str, str]:
    return {"code": error.code, "detail": error.explained(in_shell)}


def concerns_one_tensor(error: TensorsideError) -> bool:
    """Whether a command that covers many tensors can go on to the next."""
    return for_error(error) in (NOT_FOUND, REFUSED)
