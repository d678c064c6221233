"""The layers of an ONNX graph: each node's result, but for what ONNX Runtime's quantizer adds.

Its QDQ format turns `x` into x -> QuantizeLinear -> DequantizeLinear, and leaves the work of a ReLU
to the quantizer's clipping. The `x` of that graph is the value before the ReLU, which no layer ever
reads. So the three are one layer: the integers, named `x`.

Its copy of the model's input and its partial sums are no layers. The original has nothing like
them, and they would be paired with whichever tensor has their shape.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from onnx import NodeProto

from tensorside_client.recording.onnx_scales import scale_at

# How the quantizer names the values that it adds.
_BEFORE, _QDQ, _OPERATOR = "_QuantizeLinear_Input", "_QuantizeLinear_Output", "_quantized"
_PARTIAL_SUM = re.compile(r"(_output_quantized_cast_output|_scales_mul:0|quant_scaled_output)$")


def layers_of(nodes: Sequence[NodeProto], fed: Collection[str]) -> dict[str, str]:
    """Each layer's name, with that of the value which is recorded for it. Mostly they are one."""
    readers = defaultdict(list)
    for node in nodes:
        for name in node.input:
            readers[name].append(node)
    renamed, left_out = {}, {name + suffix for name in fed for suffix in (_QDQ, _OPERATOR)}
    for node in nodes:
        result = node.output[0]
        if _is_partial_sum(node):
            left_out.add(result)
        if node.op_type != "QuantizeLinear":
            continue
        source = node.input[0]
        layer = source.removesuffix(_BEFORE)
        if result == layer + _QDQ and len(readers[source]) == 1:
            renamed[result] = layer
            left_out.add(source)
            left_out.update(x.output[0] for x in readers[result] if _undoes(x, node))
    values = (name for node in nodes for name in node.output if name and name not in left_out)
    return {renamed.get(name, name): name for name in values}


def _is_partial_sum(node: NodeProto) -> bool:
    if node.op_type in ("ConvInteger", "MatMulInteger"):
        return bool(node.output[0].endswith("_output" + _OPERATOR))
    return bool(_PARTIAL_SUM.search(node.output[0]))


def _undoes(reader: NodeProto, quantizer: NodeProto) -> bool:
    return reader.op_type == "DequantizeLinear" and scale_at(reader, 1) == scale_at(quantizer, 1)
