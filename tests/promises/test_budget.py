"""A worker's memory and threads stay bounded however many clients stall, and light work goes on."""

import asyncio
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

from app.budget import HEAVY_BYTES, Budget, OverBudget, Reservation
from core.errors import Busy
from tests.api.wire import answer_on, begun
from tests.support.api import assert_same, fetch, load, npy, ok, refused, register, url
from tests.support.server import wait_until

IMAGE = np.random.default_rng(0).random((1, 512, 512, 16), "f4")


def status_of(server, field):
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def check_light_work_goes_on(http):
    load(http, "small", np.arange(8.0))
    ok(http.put(url("small", "/at?index=0"), json={"value": 5}))
    assert ok(http.get(url("small", "/at?index=0"))).json()["value"] == 5
    ok(http.put(url("small", "/at?index=1"), content=iter([b'{"value": 6}'])))  # chunked
    ok(http.delete(url("small")))
    for path in ("/healthz", "/readyz", "/metrics", "/v1/status"):
        ok(http.get(path))


@pytest.mark.parametrize("kind", ["upload", "download", "json"])
def test_stalled_clients_take_no_more_than_the_budget(start_server, kind):
    server = start_server("--max-memory", "64MiB", "--max-lock-seconds", 1)
    http, start = server.http, npy(IMAGE)[:100_000]
    load(http, "t", IMAGE, layout="NHWC")
    before_kib, threads = status_of(server, "RssAnon"), status_of(server, "Threads")
    tail = {"download": "/data?layout=NCHW", "json": "/data?format=json&h=:64"}.get(kind)
    with ExitStack() as stack:
        for number in range(150):
            if kind == "upload":
                target, size = url(f"new{number}", "/data"), len(npy(IMAGE[:0])) + IMAGE.nbytes
                sock = stack.enter_context(begun(server, "PUT", target, content_length=size))
                sock.sendall(start)
            else:
                sock = stack.enter_context(begun(server, "GET", url("t", tail)))
        check_light_work_goes_on(http)
        assert "--max-memory" in refused(answer_on(sock), "busy")
        assert status_of(server, "RssAnon") - before_kib < 96 << 10
        assert status_of(server, "Threads") - threads < 24
    wait_until(lambda: http.get(url("t", "/stats")).is_success)
    assert_same(fetch(http, "t", layout="NCHW"), IMAGE.transpose(0, 3, 1, 2))


def test_a_request_larger_than_the_budget_is_served_alone(start_server):
    http = start_server("--max-memory", "1MiB").http
    load(http, "t", IMAGE[0, :32])
    assert ok(http.get(url("t", "/data?format=json"))).json()["values"] == IMAGE[0, :32].tolist()


def is_dropped(sock):
    info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)
    with suppress(OSError):
        sock.send(b"A")  # a closed end answers with a reset, even if its data is still unread
    return info[0] != 1  # TCP_ESTABLISHED


def test_stalled_responses_and_heads_are_dropped(start_server):
    server = start_server("--max-stall-seconds", 0.3)
    load(server.http, "t", IMAGE, layout="NHWC")
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(begun(server, "GET", url("t", tail)))
            for tail in ("/data?format=json&h=:100", "/data")
        ]
        stalled.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port))))
        stalled[-1].sendall(b"GET /healthz HTTP/1.1\r\nX: ")  # `is_dropped` keeps adding to it
        wait_until(lambda: all(map(is_dropped, stalled)))
    assert "Traceback" not in server.log


def test_a_listing_holds_one_large_descriptor_at_a_time(start_server):
    server, scales = start_server(), np.random.default_rng(0).random(14_336) + 1
    quantization = {"scale": scales.tolist(), "axis": 0}
    for number in range(40):
        register(server.http, str(number), dtype="int8", shape=[14_336], quantization=quantization)
    before_kib = status_of(server, "VmHWM")
    listed = ok(server.http.get("/v1/tensors")).json()["tensors"]
    assert [tensor["quantization"]["scale"] for tensor in listed] == [scales.tolist()] * 40
    assert status_of(server, "VmHWM") - before_kib < 24 << 10


def test_the_budget_admits_in_order_and_forgets_whoever_gave_up():
    async def scenario():
        budget = Budget(8 * HEAVY_BYTES, wait_seconds=0.05)
        admitted = [Reservation(budget) for _ in range(6)]
        for reservation in admitted:
            await reservation.admit(light=False)
        with pytest.raises(Busy):
            await Reservation(budget).admit(light=False)
        await Reservation(budget).admit(light=True)
        admitted[0].grow(2 * HEAVY_BYTES)
        with pytest.raises(OverBudget):
            admitted[1].grow(2 * HEAVY_BYTES)
        budget.wait_seconds, late = 60, [Reservation(budget) for _ in range(3)]
        waiting = [asyncio.create_task(each.admit(light=False)) for each in late]
        await asyncio.sleep(0)
        waiting[0].cancel()
        await asyncio.wait(waiting[:1])
        admitted[0].release()
        await waiting[1]
        assert not waiting[2].done()
        admitted[1].release()
        await waiting[2]
        for reservation in admitted + late:
            reservation.release()
        assert budget.heavy.used_bytes == 0

    asyncio.run(scenario())
