"""An inference server whose requests carry no tensors: `POST /run` computes on shared buffers."""

import argparse
import hmac
import ipaddress
import json
import os
import signal
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # on by default; this must precede the import

import onnxruntime
from shared_model import SharedModel, Unbindable

from tensorside_client import Client, TensorsideError, errors


class Server(ThreadingHTTPServer):
    def __init__(self, address: tuple[str, int], model: SharedModel, token: str | None) -> None:
        super().__init__(address, Handler)
        self.model, self.token = model, token


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_POST(self) -> None:
        status, answer = self._run()
        body = json.dumps(answer).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _run(self) -> tuple[HTTPStatus, object]:
        if self.path != "/run":
            return HTTPStatus.NOT_FOUND, {"detail": "the only route is POST /run"}
        if not self._is_allowed():
            detail = "send the service's token, if it has one, and not from a web page"
            return HTTPStatus.FORBIDDEN, {"detail": detail}
        try:
            return HTTPStatus.OK, self.server.model.run()
        except (errors.Busy, ConnectionError) as error:
            return HTTPStatus.SERVICE_UNAVAILABLE, {"detail": str(error)}
        except (TensorsideError, Unbindable) as error:
            return HTTPStatus.CONFLICT, {"detail": str(error)}
        except RuntimeError as error:  # ONNX Runtime's
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"detail": str(error)}

    def _is_allowed(self) -> bool:
        """A run writes tensors, so it takes what a write through the service takes."""
        if self.server.token is None:
            return "Origin" not in self.headers
        given = self.headers.get("Authorization", "")
        return hmac.compare_digest(given.encode(), f"Bearer {self.server.token}".encode())


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as PID 1, we would ignore it
    try:
        with _start(_parser().parse_args()) as server:
            host, port = server.socket.getsockname()
            print(f"listening on http://{host}:{port}", flush=True)
            server.serve_forever()
    except KeyboardInterrupt:
        pass
    except (TensorsideError, Unbindable, OSError) as error:
        sys.exit(f"server: {error}")


def _start(arguments: argparse.Namespace) -> Server:
    token_file = arguments.token_file
    token = token_file.read_text().strip() if token_file else os.environ.get("TENSORSIDE_TOKEN")
    if not token and not arguments.host.is_loopback:
        sys.exit("server: beyond loopback it needs a token: TENSORSIDE_TOKEN or --token-file")
    options = onnxruntime.SessionOptions()
    for name, length in arguments.axis:
        options.add_free_dimension_override_by_name(name, length)
    session = onnxruntime.InferenceSession(
        arguments.model.resolve(strict=True), options, providers=["CPUExecutionProvider"]
    )
    client = Client(arguments.service, token=token or None)
    model = SharedModel(session, client, arguments.prefix, arguments.layout)
    for kind, ports in (("input", model.inputs), ("output", model.outputs)):
        for port in ports:
            print(f"{kind:<6}  {port.tensor}  {port.dtype} {port.shape} {port.layout or ''}")
    return Server((str(arguments.host), arguments.port), model, token or None)


def _parser() -> argparse.ArgumentParser:
    def axis(text: str) -> tuple[str, int]:
        name, length = text.rsplit("=", 1)
        return name, int(length)

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="an .onnx file")
    add("--service", default="http://127.0.0.1:8000", help="tensorside's URL (%(default)s)")
    add("--token-file", type=Path, help="holds the service's token; else $TENSORSIDE_TOKEN")
    add("--prefix", default="", help="goes before the names of the model's tensors")
    add("--layout", default="NCHW", help="of the model's tensors of this rank (%(default)s)")
    add("--axis", type=axis, action="append", default=[], help="a dynamic axis's length: batch=1")
    add("--host", type=ipaddress.IPv4Address, default="127.0.0.1", help="(%(default)s)")
    add("--port", type=int, default=8200, help="0 takes a free one (%(default)s)")
    return parser


if __name__ == "__main__":
    main()
