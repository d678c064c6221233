"""`tensorside serve`: open the sockets, say where everything is, and run the workers."""

import ipaddress
import json
import logging.config
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

import uvicorn
from uvicorn.importer import ImportFromStringError, import_from_string
from uvicorn.supervisors import Multiprocess

from app.access.made_token import kept_or_new_token
from app.access.peer import can_identify_callers
from app.server.logs import log_config
from app.service import open_store
from app.settings import ENV_PREFIX, Settings
from app.sources import open_source
from core.errors import InvalidRequest
from core.storage.folder import DataFolder

_SHUTDOWN_SECONDS = 2
_KEEP_ALIVE_SECONDS = 120  # longer than clients and proxies keep theirs, so that they close first
_OPEN_FILES = 65536


def serve(settings: Settings) -> NoReturn:
    logging.config.dictConfig(log_config(settings.log_format))
    _raise_open_file_limit()
    open_source(settings.source, settings.max_stall_seconds)
    with ExitStack() as stack:
        with open_store(settings) as store:  # refuses a bad folder once, not in every worker
            folder = store.folder
        tcp = unix = made_token = None
        if settings.uds is None or settings.model_fields_set & {"host", "port"}:
            tcp = stack.enter_context(_listen(settings.host, settings.port))
        if settings.uds is not None:
            unix = stack.enter_context(_listen_unix(settings.uds, folder))
            stack.callback(settings.uds.unlink, missing_ok=True)
        if _needs_made_token(settings, tcp):
            settings.token = made_token = kept_or_new_token(settings.data_dir)
        _export(settings)
        _check_app(settings)
        _announce(tcp, settings, made_token)
        started = _run(settings, [sock for sock in (tcp, unix) if sock])
    # Threads may still be computing or waiting for a lock. Every write can be cut at any point.
    sys.stdout.flush()
    os._exit(0 if started else 1)


def _export(settings: Settings) -> None:
    """Workers, and an application that reads settings as it is imported, find them there."""
    for name, value in settings.model_dump(exclude_none=True).items():
        os.environ[ENV_PREFIX + name.upper()] = (
            json.dumps(value) if isinstance(value, list) else str(value)
        )
    os.environ[ENV_PREFIX + "RUN_ID"] = os.urandom(8).hex()


def _check_app(settings: Settings) -> None:
    """Workers that cannot import it would be started again for ever."""
    if "app" in settings.model_fields_set:
        sys.path.insert(0, os.getcwd())  # as uvicorn's command does
        try:
            import_from_string(settings.app)
        except ImportFromStringError as error:
            raise InvalidRequest(
                f"--app takes module:attribute, which must be importable from here. {error}"
            ) from None


def _needs_made_token(settings: Settings, tcp: socket.socket | None) -> bool:
    if settings.token or settings.token_file:
        return False
    if settings.read_token:  # or nobody could write
        return True
    if tcp is None:
        return False
    return not (ipaddress.ip_address(tcp.getsockname()[0]).is_loopback and can_identify_callers())


def _run(settings: Settings, sockets: list[socket.socket]) -> bool:
    config = uvicorn.Config(
        "app.server.worker:load_app",
        factory=True,
        log_config=log_config(settings.log_format),
        root_path=settings.root_path,
        loop="uvloop",
        http="app.server.shortcuts:ShortcutProtocol",
        ws="none",
        lifespan="on",
        workers=settings.workers,
        access_log=False,  # the application's own has durations
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    if settings.workers > 1:
        Multiprocess(config, sockets).run()
        return True
    server = uvicorn.Server(config)
    for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises them again once it has stopped
        signal.signal(number, server.handle_exit)
    server.run(sockets)
    return server.started


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(
            address, family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except (OSError, UnicodeError) as error:
        reason = (getattr(error, "strerror", None) or "that is no host name").partition(" (")[0]
        raise InvalidRequest(
            f"cannot listen on {host}:{port}: {reason}; choose another --host or --port"
        ) from None


def _listen_unix(path: Path, folder: DataFolder) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe, suppress(ConnectionRefusedError):
            probe.connect(str(path))
            raise InvalidRequest(f"another service listens on {path}; choose another --uds")
        path.unlink()
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.bind(str(path))
    except OSError as error:
        raise InvalidRequest(f"cannot listen on {path}: {error}; choose another --uds") from None
    folder.share(str(path))  # before it listens, so that nobody gets in meanwhile
    sock.listen(2048)
    return sock


def _announce(tcp: socket.socket | None, settings: Settings, made_token: str | None) -> None:
    lines = {}
    if tcp is not None:
        host, port = tcp.getsockname()[:2]
        lines["listening on"] = _url(host, port)
        base = _url("127.0.0.1" if ipaddress.ip_address(host).is_unspecified else host, port)
        fragment = f"#token={made_token}" if made_token else ""
        lines |= {"docs": f"{base}/docs{fragment}", "viewer": f"{base}/{fragment}"}
    if settings.uds is not None:
        lines["socket" if tcp else "listening on"] = f"unix:{settings.uds}"
    lines["data"] = str(settings.data_dir)
    for key, text in lines.items():
        logging.getLogger("tensorside.banner").info("tensorside %-12s  %s", key, text)


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
