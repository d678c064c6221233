"""It is a FastAPI application: whatever is added to it sees every request and every byte."""

import asyncio
import gzip
import re
from contextlib import asynccontextmanager

import httpx
import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.testclient import TestClient

from app.main import Tensorside
from app.settings import Settings
from tests.api.test_access import plain_uvicorn
from tests.api.wire import client_of
from tests.support.api import assert_same, fetch, load, npy, ok, refused, url
from tests.support.server import ROOT

LARGE = np.arange(1 << 20, dtype="f8")


@pytest.fixture
def settings(shm_path):
    return Settings(data_dir=shm_path / "data")


def serve(start_server, attribute, *options, **keywords):
    return start_server("--app", f"tests.api.extended_apps:{attribute}", *options, **keywords)


def check_the_main_job(http, name="run/cam"):
    load(http, name, LARGE)
    assert ok(http.get(url(name, "/at?index=7"))).json() == {"value": 7, "version": 1}
    assert_same(fetch(http, name), LARGE)
    assert_same(fetch(http, name, index="::-1"), LARGE[::-1])
    refused(http.get(url(f"{name}/stats")), "not_found")


@pytest.mark.parametrize(
    "attribute",
    ["with_middleware", "wrapped", "instrumented", "with_dependencies", "with_decorator"],
)
def test_added_authorization_holds_for_every_request_under_serve(start_server, attribute):
    http = serve(start_server, attribute).http
    check_the_main_job(http, "t")
    for _ in range(3):  # later point reads on a connection are those that the shortcut takes
        ok(http.get(url("t", "/at?index=0")))
        reply = http.get(url("t", "/at?index=1"))
        assert (reply.status_code, reply.json()) == (429, {"detail": "not you"})
    assert http.put(url("t", "/data?index=1"), content=npy(5.0)).status_code == 429
    assert_same(fetch(http, "t"), LARGE)
    if attribute in ("with_middleware", "wrapped", "instrumented"):
        seen = http.get("/seen").json()
        assert seen["received"] == len(npy(LARGE))
        assert seen["sent"] > 3 * LARGE.nbytes


def test_added_routes_under_serve(start_server):
    server = serve(start_server, "with_routes", "--read-token", "looks", token="writes")
    http = server.http
    for size in (0, 5, 3 << 20):
        assert ok(http.post("/v1/echo", content=bytes(size))).json() == {"bytes": size}
    assert ok(http.get("/v1/count")).text.split() == list(map(str, range(1000)))
    load(http, "run/v", np.array([3, 4]))
    assert ok(http.get("/v1/tensors/run/v/norm")).json() == {"norm": 5}
    refused(http.get("/v1/tensors/other/norm"), "not_found")
    assert http.get("/v1/tensors/run/v/norm?power=x").json()["detail"][0]["loc"][1] == "power"
    assert ok(http.get("/v1/tensors/run/v/rows/1")).json() == ["run/v", 1]
    for name in ("run/v/norm", "run/v/rows/1", "norm"):
        assert load(http, name, LARGE[:1]) == ok(http.get(url(name))).json()
    assert http.get("/missing").json() == {"detail": "mine"}
    document = ok(http.get("/openapi.json")).json()
    assert {"/v1/echo", "/v1/tensors/{name}/norm", "/v1/load"} <= document["paths"].keys()
    assert {"HTTPValidationError", "Descriptor"} <= document["components"]["schemas"].keys()
    with client_of(server.url) as stranger:
        refused(stranger.get("/v1/count"), "unauthorized")
    with client_of(server.url, {"Authorization": "Bearer looks"}) as reader:
        ok(reader.get("/v1/count"))
        refused(reader.post("/v1/echo"), "forbidden")


@pytest.fixture(scope="module", params=["serve", "uvicorn"])
def with_gzip(request, start_shared_server, tmp_path_factory):
    app = "tests.api.extended_apps:with_gzip"
    env = {"TENSORSIDE_MAX_DOWNLOAD_LOCK_SECONDS": "0.05"}
    if request.param == "serve":
        yield start_shared_server("--app", app, env=env).http
        return
    folder = tmp_path_factory.mktemp("plain")
    with plain_uvicorn(folder, app=app, **env) as address, client_of(address) as http:
        yield http


@pytest.mark.parametrize("array", [LARGE[:100], LARGE], ids=["small", "large"])
@pytest.mark.parametrize("more", [{}, {"Drop-Length": "yes"}])
def test_middleware_may_unpack_a_body(with_gzip, name, array, more):
    body, headers = gzip.compress(npy(array), 1), {"Content-Encoding": "gzip"} | more
    ok(with_gzip.put(url(name, "/data"), content=body, headers=headers))
    assert_same(fetch(with_gzip, name), array)


