"""Which values of an ONNX graph are quantized, and with which scale."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from tensorside_client.arrays import Array
from tensorside_client.results import Quantization

# Where an operator takes the scale of its output. The zero point comes next.
_OUTPUT_SCALE = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    "QLinearAveragePool": 3,
    "QLinearGlobalAveragePool": 3,
    "QLinearLeakyRelu": 3,
    "QLinearSigmoid": 3,
    "QLinearSoftmax": 3,
    "QLinearAdd": 6,
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "QLinearMul": 6,
    "QGemm": 7,
    "QLinearWhere": 7,
}
_KEEPING_THE_SCALE = {
    *("DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Pad", "Reshape"),
    *("Resize", "Slice", "SpaceToDepth", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}


class Scale(NamedTuple):
    """The names of the values that hold the scale and the zero point, which may be computed."""

    scale: str
    zero_point: str  # empty for 0
    axis: int | None = None  # None where only a single scale can be followed

    def quantization(self, values: Mapping[str, Array], integers: Array) -> Quantization | None:
        """None if the service cannot express it: by blocks, or a scale that is not positive."""
        scale = values.get(self.scale)
        if scale is None or integers.dtype.kind not in "iu" or scale.dtype.kind != "f":
            return None
        limits = np.finfo(np.float32)
        if not np.all((scale >= limits.tiny) & (scale <= limits.max)):
            return None
        zero = values.get(self.zero_point, np.zeros(scale.shape, int))
        if scale.size == 1:
            return {"scale": scale.item(), "zero_point": zero.item(), "rounding": "even"}
        if self.axis is None or scale.shape != (integers.shape[self.axis],):
            return None
        return {
            "scale": scale.tolist(),
            "zero_point": zero.tolist(),
            "axis": self.axis % integers.ndim,
            "rounding": "even",
        }


def scales_of(nodes: Sequence[NodeProto]) -> dict[str, Scale]:
    """By the name of the quantized value. What its producer says counts before any reader's."""
    scales: dict[str, Scale] = {}
    for node in nodes:
        if node.op_type == "DynamicQuantizeLinear":
            scales[node.output[0]] = Scale(node.output[1], node.output[2])
        elif node.op_type in _OUTPUT_SCALE:
            scales[node.output[0]] = scale_at(node, _OUTPUT_SCALE[node.op_type])
        elif node.op_type in _KEEPING_THE_SCALE and node.input[0] in scales:
            outputs = node.output if node.op_type == "Split" else node.output[:1]
            scales |= dict.fromkeys(outputs, scales[node.input[0]]._replace(axis=None))
        elif node.op_type == "DequantizeLinear":
            scales.setdefault(node.input[0], scale_at(node, 1))
    for node in reversed(nodes):  # rows of a quantized table get their scale further on
        if node.op_type in _KEEPING_THE_SCALE and node.output[0] in scales:
            scales.setdefault(node.input[0], scales[node.output[0]]._replace(axis=None))
    return scales


def scale_at(node: NodeProto, position: int) -> Scale:
    scale, zero_point, *_ = [*list(node.input)[position:], "", ""]
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    is_by_axis = node.op_type in ("QuantizeLinear", "DequantizeLinear")
    if not is_by_axis or attributes.get("block_size"):
        return Scale(scale, zero_point)
    return Scale(scale, zero_point, attributes.get("axis", 1))
