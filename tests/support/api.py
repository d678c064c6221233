"""Requests, said briefly."""

import io
from urllib.parse import quote

import numpy as np


def url(name, tail=""):
    return f"/v1/tensors/{quote(name, safe='')}{tail}"


def npy(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, np.asanyarray(array), version)
    return out.getvalue()


def npz(compressed=False, **arrays):
    out = io.BytesIO()
    (np.savez_compressed if compressed else np.savez)(out, **arrays)
    return out.getvalue()


def counting(shape, dtype="float32"):
    return (np.arange(np.prod(shape, dtype=int)) % 97 + 1).astype(dtype).reshape(shape)


def ok(reply):
    assert reply.is_success, f"{reply.request.url}: {reply.status_code} {reply.text}"
    return reply


def refused(reply, code):
    """Checks the problem's form and code, and gives its detail."""
    assert reply.headers.get("content-type") == "application/problem+json", reply.content[:300]
    problem = reply.json()
    assert (problem["code"], problem["status"]) == (code, reply.status_code), problem
    assert problem["title"]
    return problem["detail"]


def register(http, name, **fields):
    return ok(http.put(url(name), json=fields)).json()


def load(http, name, array, **query):
    return ok(http.put(url(name, "/data"), params=query, content=npy(array))).json()


def fetch(http, name, **query):
    reply = ok(http.get(url(name, "/data"), params=query))
    return np.load(io.BytesIO(reply.content)).view(reply.headers["tensor-dtype"])


def assert_same(got, expected):
    """Equal in shape, dtype and every bit."""
    expected = np.asarray(expected)
    expected = expected.astype(expected.dtype.newbyteorder("<"))
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes(), f"{got} is not {expected}"
