"""Handing the result of each node of an ONNX model to a recording."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tensorside_client.arrays import Array
from tensorside_client.errors import BadFile
from tensorside_client.recording.names import Globs, chosen
from tensorside_client.recording.onnx_graph import computing_nodes
from tensorside_client.recording.onnx_layers import layers_of
from tensorside_client.recording.onnx_scales import Scale, scales_of
from tensorside_client.recording.onnx_session import Results, Runtime
from tensorside_client.recording.run import Recording
from tensorside_client.results import Quantization


def record_nodes(
    runtime: Runtime, run: Recording, include: Globs | None, exclude: Globs | None
) -> None:
    """The model runs twice. Exposing its nodes keeps ONNX Runtime from fusing them, which could
    hide a fault of a fused kernel, so the outputs come from the model as it is.
    """
    model = _without_weights(runtime.path)
    outputs = [output.name for output in model.graph.output]
    own = runtime.run_as_it_is()

    nodes = computing_nodes(model, runtime.feeds)
    scales = scales_of(nodes)
    layers = layers_of(nodes, runtime.feeds)
    layers = {layer: layers[layer] for layer in chosen(layers, include, exclude)}
    needed = [scales[name] for name in (*layers.values(), *outputs) if name in scales]
    parameter_names = [name for x in needed for name in (x.scale, x.zero_point) if name]
    exposed = runtime.run_exposing(sorted({*layers.values(), *parameter_names} - {*outputs}))
    parameters = {
        name: exposed.values[name]
        for name in parameter_names
        if isinstance(exposed.values.get(name), np.ndarray)
    }

    def keep(add: Callable[..., None], results: Results, name: str, layer: str) -> None:
        if name in results.unreadable:
            run.skipped[layer] = f"a tensor cannot hold ONNX's {results.unreadable[name]}"
        else:
            value = results.values[name]
            add(value, _quantization(value, scales.get(name), parameters))

    for layer, name in layers.items():
        keep(partial(run.add, layer), exposed, name, layer)
    for name in outputs:
        keep(run.add_outputs, own, name, name)


def _quantization(
    value: Any, scale: Scale | None, parameters: Mapping[str, Array]
) -> Quantization | None:
    if scale is None or not isinstance(value, np.ndarray):
        return None
    return scale.quantization(parameters, value)


def _without_weights(path: str) -> onnx.ModelProto:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise BadFile(f"{path} is no ONNX model, or is cut short; export or fetch it again")
    model.graph.ClearField("initializer")
    return onnx.load_from_string(model.SerializeToString())  # only a new message frees their memory
