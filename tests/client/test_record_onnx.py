"""`client.record_onnx`, on small graphs."""

import os

import numpy as np
import pytest

from tensorside_client import errors

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx = pytest.importorskip("onnx", reason="onnx is not installed")
onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")
quantization = pytest.importorskip("onnxruntime.quantization")

X = np.random.default_rng(0).normal(size=(1, 4, 6, 6)).astype(np.float32)
SIGNATURE = "g (float[1,4,6,6] x) => (float[1,4,6,6] y)"
RESIDUAL = f"""{SIGNATURE} {{
    conv1 = Conv(x, w1)
    relu1 = Relu(conv1)
    conv2 = Conv(relu1, w2)
    shortcut = Conv(x, w3)
    sum = Add(conv2, shortcut)
    y = Relu(sum)
}}"""


def parsed(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def residual_weights():
    random = np.random.default_rng(1)
    return {f"w{n}": random.normal(size=(4, 4, 1, 1)).astype(np.float32) for n in (1, 2, 3)}


@pytest.fixture
def prefix(name):
    return f"{name}/"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def record(client, prefix, path):
    def run(model, feeds=None, **options):
        onnx.save(parsed(model) if isinstance(model, str) else model, path)
        client.record_onnx(path, feeds or {"x": X}, prefix, **options)
        return client.snapshot(prefix)

    return run


def assert_run(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("external", [False, True])
def test_every_node_is_recorded_in_order(client, prefix, path, external):
    weights = residual_weights()
    onnx.save(parsed(RESIDUAL, **weights), path, save_as_external_data=external, size_threshold=0)
    files = {file: file.read_bytes() for file in path.parent.iterdir()}
    run = client.record_onnx(path, {"x": X}, prefix, layout="NCHW")

    def conv(x, weight):
        return np.einsum("oi,nihw->nohw", weights[weight][..., 0, 0], x)

    expected = {"conv1": conv(X, "w1")}
    expected["relu1"] = expected["conv1"].clip(0)
    expected["conv2"], expected["shortcut"] = conv(expected["relu1"], "w2"), conv(X, "w3")
    expected["sum"] = expected["conv2"] + expected["shortcut"]
    expected["y"] = expected["outputs/0"] = expected["sum"].clip(0)
    assert_run(client.snapshot(prefix), expected)
    assert {tensor.layout for tensor in run.loaded} == {"NCHW"}
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == files


def test_a_later_run_prunes_and_a_failed_one_changes_nothing(client, prefix, path, record):
    model = parsed(RESIDUAL, **residual_weights())
    record(model)
    assert list(record(model, include="conv*", exclude="*2")) == ["conv1", "outputs/0"]
    earlier = [tensor.descriptor for tensor in client.tensors(prefix)]
    with pytest.raises(ValueError, match=r"\['x'\]\) are missing"):
        record(model, {"image": X})
    with pytest.raises(errors.InvalidRequest, match="input 'x': a masked array"):
        record(model, {"x": np.ma.masked_less(X, 0)})
    for content in (b"", b"version https://", model.SerializeToString()[:200]):
        path.write_bytes(content)
        with pytest.raises(errors.BadFile, match="no ONNX model"):
            client.record_onnx(path, {"x": X}, prefix)
    assert [tensor.descriptor for tensor in client.tensors(prefix)] == earlier


def test_weights_are_left_out_and_a_branch_is_not(record):
    graph = f"""{SIGNATURE} {{
        two = Constant<value = float {{2}}>()
        four = Mul(two, two)
        yes = Greater(four, two)
        chosen = If(yes) <then_branch = a () => (float[1,4,6,6] t) {{ t = Neg(x) }},
                          else_branch = b () => (float[1,4,6,6] e) {{ e = Abs(x) }}>
        y = Mul(chosen, four)
    }}"""
    assert_run(record(graph), {"chosen": -X, "y": -4 * X, "outputs/0": -4 * X})


def test_nodes_in_any_order_and_with_any_name(record):
    model = parsed(f"{SIGNATURE} {{ y = Abs(x) }}")
    names = ["x", "/a/Neg:0", "outputs/0", "tab\t", "long;" * 99 + "1", "long;" * 99 + "2"]
    model.graph.node[0].input[0] = names[-1]
    for source, result in zip(names[-2::-1], names[:0:-1], strict=True):
        model.graph.node.append(onnx.helper.make_node("Neg", [source], [result]))
    found = record(model)
    assert list(found)[:3] == ["/a/Neg:0", "outputs/0@2", "tab\\t"]
    np.testing.assert_array_equal(list(found.values()), [-X, X, -X, X, -X, abs(X), abs(X)])


def test_outputs_are_numbered_as_the_graph_has_them(record):
    graph = """g (float[3] x) => (seq(float[3]) both, float[3] first, float[3] x) {
        first = Neg(x)
        both = SequenceConstruct(x, first)
    }"""
    x = np.arange(6, dtype=np.float32)[::-2]
    layers = {"first": -x, "both/0": x, "both/1": -x}
    outputs = {"outputs/0": x, "outputs/1": -x, "outputs/2": -x, "outputs/3": x}
    assert_run(record(graph, {"x": x}), layers | outputs)


def test_the_outputs_come_from_the_model_as_it_is_run_elsewhere(record, tmp_path):
    optimized = []

    def configure(options):
        optimized.append(tmp_path / f"{len(optimized)}.onnx")
        options.optimized_model_filepath = str(optimized[-1])
        options.log_severity_level = 3

    model = parsed(RESIDUAL, **residual_weights())
    found = record(model, configure=configure, providers=["CPUExecutionProvider"])
    plain = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    np.testing.assert_array_equal(found["outputs/0"], plain[0])
    has_relu = [any(n.op_type == "Relu" for n in onnx.load(x).graph.node) for x in optimized]
    assert has_relu == [False, True]


def test_text_can_be_fed(record):
    graph = "g (string[2] words) => (float[2] y) { y = Cast<to = 1>(words) }"
    assert record(graph, {"words": np.array(["1.5", "-2"])})["y"].tolist() == [1.5, -2]


def test_small_floats_keep_their_type_and_text_is_skipped(client, prefix, path):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    graph = """g (bfloat16[3] x) => (bfloat16[3] y) {
        wide = Cast<to = 1>(x)
        e4m3 = Cast<to = 17>(wide)
        e5m2 = Cast<to = 19>(wide)
        nibbles = Cast<to = 22>(wide)
        text = Cast<to = 8>(wide)
        y = Cast<to = 16>(wide)
    }"""
    onnx.save(parsed(graph), path)
    feeds = {"x": np.array([1.5, -2, 0], ml_dtypes.bfloat16)}
    assert list(client.record_onnx(path, feeds, prefix).skipped) == ["nibbles", "text"]
    found = client.snapshot(prefix).values()
    dtypes = ["float32", "float8_e4m3fn", "float8_e5m2", "bfloat16", "bfloat16"]
    assert [array.dtype.name for array in found] == dtypes
    assert [array.tolist() for array in found] == [[1.5, -2, 0]] * 5


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero)",
        "q = QuantizeLinear(x, scale)  y = DequantizeLinear(q, scale)",
        "q = QuantizeLinear(x, scales, zeros)  y = DequantizeLinear(q, scales, zeros)",
        "q = QuantizeLinear<axis = -3>(x, scales)  y = DequantizeLinear<axis = -3>(q, scales)",
        "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
        "p = QuantizeLinear(x, scale, zero)  q = Transpose<perm = [0, 1, 3, 2]>(p)"
        "  r = Identity(q)  y = DequantizeLinear(r, scale, zero)",
    ],
)
def test_a_quantized_result_keeps_its_scale(client, prefix, record, nodes):
    model = parsed(
        f"{SIGNATURE} {{ {nodes} }}",
        scale=np.array(0.03, np.float32),
        zero=np.array(-7, np.int8),
        scales=np.array([0.01, 0.02, 0.03, 0.04], np.float32),
        zeros=np.array([1, 2, 3, 4], np.int8),
    )
    model.graph.output.add(name="q")
    found = record(model)
    for name in ("q", "outputs/1"):
        assert found[name].itemsize == 1
        np.testing.assert_array_equal(client[prefix + name].read(dequantize=True), found["y"])