def test_middleware_does_not_make_a_cut_download_look_whole(with_gzip, name):
    noise = np.random.default_rng(0).integers(256, size=32 << 20, dtype="u1")
    load(with_gzip, name, noise)
    with with_gzip.stream("GET", url(name, "/data?format=raw")) as download:
        ok(with_gzip.put(url(name, "/at?index=0"), json={"value": 1}))
        with pytest.raises(httpx.TransportError):
            download.read()


def test_a_dependency_sets_headers_and_words_its_own_refusal(with_gzip):
    assert ok(with_gzip.get("/v1/tensors")).headers["RateLimit-Remaining"] == "9"
    assert with_gzip.delete(url("t")).json() == {"detail": "nothing is deleted here"}
    refused(with_gzip.post(url("t")), "method_not_allowed")


def test_the_manuals_example(start_server, tmp_path):
    manual = (ROOT / "docs/running.md").read_text()
    (tmp_path / "extended.py").write_text(re.search(r"(# extended.py.*?)```", manual, re.S)[1])
    http = start_server("--app", "extended:app", cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}).http
    assert http.put(url("a/b", "/data"), content=npy([1, 2])).status_code == 403
    http.headers["X-Team"] = "vision"
    load(http, "a/b", np.array([1, 2]))
    assert ok(http.get("/v1/tensors/a/b/sum")).json() == 3
    refused(http.get("/v1/tensors/none/sum"), "not_found")


def test_starlettes_test_client_with_and_without_its_lifespan(settings):
    with TestClient(Tensorside(settings)) as http:
        check_the_main_job(http)
    app = Tensorside(settings)
    check_the_main_job(TestClient(app), "other")
    refused(TestClient(app, client=("10.0.0.1", 5)).get("/v1/tensors"), "forbidden")
    app.close()


def test_httpxs_asgi_transport(settings):
    async def read():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://any:8000") as http:
            ok(await http.put(url("t", "/data"), content=npy(LARGE)))
            return ok(await http.get(url("t", "/at?index=7"))).json()["value"]

    app = Tensorside(settings)
    assert asyncio.run(read()) == 7
    app.close()


def test_mounted_in_another_application(settings):
    outer, app = FastAPI(), Tensorside(settings.model_copy(update={"token": "secret"}))
    outer.mount("/inner/store", app)
    base = "http://testserver/inner/store"
    refused(TestClient(outer, base).get("/v1/tensors"), "unauthorized")
    with TestClient(outer, base, headers={"Authorization": "Bearer secret"}) as http:
        check_the_main_job(http)
        assert ok(http.get("/openapi.json")).json()["servers"] == [{"url": "/inner/store"}]
        for page in ("/", "/docs", "/static/common/token.js"):
            ok(http.get(page))
    app.close()


@pytest.mark.parametrize("base", ["/tensors", ""], ids=["prefix kept", "prefix stripped"])
def test_a_root_path(start_server, base):
    server = start_server("--root-path", "/tensors/", token="secret")
    with client_of(server.url + base, server.http.headers) as http:
        check_the_main_job(http)
        for _ in range(2):
            assert ok(http.get("/v1/tensors/run/cam/at?index=3")).json()["value"] == 3
        assert ok(http.get("/openapi.json")).json()["servers"] == [{"url": "/tensors"}]
        ok(http.get("/static/common/token.js"))
    with client_of(server.url + base) as stranger:
        refused(stranger.get("/v1/tensors"), "unauthorized")


def test_an_added_lifespan_and_cors(settings):
    events = []

    @asynccontextmanager
    async def lifespan(app):
        events.append(app.service.store.catalog.totals()[0])
        yield
        events.append("stopped")

    app = Tensorside(settings.model_copy(update={"token": "secret"}), lifespan=lifespan)
    app.add_middleware(CORSMiddleware, allow_origins=["https://a.example"], allow_methods=["*"])
    preflight = {"Origin": "https://a.example", "Access-Control-Request-Method": "PUT"}
    with TestClient(app) as http:
        ok(http.options(url("t", "/data"), headers=preflight))
        refused(http.get("/v1/tensors"), "unauthorized")
    assert events == [0, "stopped"]


def test_opentelemetry_sees_each_request(settings):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with TestClient(Tensorside(settings, telemetry={"tracer_provider": provider})) as http:
        check_the_main_job(http)
    names = {span.name for span in exporter.get_finished_spans()}
    assert {"PUT /v1/tensors/{name}/data", "GET /v1/tensors/{name}/at"} <= names


