"""Quantize an ONNX image model, run it and its original on a photo, and load both runs' outputs.

    python record_layers.py resnet18.onnx cat.png --calibrate a.png b.png

The original's outputs go under `float/`. The quantized model's go under `int8/`, as the integers
it computed, with their scale and zero point. The model is one that ../onnx_runtime/resnet18.py
builds; docs/finding-divergence.md goes on from here.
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

Arrays = dict[str, NDArray[Any]]

SIDE = 224


def model_input(photo: Path) -> Arrays:
    pixels = ImageOps.fit(Image.open(photo).convert("RGB"), (SIDE, SIDE))
    return {"image": np.asarray(pixels, np.float32).transpose(2, 0, 1)[None].copy()}


class Calibration(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, photos: Iterable[Path]) -> None:
        self._inputs = map(model_input, photos)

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
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def record_float(client: Client, model: onnx.ModelProto, inputs: Arrays) -> None:
    for layer, values in run(model, inputs).items():
        client.load(f"float/{layer}", values, layout=_layout(values), replace=True)


def record_quantized(client: Client, prefix: str, model: onnx.ModelProto, inputs: Arrays) -> None:
    """Each output comes from a DequantizeLinear, whose inputs are what the model really holds."""
    constants = {c.name: onnx.numpy_helper.to_array(c) for c in model.graph.initializer}
    sources = {node.output[0]: node.input for node in model.graph.node}
    layers = {output.name: sources[output.name] for output in model.graph.output}
    for integers, _, _ in layers.values():
        model.graph.output.add(name=integers)
    outputs = run(model, inputs)
    for layer, (integers, scale, zero_point) in layers.items():
        name, values = prefix + layer, outputs[integers]
        if name in client:  # from an earlier run, perhaps with another scale
            client.delete(name)
        client.register(
            name,
            dtype=values.dtype,
            shape=values.shape,
            layout=_layout(values),
            quantization={
                "scale": constants[scale].item(),
                "zero_point": constants[zero_point].item(),
            },
        )
        client.load(name, values)


def _layout(values: NDArray[Any]) -> str:
    return "NCHW"[: values.ndim]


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

    inputs = model_input(arguments.photo)
    model = quantized(arguments.model, Calibration(arguments.calibrate), arguments.per_channel)
    with Client(arguments.url, token=os.environ.get("TENSORSIDE_TOKEN")) as client:
        record_float(client, onnx.load(arguments.model), inputs)
        record_quantized(client, arguments.prefix, model, inputs)


if __name__ == "__main__":
    main()
