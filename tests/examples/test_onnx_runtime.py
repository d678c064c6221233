"""examples/onnx_runtime, beside a real service."""

import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import save_file

from tensorside_client import Client
from tests.examples.onnx_server import (
    EXAMPLE,
    OnnxServer,
    expected_outputs,
    save_model,
    small_model,
)
from tests.support.api import assert_same, counting, fetch, load, ok, refused, register, url

IMAGE = counting((1, 3, 8, 10))
NCHW = {"dtype": "float32", "shape": IMAGE.shape, "layout": "NCHW"}

example = runpy.run_path(EXAMPLE / "shared_model.py")
Unbindable = example["Unbindable"]


@pytest.fixture
def model(tmp_path):
    return small_model(tmp_path)


@pytest.fixture
def beside(server, name):
    """beside(model, *options) is the example server; its tensors are `name`/…"""
    return lambda *options: OnnxServer(*options, f"--service={server.url}", f"--prefix={name}/")


@pytest.fixture
def attach(server, name):
    """The same in this process, which starts sooner."""
    with Client(server.url) as client:
        yield lambda model: example["SharedModel"](
            onnxruntime.InferenceSession(model), client, f"{name}/", "NCHW"
        )


def assert_outputs(http, name, model, image):
    for output, expected in expected_outputs(model, image).items():
        assert_same(fetch(http, f"{name}/{output}"), expected)


def test_load_an_image_run_and_read_a_feature_map(beside, http, name, model):
    with beside(model) as neighbour:
        reply = neighbour.run()
        assert reply.status_code == 409
        assert "nothing has been written" in reply.json()["detail"]
        refused(http.get(url(f"{name}/features", "/data")), "not_loaded")

        for version in (1, 2):
            photo = np.random.default_rng(version).integers(0, 256, (8, 10, 3), np.uint8)
            load(http, f"{name}/image", photo, layout="HWC", cast=True)
            assert ok(neighbour.run()).json() == {
                "inputs": {f"{name}/image": version},
                "outputs": {f"{name}/features": version, f"{name}/scores": version},
            }
            image = photo.transpose(2, 0, 1)[None].astype(np.float32)
            assert_outputs(http, name, model, image)
            features = expected_outputs(model, image)["features"]
            _, c, h, w = np.unravel_index(features.argmax(), features.shape)
            point = http.get(url(f"{name}/features", "/at"), params={"h": h, "w": w, "c": c})
            assert point.json() == {"value": features.max(), "version": version}

        assert neighbour.run(path="/other").status_code == 404
        assert neighbour.run(Origin="http://page.example").status_code == 403
        neighbour.process.terminate()
        assert neighbour.process.wait(30) == 0


def test_each_run_sees_the_one_version_that_it_names(attach, http, name, tmp_path):
    graph = "copy (float[1000000] x) => (float[1000000] y) { y = Identity(x) }"
    shared_model = attach(save_model(tmp_path, graph))

    def load_versions(*versions):
        for version in versions:
            load(http, f"{name}/x", np.full(1_000_000, version, np.float32))

    load_versions(1)
    with ThreadPoolExecutor() as threads:
        loader, version = threads.submit(load_versions, *range(2, 31)), 0
        while version < 30 and not (loader.done() and loader.exception()):
            version = shared_model.run()["inputs"][f"{name}/x"]
            assert (fetch(http, f"{name}/y") == version).all()
        loader.result()


def test_it_follows_tensors_that_are_registered_anew(attach, http, name, model):
    shared_model = attach(model)
    load(http, f"{name}/image", IMAGE)
    shared_model.run()
    ok(http.delete("/v1/tensors", params={"prefix": name}))
    load(http, f"{name}/image", -IMAGE, layout="NCHW")
    shared_model.run()
    assert_outputs(http, name, model, -IMAGE)

    load(http, f"{name}/image", IMAGE[:, :2], layout="NCHW", replace=True)
    with pytest.raises(Unbindable, match=r"needs float32 \(1, 3, 8, 10\) NCHW"):
        shared_model.run()


def test_it_keeps_its_buffers_through_a_restart_and_asks_for_the_token(start_server, model):
    service = start_server(token="secret")
    env = {"TENSORSIDE_TOKEN": "secret"}
    with OnnxServer(model, f"--service={service.url}", env=env) as neighbour:
        load(service.http, "image", IMAGE)
        assert neighbour.run().status_code == neighbour.run("wrong").status_code == 403
        service.kill()
        assert ok(neighbour.run("secret")).json()["outputs"]["scores"] == 1
    service.start()
    assert_same(fetch(service.http, "scores"), expected_outputs(model, IMAGE)["scores"])


def test_a_contiguous_sub_tensor_is_bound_at_its_offset(attach, http, name, model):
    batch = counting((3, 3, 8, 10))
    load(http, f"{name}/batch", batch, layout="NCHW")
    register(http, f"{name}/image", parent=f"{name}/batch", origin=[2, 0, 0, 0], shape=IMAGE.shape)
    attach(model).run()
    assert_outputs(http, name, model, batch[2:])


@pytest.mark.parametrize(
    ("tensor", "fields", "words"),
    [
        ("image", NCHW | {"padding": "auto"}, "contiguous"),
        ("image", NCHW | {"strides": [960, 4, 120, 12]}, "contiguous"),
        ("image", NCHW | {"dtype": "int32"}, "needs float32"),
        ("image", NCHW | {"layout": "NHWC"}, "NCHW"),
        ("scores", {"dtype": "float32", "shape": [1, 4], "strides": [0, 0]}, "contiguous"),
        ("scores", {"dtype": "float32", "shape": [1, 3]}, r"needs float32 \(1, 4\)"),
    ],
)
def test_a_tensor_that_would_give_wrong_results_is_refused(
    attach, http, name, model, tensor, fields, words
):
    register(http, f"{name}/{tensor}", **fields)
    with pytest.raises(Unbindable, match=words):
        attach(model)