def test_rows_of_a_quantized_table_get_the_scale_that_follows(client, prefix, record):
    graph = """g (int64[2] ids) => (float[2] y) <uint8[3] table = {1, 2, 3}, float scale = {0.5}> {
        rows = Gather(table, ids)
        same = Identity(rows)
        y = DequantizeLinear(same, scale)
    }"""
    record(graph, {"ids": np.array([2, 0])})
    assert client[prefix + "rows"].read(dequantize=True).tolist() == [1.5, 0.5]


def test_a_scale_for_each_block_is_not_mistaken_for_another(client, prefix, record):
    graph = """g (float[4] x) => (float[4] y) <float[2] scales = {1, 2}> {
        q = QuantizeLinear<axis = 0, block_size = 2>(x, scales)
        y = DequantizeLinear<axis = 0, block_size = 2>(q, scales)
    }"""
    found = record(graph, {"x": np.full(4, 6, np.float32)})
    assert (found["q"].tolist(), found["y"].tolist()) == ([6, 6, 3, 3], [6] * 4)
    assert client[prefix + "q"].descriptor["quantization"] is None


@pytest.fixture
def quantize(client, name, path, record):
    """Records the float model, and gives the path of its quantized form."""

    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([{"x": X}])

        def get_next(self):
            return next(self.feeds, None)

    def run(format, **options):
        record(parsed(RESIDUAL, **residual_weights()))
        result = path.with_name("int8.onnx")
        if format == "dynamic":
            quantization.quantize_dynamic(path, result, weight_type=quantization.QuantType.QUInt8)
        else:
            format = quantization.QuantFormat[format]
            quantization.quantize_static(path, result, Calibration(), format, **options)
        return result

    return run


