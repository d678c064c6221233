"""Build ResNet-18 as an ONNX model whose feature maps are outputs.

    hf download timm/resnet18.a1_in1k model.safetensors --local-dir weights
    python resnet18.py weights/model.safetensors resnet18.onnx

The input, `image`, is float32 (1, 3, 224, 224), RGB from 0 to 255: the graph normalises it.
The outputs are `stem`, `layer1.0` … `layer4.1` (all NCHW), and `logits`.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

Weights = Mapping[str, NDArray[Any]]

_IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class _Graph:
    """Each method adds nodes, and gives the name of their result."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, inputs: list[str], name: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def convolve(self, x: str, conv: str, norm: str, stride: int) -> str:
        padding = self.weights[f"{conv}.weight"].shape[-1] // 2
        x = self.add("Conv", [x, f"{conv}.weight"], conv, strides=[stride] * 2, pads=[padding] * 4)
        parameters = [f"{norm}.{p}" for p in ("weight", "bias", "running_mean", "running_var")]
        return self.add("BatchNormalization", [x, *parameters], norm)

    def residual_block(self, x: str, name: str) -> str:
        halves = f"{name}.downsample.0.weight" in self.weights
        y = self.convolve(x, f"{name}.conv1", f"{name}.bn1", stride=2 if halves else 1)
        y = self.add("Relu", [y], f"{name}.act1")
        y = self.convolve(y, f"{name}.conv2", f"{name}.bn2", stride=1)
        if halves:
            x = self.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride=2)
        return self.add("Relu", [self.add("Add", [x, y], f"{name}.sum")], name)


def build(weights: Weights) -> onnx.ModelProto:
    """`weights` has timm's names, which are also torchvision's."""
    constants = {k: v for k, v in weights.items() if not k.endswith("num_batches_tracked")}
    for name, fractions in _IMAGENET_STATISTICS.items():
        constants[name] = 255 * np.array(fractions, np.float32).reshape(3, 1, 1)

    graph = _Graph(constants)
    x = graph.add("Div", [graph.add("Sub", ["image", "mean"], "centred"), "std"], "normalised")
    x = graph.add("Relu", [graph.convolve(x, "conv1", "bn1", stride=2)], "stem")
    x = graph.add("MaxPool", [x], "maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    blocks = [f"layer{layer}.{block}" for layer in (1, 2, 3, 4) for block in (0, 1)]
    for block in blocks:
        x = graph.residual_block(x, block)
    x = graph.add("Flatten", [graph.add("GlobalAveragePool", [x], "pooled")], "features")
    graph.add("Gemm", [x, "fc.weight", "fc.bias"], "logits", transB=1)

    float32 = onnx.TensorProto.FLOAT
    proto = helper.make_graph(
        graph.nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", float32, (1, 3, 224, 224))],
        [helper.make_tensor_value_info(o, float32, None) for o in ("stem", *blocks, "logits")],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model_gen_version(proto, opset_imports=[helper.make_opsetid("", 17)])
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Build ResNet-18 as an ONNX model.")
    parser.add_argument("weights", type=Path, help="model.safetensors of timm/resnet18.a1_in1k")
    parser.add_argument("model", type=Path, help="the .onnx file to write")
    arguments = parser.parse_args()
    onnx.save(build(load_file(arguments.weights)), arguments.model)


if __name__ == "__main__":
    main()
