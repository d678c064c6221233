"""Filling a source, and watching a service follow it."""

import os

from tests.support.api import ok
from tests.support.server import wait_until


def publish(folder, files):
    """Each file appears whole, as an object in a bucket does."""
    for file, content in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (partial := folder.with_name("partial")).write_bytes(content)
        os.replace(partial, folder / file)
    return folder


def source_status(http):
    return ok(http.get("/v1/status")).json()["source"]


def after_a_pass(http):
    """The source's status, once a pass has been made that began after this call."""
    for _ in ("may have begun before", "began after"):
        listed = source_status(http)["listed"]
        wait_until(lambda: source_status(http)["listed"] != listed)  # noqa: B023
    return source_status(http)


def wait_until_ready(server):
    wait_until(lambda: server.http.get("/readyz").is_success)
    return server


def versions(http):
    tensors = ok(http.get("/v1/tensors?order=loaded")).json()["tensors"]
    return {tensor["name"]: tensor["version"] for tensor in tensors}


def gauge(http, name):
    lines = ok(http.get("/metrics")).text.splitlines()
    (value,) = [line.split()[1] for line in lines if line.startswith(f"tensorside_{name} ")]
    return float(value)
