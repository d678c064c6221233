"""Runs a command, and turns each failure into one line and an exit code."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from tensorside_client.cli import exits
from tensorside_client.cli.arguments import parse
from tensorside_client.cli.output import show_json
from tensorside_client.client import Client
from tensorside_client.errors import TensorsideError
from tensorside_client.hints import in_shell
from tensorside_client.results.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # As an exception, SIGTERM too removes a half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    arguments = parse(sys.argv[1:] if argv is None else argv)

    def fail(exit_code: int, code: str, detail: str) -> int:
        if arguments.json:
            show_json({"code": code, "detail": detail}, sys.stderr)
        else:
            print(printable(f"tensorctl: {detail} [{code}]"), file=sys.stderr)
        return exit_code

    try:
        with _client(arguments.url, arguments.token, arguments.timeout) as client:
            exit_code: int | None = arguments.run(client, arguments)
        sys.stdout.flush()
        return exit_code or exits.OK
    except TensorsideError as error:
        return fail(exits.for_error(error), error.code, error.explained(in_shell))
    except exits.UsageError as error:
        return fail(exits.USAGE, "usage", str(error))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return exits.PIPE_CLOSED
    except OSError as error:
        where = "" if error.filename is None else f"{error.filename}: "
        return fail(exits.LOCAL_FILE, "local_file", f"{where}{error.strerror or error}")
    except KeyboardInterrupt:
        return exits.INTERRUPTED


def _client(url: str, token: str | None, timeout: float) -> Client:
    try:
        return Client(url, token=token or "", timeout=timeout)
    except ValueError as error:
        raise exits.UsageError(f"{error}; see --url and --token") from None