def test_the_short_and_the_long_way_answer_alike(start_server):
    """An added route turns the shortcuts off, and changes nothing else."""
    short = start_server(token="secret")
    long = serve(start_server, "with_routes", token="secret")  # on the same data folder
    load(short.http, "a/b", LARGE.reshape(1, 256, 256, 16), layout="NHWC")
    ok(short.http.put(url("empty"), json={"dtype": "int8", "shape": []}))
    point = "/v1/tensors/a/b/at?h=1&w=2&c=3"
    requests = [
        *[("GET", point + more, {}) for more in ("", "&c=1", "&n=1", "&x", "&layout=NCHW")],
        *[("GET", point + more, {}) for more in ("&if_id=1", "&if_id=9", "&dequantize=true")],
        *[("GET", f"/v1/tensors/{name}/at", {}) for name in ("empty", "none", "%FF", "a%2Fb")],
        ("GET", "/v1/tensors/a%2Fb%2Fat?h=1&w=2&c=3", {}),
        ("GET", "/v1/tensors/at", {}),
        ("GET", "/v1/tensors/a/b/data", {}),
        *[
            ("GET", f"/v1/tensors/a/b{tail}", {})
            for tail in ("", "?if_id=9", "/", "/data?h=1", "/data?h=1&format=json", "/data?h=999")
        ],
        ("GET", "/v1/tensors/a/b/data?h=1&after_version=1&wait=0", {}),
        ("HEAD", point, {}),
        ("DELETE", point, {}),
        ("GET", point, {"Authorization": "Bearer wrong"}),
        ("GET", point, {"If-Match": '"1"'}),
    ]

    def response(server, method, target, headers):
        for earlier in (point, url("a/b"), url("a/b", "/data?h=0")):
            ok(server.http.get(earlier))  # a shortcut follows its like on the same connection
        reply = server.http.request(method, target, headers=headers)
        return reply.status_code, dict(reply.headers) | {"date": ""}, reply.content

    for request in requests:
        assert response(short, *request) == response(long, *request), request
    small = npy(np.ones((2, 3), "f4"))
    loads = [
        *[
            ("s" + more, small, {})
            for more in ("/data", "%2Fdata", "/data/", "/data?x", "%FF/data")
        ],
        *[(f"s/data?{more}", small, {}) for more in ("if_version=0", "if_id=1", "source=a")],
        *[("s/data", body, {}) for body in (small[:-1], b"", npy(np.ones((2, 3))))],
        ("s/data?cast=true&index=0", npy(np.ones(3)), {}),
        ("s/data?format=json", b"[[1, 2, 3], [4, 5, 6]]", {}),
        ("s/data", small, {"If-None-Match": "*"}),
        ("s/data", small, {"Authorization": "Bearer wrong"}),
    ]

    def load_response(server, target, body, headers):
        load(server.http, "s", np.zeros((2, 3), "f4"))  # and so does that of a small load
        reply = server.http.put(f"/v1/tensors/{target}", content=body, headers=headers)
        fields = reply.json()
        changing = dict.fromkeys(["version", "modified", "content-length", "date"])
        if fields.get("code") == "conflict":  # it names the version
            changing["detail"] = None
        values = fetch(server.http, "s").tolist()
        return reply.status_code, dict(reply.headers) | fields | changing, values

    for request in loads:
        assert load_response(short, *request) == load_response(long, *request), request
    rows = [
        *[("gather", body) for body in (b"[1, 0]", b"[2]", b"[", npy([1]), npy([0] * 8000))],
        *[("scatter", b'{"index": [%d], "values": [[1, 2, 3]]}' % row) for row in (1, 2)],
    ]

    def rows_response(server, word, body):
        load(server.http, "s", np.zeros((2, 3), "f4"))
        ok(server.http.post(url("s", "/scatter"), content=b'{"index": [0], "values": [[7, 8, 9]]}'))
        ok(server.http.post(url("s", "/gather"), content=b"[0]"))
        reply = server.http.post(url("s", f"/{word}"), content=body)
        content = re.sub(rb'"(version|modified)":[^,}]*', b"", reply.content)
        return reply.status_code, sorted(reply.headers), content, fetch(server.http, "s").tolist()

    for request in rows:
        assert rows_response(short, *request) == rows_response(long, *request), request
    bodies = [npy(LARGE), npy(LARGE)[:-8], npy(LARGE) + b"x", npy(LARGE.astype("f4"))]
    load(short.http, "up", LARGE)
    for body in bodies:
        replies = [s.http.put(url("up", "/data"), content=body).json() for s in (short, long)]
        assert replies[0].get("detail") == replies[1].get("detail")
        assert_same(fetch(long.http, "up"), LARGE)
