"""The `tensorside` command."""

import argparse
import gc
import sys

from pydantic import ByteSize, ValidationError

from app import VERSION
from app.settings import ENV_PREFIX, Settings
from core.errors import NotFound, TensorError, quoted


def main() -> None:
    if sys.platform != "linux":
        sys.exit("tensorside: the service needs Linux; here, run its container: docker compose up")
    given = vars(_parser().parse_args())
    command = given.pop("command")
    try:
        settings = Settings(**given)
        if command == "token":
            print(_token(settings))
        else:
            gc.disable()  # imports make no garbage, and the worker turns it on again
            from app.server.serve import serve

            serve(settings)
    except ValidationError as error:
        sys.exit(f"tensorside: {_complaint(error)}")
    except (TensorError, OSError) as error:
        sys.exit(f"tensorside: {error}")


def _complaint(error: ValidationError) -> str:
    fault = error.errors()[0]
    name, reason = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
    if fault["type"].startswith("byte_size"):
        reason = "give a number of bytes, or one with a unit, such as 8GiB"
    got = "" if fault["type"] == "value_error" else f"; got {quoted(fault['input'])}"
    return f"{_flag(name)} (or {ENV_PREFIX}{name.upper()}): {reason[0].lower()}{reason[1:]}{got}"


def _token(settings: Settings) -> str:
    from app.access.made_token import kept_token  # it needs Linux, which `main` checks first

    if token := settings.token or kept_token(settings.data_dir):
        return token
    raise NotFound(
        f"{settings.data_dir} holds no token: serve makes one only when it needs one, as beyond "
        "loopback, and is given none. If the service has another data folder, give --data-dir"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tensorside", description="Tensors over HTTP.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    epilog = f"Each option is also an environment variable: --data-dir is {ENV_PREFIX}DATA_DIR."
    serve = commands.add_parser("serve", help="run the service", epilog=epilog)
    token = commands.add_parser("token", help="print the service's token", epilog=epilog)
    limits = serve.add_argument_group("limits")
    for name, field in Settings.model_fields.items():
        if not field.exclude:
            _add_option(limits if name.startswith("max_") else serve, name)
    _add_option(token, "data_dir")
    return parser


def _add_option(parser: argparse._ActionsContainer, name: str) -> None:
    field = Settings.model_fields[name]
    if field.annotation is bool:
        action = argparse.BooleanOptionalAction
        parser.add_argument(
            _flag(name), action=action, default=argparse.SUPPRESS, help=field.description
        )
        return
    default = (
        field.default.human_readable() if isinstance(field.default, ByteSize) else field.default
    )
    shown = f" (default: {default})" if isinstance(default, str | int | float) else ""
    parser.add_argument(
        _flag(name),
        action="append" if field.annotation == list[str] else "store",
        metavar=name.rpartition("_")[2].upper(),
        default=argparse.SUPPRESS,
        help=f"{field.description}{shown}",
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
