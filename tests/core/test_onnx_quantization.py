"""`rounding="even"`, beside ONNX Runtime's QuantizeLinear and DequantizeLinear."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from core import Quantization, Reader, Selection, define
from core.dtypes import BFLOAT16
from tests.support.api import assert_same


def by_onnx_runtime(values, scale, zero_point, axis):
    parameters = [
        numpy_helper.from_array(scale, "scale"),
        numpy_helper.from_array(zero_point, "zp"),
    ]
    graph = helper.make_graph(
        [
            helper.make_node("QuantizeLinear", ["x", "scale", "zp"], ["q"], axis=axis),
            helper.make_node("DequantizeLinear", ["q", "scale", "zp"], ["real"], axis=axis),
        ],
        "round trip",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, values.shape)],
        [helper.make_empty_tensor_value_info(name) for name in ("q", "real")],
        parameters,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("source", [BFLOAT16, np.float16, np.float32])
@pytest.mark.parametrize("axis", [None, 1])
def test_even_rounding_is_that_of_onnx_runtime(dtype, source, axis):
    rng = np.random.default_rng(0)
    scales = np.array([1 / 32, 0.1, 0.0123, 1, 3e-5], "f4")
    zero_points = np.array([0, 3, 100, 127, 1], dtype)
    ties = (rng.integers(-300, 300, (2000, 5)) + 0.5) * scales
    values = np.concatenate([rng.normal(0, 2, (2000, 5)), ties, [[np.inf] * 5, [-6e4] * 5]])
    values, block = values.astype(source), (slice(None), slice(None))
    cases = [(scales, zero_points)] if axis else zip(scales, zero_points, strict=True)
    for scale, zero_point in cases:
        wanted, real = by_onnx_runtime(
            values.astype("f4"), np.array(scale), np.array(zero_point), 1
        )
        even = Quantization.of(scale, zero_point, axis, "even")
        assert_same(even.quantize(values, block, wanted.dtype), wanted)
        assert_same(even.dequantize(wanted, block), real)


def test_the_default_still_rounds_away_from_zero():
    ties, int8 = np.array([0.5, 1.5, 2.5, -0.5], "f4"), np.dtype("i1")
    assert Quantization.of(1).quantize(ties, [slice(None)], int8).tolist() == [1, 2, 3, -1]


def test_the_rule_stays_with_a_part_in_another_order():
    even = Quantization.of([1, 2], axis=2, rounding="even")
    whole = Reader(define("int8", (1, 3, 2), quantization=even), bytes(6))
    for selection in (Selection(), Selection({"c": 1}), Selection({"c": slice(1, 2)})):
        assert whole.select(selection, "CHW").info.quantization.rounding == "even"
