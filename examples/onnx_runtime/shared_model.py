"""An ONNX Runtime session that reads its inputs from tensorside's buffers and writes into them."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import onnxruntime
from numpy.typing import NDArray

from tensorside_client import Client, errors
from tensorside_client.sharing import Shared, together

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {f"tensor({name})": name for name in ("bool", "float16", *_INTEGERS)}
_DTYPES |= {"tensor(float)": "float32", "tensor(double)": "float64"}


class Unbindable(Exception):
    """A tensor that ONNX Runtime cannot use in place."""


class Port(NamedTuple):
    """An input or output of the model, and the tensor that it needs."""

    name: str
    tensor: str
    dtype: str
    shape: list[int]
    layout: str | None


class SharedModel:
    """Each input and output is the tensor `prefix` + its name. `layout` names those of its rank."""

    def __init__(
        self, session: onnxruntime.InferenceSession, client: Client, prefix: str, layout: str
    ) -> None:
        self._session, self._client = session, client
        self.inputs = [_port(node, prefix, layout) for node in session.get_inputs()]
        self.outputs = [_port(node, prefix, layout) for node in session.get_outputs()]
        self._one_run = threading.Lock()
        self._shared = self._attach_all()

    def run(self) -> dict[str, dict[str, int]]:
        """Gives the versions that it read and made. A run that fails leaves the outputs torn."""
        with self._one_run:
            if any(shared.deleted for shared in self._shared.values()):
                self._shared = self._attach_all()
            inputs = {port.tensor: self._shared[port.tensor] for port in self.inputs}
            outputs = {port.tensor: self._shared[port.tensor] for port in self.outputs}
            reads = [shared.reading() for shared in inputs.values()]
            writes = [shared.writing(whole=True) for shared in outputs.values()]
            with together(*reads, *writes) as arrays:
                self._run_on(arrays[: len(reads)], arrays[len(reads) :])
                return {
                    "inputs": {name: shared.version for name, shared in inputs.items()},
                    "outputs": {name: shared.version + 1 for name, shared in outputs.items()},
                }

    def _run_on(self, inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
        binding = self._session.io_binding()
        for port, array in zip(self.inputs, inputs, strict=True):
            _bind(binding.bind_input, port.name, array)
        for port, array in zip(self.outputs, outputs, strict=True):
            bind_output(binding, port.name, array)
        self._session.run_with_iobinding(binding)

    def _attach_all(self) -> dict[str, Shared]:
        attached = {port.tensor: self._attach(port) for port in self.inputs + self.outputs}
        paths = [attached[port.tensor].descriptor["path"] for port in self.inputs + self.outputs]
        for port in self.outputs:
            if paths.count(attached[port.tensor].descriptor["path"]) > 1:
                raise Unbindable(
                    f"{port.tensor} shares its buffer with another of the model's tensors, so a "
                    "run would wait for its own lock; give each output a buffer of its own"
                )
        return attached

    def _attach(self, port: Port) -> Shared:
        try:
            tensor = self._client.register(
                port.tensor, dtype=port.dtype, shape=port.shape, layout=port.layout
            )
        except errors.Conflict:  # someone registered it otherwise: as a sub-tensor, say
            tensor = self._client[port.tensor]
        shared = tensor.attach()
        found = shared.descriptor
        other_axes = port.layout and found["layout"] not in (None, port.layout)
        if (found["dtype"], found["shape"]) != (port.dtype, port.shape) or other_axes:
            needed = f"{port.dtype} {tuple(port.shape)} {port.layout or ''}".rstrip()
            raise Unbindable(f"the model needs {needed}, not {tensor}; delete that tensor")
        # ONNX Runtime takes an address and no strides. It would compute on the padding, silently.
        if not found["contiguous"]:
            raise Unbindable(
                f"ONNX Runtime needs contiguous memory, which {tensor} is not; delete that tensor"
            )
        return shared


def bind_output(binding: onnxruntime.IOBinding, name: str, array: NDArray[Any]) -> None:
    if not array.flags.writeable:  # over a read-only mapping, the run would end in SIGSEGV
        raise Unbindable(f"the output {name} is read-only; take its array from writing()")
    _bind(binding.bind_output, name, array)


def _bind(bind: Callable[..., None], name: str, array: NDArray[Any]) -> None:
    bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)


def _port(node: onnxruntime.NodeArg, prefix: str, layout: str) -> Port:
    if (dtype := _DTYPES.get(node.type)) is None:
        raise Unbindable(f"{node.name} is a {node.type}; only NumPy's own numbers can be bound")
    if not all(isinstance(length, int) for length in node.shape):
        raise Unbindable(
            f"{node.name} has the shape {node.shape}, but a buffer's is fixed; "
            "give each named axis a length with --axis NAME=LENGTH"
        )
    fits = len(node.shape) == len(layout)
    return Port(node.name, prefix + node.name, dtype, node.shape, layout.upper() if fits else None)