def test_an_output_may_not_share_a_buffer(attach, http, name, tmp_path):
    register(http, f"{name}/both", dtype="float32", shape=[8])
    register(http, f"{name}/x", parent=f"{name}/both", origin=[0], shape=[4])
    register(http, f"{name}/y", parent=f"{name}/both", origin=[4], shape=[4])
    with pytest.raises(Unbindable, match="shares its buffer"):
        attach(save_model(tmp_path, "negate (float[4] x) => (float[4] y) { y = Neg(x) }"))


def test_a_read_only_output_is_refused(model):
    binding = onnxruntime.InferenceSession(model).io_binding()
    with pytest.raises(Unbindable, match="read-only"):
        example["bind_output"](binding, "scores", np.frombuffer(bytes(16), np.float32))


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("double", "f8"), ("float16", "f2"), ("int64", "i8"), ("uint8", "u1"), ("bool", "?")],
)
def test_other_dtypes(attach, http, name, tmp_path, element, dtype):
    graph = f"turn ({element}[2,3] x) => ({element}[3,2] y) {{ y = Transpose(x) }}"
    shared_model = attach(save_model(tmp_path, graph))
    x = (counting((2, 3)) - 1).astype(dtype)
    load(http, f"{name}/x", x)
    shared_model.run()
    assert_same(fetch(http, f"{name}/y"), x.T)


@pytest.mark.parametrize("element", ["string", "bfloat16"])
def test_what_cannot_be_bound_is_named(attach, tmp_path, element):
    graph = f"copy ({element}[2] x) => ({element}[2] y) {{ y = Identity(x) }}"
    with pytest.raises(Unbindable, match=rf"x is a tensor\({element}\)"):
        attach(save_model(tmp_path, graph))


def test_a_failed_run_leaves_its_output_torn_until_the_next(beside, http, name, tmp_path):
    graph = "pick (int64[1] i) => (float[1] y) { y = Gather(table, i) }"
    with beside(save_model(tmp_path, graph, table=counting((4,)))) as neighbour:
        load(http, f"{name}/i", np.array([9]))
        reply = neighbour.run()
        assert reply.status_code == 500
        assert "out of data bounds" in reply.json()["detail"]
        refused(http.get(url(f"{name}/y", "/data")), "torn")
        load(http, f"{name}/i", np.array([2]))
        ok(neighbour.run())
    assert fetch(http, f"{name}/y").tolist() == [3]


def test_a_dynamic_axis_needs_a_length(beside, http, name, tmp_path):
    model = small_model(tmp_path, batch="batch")
    with pytest.raises(RuntimeError, match=r"^server: .*--axis NAME=LENGTH"), beside(model):
        pass
    with beside(model, "--axis=batch=2") as neighbour:
        images = counting((2, 3, 8, 10))
        load(http, f"{name}/image", images)
        ok(neighbour.run())
    assert_outputs(http, name, model, images)


def test_it_stays_on_loopback_without_a_token(beside, model):
    with pytest.raises(RuntimeError, match="needs a token"), beside(model, "--host=0.0.0.0"):
        pass


def narrow_resnet_weights():
    """Random, under timm's names, with 4 channels in the first layer in place of 64."""
    random, weights = np.random.default_rng(0), {}

    def add(conv, norm, *shape):
        weights[f"{conv}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for parameter in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{parameter}"] = random.uniform(0.5, 1.5, shape[0])

    add("conv1", "bn1", 4, 3, 7, 7)
    before = 4
    for block in (f"layer{layer}.{k}" for layer in "1234" for k in "01"):
        channels = 2 << int(block[5])
        add(f"{block}.conv1", f"{block}.bn1", channels, before, 3, 3)
        add(f"{block}.conv2", f"{block}.bn2", channels, channels, 3, 3)
        if channels != before:
            add(f"{block}.downsample.0", f"{block}.downsample.1", channels, before, 1, 1)
        before = channels
    weights |= {"fc.weight": random.normal(size=(10, 32)), "fc.bias": random.normal(size=10)}
    return {key: value.astype(np.float32) for key, value in weights.items()}


def test_resnet18_is_built_with_feature_maps_that_can_be_bound(
    attach, http, name, tmp_path, monkeypatch
):
    weights, model = narrow_resnet_weights(), tmp_path / "resnet18.onnx"
    save_file(weights, tmp_path / "weights")
    monkeypatch.setattr("sys.argv", ["resnet18.py", str(tmp_path / "weights"), str(model)])
    runpy.run_path(EXAMPLE / "resnet18.py")["main"]()
    onnx.checker.check_model(model, full_check=True)
    assert weights.keys() <= {x for node in onnx.load(model).graph.node for x in node.input}

    shared_model, image = attach(model), counting((1, 3, 224, 224))
    load(http, f"{name}/image", image)
    shared_model.run()
    assert_outputs(http, name, model, image)
    assert fetch(http, f"{name}/stem").shape == (1, 4, 112, 112)
    last = fetch(http, f"{name}/layer4.1")
    assert last.shape == (1, 32, 7, 7)
    logits = last.mean(axis=(2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]
    np.testing.assert_allclose(fetch(http, f"{name}/logits"), logits, rtol=1e-4, atol=1e-3)
