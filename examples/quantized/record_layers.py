"""Quantize an ONNX image model, run it and its original on a photo, and load both runs' outputs.

    python record_layers.py resnet18.onnx cat.png --calibrate a.png b.png

The original's outputs go under `float/`. The quantized model's go under `int8/`, as the integers
it computed, with their scale and zero point. Tensors of the same names are replaced.
The model takes one NCHW image, RGB from 0 to 255, as that of ../onnx_runtime/resnet18.py does.
docs/finding-divergence.md goes on from here.
"""

import argparse
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # on by default; this must precede the import

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from onnxruntime.quantization.shape_inference import quant_pre_process
from PIL import Image, ImageOps

from tensorside_client import Client
from tensorside_client.results import Quantization

Arrays = dict[str, NDArray[Any]]


def model_input(model: onnx.ModelProto, photo: Path) -> Arrays:
    image = model.graph.input[0]
    height, width = (axis.dim_value for axis in image.type.tensor_type.shape.dim[2:])
    pixels = ImageOps.fit(Image.open(photo).convert("RGB"), (width, height))
    return {image.name: np.asarray(pixels, np.float32).transpose(2, 0, 1)[None].copy()}


class Calibration(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Iterable[Arrays]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> Arrays | None:
        return next(self._inputs, None)


def quantized(model: Path, calibration: Calibration, per_channel: bool) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        folded, result = Path(folder, "folded.onnx"), Path(folder, "int8.onnx")
        quant_pre_process(model, folded, skip_symbolic_shape=True)  # folds batch normalisation
        quantize_static(
            folded, result, calibration, per_channel=per_channel, activation_type=QuantType.QUInt8
        )
        return onnx.load(result)


def run(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    options = onnxruntime.SessionOptions()
    # On an x86 CPU without VNNI, the quicker int8 kernels overflow.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def record(client: Client, prefix: str, model: onnx.ModelProto, inputs: Arrays) -> None:
    """An output that is dequantized is recorded as the integers that the model really holds."""
    constants = {c.name: onnx.numpy_helper.to_array(c) for c in model.graph.initializer}
    sources = {n.output[0]: n.input for n in model.graph.node if n.op_type == "DequantizeLinear"}
    layers = [output.name for output in model.graph.output]
    for layer in sources.keys() & layers:
        model.graph.output.add(name=sources[layer][0])
    outputs = run(model, inputs)
    for layer in layers:
        name, values = prefix + layer, outputs[layer]
        quantization: Quantization | None = None
        if layer in sources:
            integers, scale, zero_point = sources[layer]
            values = outputs[integers]
            quantization = {
                "scale": constants[scale].item(),
                "zero_point": constants[zero_point].item(),
            }
        if name in client:  # from an earlier run, perhaps with another scale
            client.delete(name)
        layout = "NCHW"[: values.ndim]
        client.register(
            name, dtype=values.dtype, shape=values.shape, layout=layout, quantization=quantization
        )
        client.load(name, values)


def main() -> None:
    parser = argparse.ArgumentParser(description="Record a float and a quantized run of a model.")
    add = parser.add_argument
    add("model", type=Path, help="the float .onnx file")
    add("photo", type=Path, help="what both models are run on")
    add("--calibrate", type=Path, nargs="+", required=True, help="photos that set the ranges")
    add("--per-channel", action="store_true", help="a weight scale for each output channel")
    add("--prefix", default="int8/", help="of the quantized run; default: int8/")
    add("--url", default=os.environ.get("TENSORSIDE_URL", "http://127.0.0.1:8000"))
    arguments = parser.parse_args()

    original = onnx.load(arguments.model)
    inputs = model_input(original, arguments.photo)
    calibration = Calibration(model_input(original, photo) for photo in arguments.calibrate)
    model = quantized(arguments.model, calibration, arguments.per_channel)
    with Client(arguments.url, token=os.environ.get("TENSORSIDE_TOKEN")) as client:
        record(client, "float/", original, inputs)
        record(client, arguments.prefix, model, inputs)


if __name__ == "__main__":
    main()