def test_a_qdq_layer_is_what_the_next_one_reads(client, prefix, quantize):
    int8 = f"int8-{prefix}"
    run = client.record_onnx(quantize("QDQ", reduce_range=True), {"x": X}, int8)
    assert list(client.snapshot(int8)) == ["relu1", "conv2", "shortcut", "y", "outputs/0"]
    assert [tensor.dtype for tensor in run.loaded] == ["int8"] * 4 + ["float32"]
    assert client.compare(int8, prefix, common=True, min_snr=25)
    assert not client.compare(int8, prefix, common=True, min_snr=60)


@pytest.mark.parametrize("format", ["QDQ", "QOperator", "dynamic"])
def test_each_format_of_the_quantizer_pairs_with_its_original(client, prefix, quantize, format):
    unsigned = quantization.QuantType.QUInt8
    model = quantize(format, activation_type=unsigned, weight_type=unsigned)
    client.record_onnx(model, {"x": X}, f"int8-{prefix}")
    result = client.compare(f"int8-{prefix}", prefix, match="values", min_snr=25)
    assert result, result
    assert {"relu1", "conv2", "y"} <= {pair["with"].removeprefix(prefix) for pair in result.pairs}


def test_a_dequantizer_with_the_wrong_scale_shows(client, prefix, quantize):
    model = onnx.load(path := quantize("QDQ", reduce_range=True))
    (node,) = [n for n in model.graph.node if n.output == ["conv2_DequantizeLinear_Output"]]
    node.input[1] = "x_scale"
    onnx.save(model, path)
    client.record_onnx(path, {"x": X}, f"int8-{prefix}")
    assert f"int8-{prefix}conv2_DequantizeLinear_Output" in client
    assert not client.compare(f"int8-{prefix}", prefix, match="values", min_snr=25)
