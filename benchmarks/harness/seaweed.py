"""A real S3 server on loopback: SeaweedFS, with keys of its own and its telemetry off."""

import json
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from obstore.exceptions import BaseError
from obstore.store import S3Store

BUCKET = "tensors"

_HOST = "127.0.0.1"
_PARTS = ("master", "volume", "filer", "s3")
_START_SECONDS = 120


class Seaweed:
    """`env` lets a service read the bucket. It keeps its ports and objects across a `kill`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        flags = [f"-{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
        self._ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
        key, secret = secrets.token_hex(8), secrets.token_hex(16)
        endpoint = f"http://{_HOST}:{self._ports['-s3.port']}"
        self.env = {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "NO_PROXY": "*",
        }
        credentials = [{"accessKey": key, "secretKey": secret}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.bucket = S3Store(
            BUCKET,
            endpoint=endpoint,
            access_key_id=key,
            secret_access_key=secret,
            region="us-east-1",
            client_options={"allow_http": True, "proxy_excludes": _HOST},
            retry_config={"max_retries": 1},
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        command = ["weed", "server", "-s3", "-dir=.", "-s3.config=s3.json"]
        command += [f"-ip={_HOST}", f"-ip.bind={_HOST}", "-master.telemetry=false"]
        command += [f"{flag}={port}" for flag, port in self._ports.items()]
        command += [
            "-s3.port.iceberg=0",
            "-filer.localSocket=filer.sock",
            "-s3.localSocket=s3.sock",
        ]
        command += ["-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0"]
        command += ["-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms"]
        log = self._folder / "weed.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command, cwd=self._folder, stdout=output, stderr=output
            )
        deadline = time.monotonic() + _START_SECONDS
        while not self._takes_writes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for part in _PARTS:  # it has no option for where these go
            port = self._ports[f"-{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def _takes_writes(self) -> bool:
        """The first write makes the bucket."""
        try:
            self.bucket.put("started", bytes(1 << 16))
        except BaseError, FileNotFoundError:
            return False
        return True


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((_HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
