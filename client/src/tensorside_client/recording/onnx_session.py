"""Running an ONNX model in ONNX Runtime, with arrays of any dtype going in and coming out."""

import ctypes
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from tensorside_client.arrays import Values
from tensorside_client.conversion import as_values
from tensorside_client.dtypes import SMALL_FLOATS
from tensorside_client.errors import TensorsideError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # on by default; this must precede the import

import onnxruntime

# ONNX Runtime gives NumPy none of these, or gives their bits as if they were integers.
_SMALL_FLOATS = {
    "bfloat16": "bfloat16",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float8e8m0": "float8_e8m0fnu",
}
_NUMBERS = {"bool", "float16", "float", "double", "complex64", "complex128"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


class Results(NamedTuple):
    values: dict[str, Any]  # an array, Values, a list of arrays or None, by name
    unreadable: dict[str, str]  # the ONNX type of each other value


class Runtime(NamedTuple):
    path: str
    feeds: dict[str, Any]
    providers: Sequence[Any] | None
    configure: Callable[[Any], object] | None

    def run_as_it_is(self) -> Results:
        return self._run(self.path, self._options())

    def run_exposing(self, names: Iterable[str]) -> Results:
        """With these as further outputs."""
        more = onnx.ModelProto()
        for name in names:
            more.graph.output.add(name=name)
        # Protobuf merges messages that are joined, so the weights need no parsing and no copy.
        with open(self.path, "rb") as file:
            model = file.read() + more.SerializeToString()
        options = self._options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False  # an arena would take up to twice the results' size
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path",
            os.path.dirname(os.path.abspath(self.path)),
        )
        return self._run(model, options)

    def _options(self) -> Any:
        options = onnxruntime.SessionOptions()
        if self.configure is not None:
            self.configure(options)
        return options

    def _run(self, model: str | bytes, options: Any) -> Results:
        session = onnxruntime.InferenceSession(model, options, self.providers)
        plain, small, unreadable = [], {}, {}
        for output in session.get_outputs():
            element = output.type.rstrip(")").rpartition("(")[2]
            if element in _NUMBERS:
                plain.append(output.name)
            elif element in _SMALL_FLOATS and output.type.startswith("tensor"):
                small[output.name] = _SMALL_FLOATS[element]
            else:
                unreadable[output.name] = output.type
        values: dict[str, Any] = {}
        if plain:
            values |= zip(plain, session.run(plain, self.feeds), strict=True)
        if small:
            results = session.run_with_ort_values(list(small), self.feeds)
            values |= zip(small, map(_bits, results, small.values()), strict=True)
        return Results(values, unreadable)


def feeds_of(feeds: Mapping[str, Any]) -> dict[str, Any]:
    converted = {}
    for name, data in feeds.items():
        try:
            converted[name] = _feed(data)
        except TensorsideError as error:
            error.args = (f"input {name!r}: {error.cause}",)
            raise
    return converted


def _feed(data: Any) -> Any:
    is_text = isinstance(data, np.ndarray) and data.dtype.kind in "OSU"
    if is_text or isinstance(data, list | onnxruntime.OrtValue):
        return data  # ONNX Runtime knows from the model whether a list is a sequence or a tensor
    array, small_float = as_values(data)
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    if small_float is None:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    element = next(key for key, name in _SMALL_FLOATS.items() if name == small_float)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
        array.view(f"u{array.itemsize}"), onnx.TensorProto.DataType.Value(element.upper())
    )


def _bits(result: Any, dtype: str) -> Values:
    memory = ctypes.string_at(result.data_ptr(), result.tensor_size_in_bytes())
    return Values(np.frombuffer(memory, f"V{SMALL_FLOATS[dtype]}").reshape(result.shape()), dtype)
