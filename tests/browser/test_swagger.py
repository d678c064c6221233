import json

import numpy as np
from playwright.sync_api import expect
from pydantic import TypeAdapter

from app.schemas import responses
from tests.support.api import load, ok, url
from tests.support.server import ROOT

TOKEN = "s3cret+/=token"


def route(page, operation_id):
    block = page.locator(f".opblock[id$='-{operation_id}']")
    block.locator(".opblock-summary-control").click()
    return block


def execute(block):
    """Gives the status that the page shows."""
    with block.page.expect_response(lambda reply: "/static/" not in reply.url) as caught:
        block.get_by_role("button", name="Execute").click()
    status = caught.value.status
    shown = block.locator(".live-responses-table tbody .response-col_status")
    expect(shown).to_have_text(str(status))
    return status


def answer(block):
    return block.locator(".live-responses-table .highlight-code pre").inner_text()


def test_the_examples_work_from_top_to_bottom(visit, start_server, tmp_path):
    server = start_server(token=TOKEN)
    page = visit(server, f"/docs#token={TOKEN}")
    expect(page.locator(".opblock").first).to_be_visible()
    assert "token" not in page.url
    sample = ROOT / "examples/conv1.npy"
    files = {"load": sample, "compare": sample, "load_archive": ROOT / "examples/model.npz"}
    files["write_buffer"] = tmp_path / "buffer"
    shown = {}
    ids = page.locator(".opblock").evaluate_all("blocks => blocks.map(block => block.id)")
    for operation_id in (text.rpartition("-")[2] for text in ids):
        if operation_id == "events":  # its answer has no end
            continue
        block = route(page, operation_id)
        if operation_id in files:
            block.locator("input[type=file]").set_input_files(files[operation_id])
        assert execute(block) in (200, 201, 204), answer(block)
        if operation_id == "read_buffer":
            with page.expect_download() as download:
                block.get_by_role("link", name="Download file").click()
            download.value.save_as(files["write_buffer"])
        elif operation_id == "image":
            expect(block.locator(".live-responses-table img")).not_to_have_js_property(
                "naturalWidth", 0
            )
        elif operation_id not in ("delete", "metrics", "read_archive"):
            shown[operation_id] = json.loads(answer(block))
        block.locator(".opblock-summary-control").click()

    assert shown["at"] == {"value": 0.25, "version": 1}
    assert shown["read"]["values"] == np.load(sample)[..., 5].tolist()
    assert shown["compare"]["worst"] == {"index": [0, 3, 4, 5], "value": 1.5, "expected": 0.25}
    assert shown["delete_prefix"] == {"deleted": 2}
    assert ok(server.http.get("/v1/tensors")).json()["tensors"] == []


def test_authorize_opens_the_api_and_the_viewer(visit, start_server):
    server = start_server(token=TOKEN)
    load(server.http, "conv1", np.ones(3))
    page = visit(server, "/docs")
    block = route(page, "list_tensors")
    assert execute(block) == 401

    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill(TOKEN)
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux .btn-done").click()
    assert execute(block) == 200

    page.get_by_role("link", name="viewer").click()
    expect(page.locator("#tensors a")).to_contain_text(["conv1"])

    page.goto(f"{server.url}/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux").get_by_text("Logout").click()
    page.locator(".modal-ux .btn-done").click()
    assert execute(route(page, "list_tensors")) == 401
    assert page.evaluate("sessionStorage.length") == 0


def test_numbers_pass_through_the_page_unrounded(visit, server, name):
    load(server.http, name, np.zeros((1, 4, 5, 6), np.uint64), layout="NHWC")
    block = route(visit(server, "/docs"), "write_at")
    block.locator("[data-param-name=name] input").fill(name)
    block.locator("textarea").fill(f'{{"value": {2**64 - 1}}}')
    assert execute(block) == 200
    assert json.loads(answer(block)) == {"value": 2**64 - 1, "version": 2}


def test_everything_is_described_and_typed(http):
    document = ok(http.get("/openapi.json")).json()
    groups = {tag["name"] for tag in document["tags"] if tag["description"]}
    for operation in (each for path in document["paths"].values() for each in path.values()):
        assert operation["summary"] and operation["description"]
        assert set(operation["tags"]) <= groups
        for parameter in operation.get("parameters", []):
            assert parameter["description"] and parameter["schema"]["type"], parameter
        for status, reply in operation["responses"].items():
            assert status in ("204", "304") or all(
                media["schema"] for media in reply["content"].values()
            )
    for model, schema in document["components"]["schemas"].items():
        for example in schema.get("examples", []):
            adapter = TypeAdapter(getattr(responses, model))
            assert adapter.dump_python(adapter.validate_python(example), mode="json") == example


def test_the_examples_behind_the_menus_work(start_server):
    http = start_server().http
    load(http, "conv1", np.load(ROOT / "examples/conv1.npy"), layout="NHWC")
    paths = ok(http.get("/openapi.json")).json()["paths"]

    def examples(path, method):
        content = paths[f"/v1/tensors/{{name}}{path}"][method]["requestBody"]["content"]
        return {key: each["value"] for key, each in content["application/json"]["examples"].items()}

    for title, body in examples("", "put").items():
        assert http.put(url(title), json=body).status_code == 201
    for body in examples("/at", "post").values():
        assert ok(http.post(url("conv1", "/at"), json=body)).json()["values"][0] == 0.25
    for body in examples("/at", "put").values():
        reply = ok(http.put(url("conv1", "/at?index=0,0,0,0"), json=body))
        assert reply.json()["value"] == body["value"]


def open_for(page, operation_id, **fields):
    block = route(page, operation_id)
    for field, text in fields.items():
        block.locator(f"[data-param-name={field}] input").fill(text)
    return block


def test_numbers_stay_on_one_line_and_downloads_have_a_name(visit, server, name):
    odd = f'{name}/é "x";%2F'
    array = np.tile([-0.546875, -1e-7, -12.5], 100)[None]
    load(server.http, odd, array)
    page = visit(server, "/docs")
    page.set_viewport_size({"width": 700, "height": 900})
    block = open_for(page, "read", name=odd, c="")
    assert "%2F" not in block.locator("[data-param-name=name] .renderedMarkdown").inner_text()
    assert execute(block) == 200
    assert json.loads(answer(block))["values"] == array.tolist()
    assert max(map(len, answer(block).splitlines())) <= 101
    broken = """code => [...code.querySelectorAll('span')].filter(span =>
        /^-?[\\d.e-]+$/.test(span.textContent) && span.getClientRects().length > 1).length"""
    assert block.locator(".live-responses-table .highlight-code code").evaluate(broken) == 0

    block.locator("[data-param-name=format] select").select_option("npy")
    assert execute(block) == 200
    saved_as = block.get_by_role("link", name="Download file").get_attribute("download")
    assert saved_as == odd.replace("/", "_") + ".npy"


def test_the_picture_of_a_vector_can_be_seen(visit, server, name):
    load(server.http, name, np.arange(1000.0)[None])
    block = open_for(visit(server, "/docs"), "image", name=name)
    assert execute(block) == 200
    picture = block.locator(".live-responses-table img")
    expect(picture).to_have_js_property("naturalWidth", 1000)
    assert picture.bounding_box()["height"] >= 40
