"""torch tensors to arrays and back. Only calls that deal in torch's objects import this."""

import torch

from tensorside_client.arrays import Array, Values, received_as
from tensorside_client.dtypes import SMALL_FLOATS, dtype_name
from tensorside_client.errors import InvalidRequest, UnsupportedDtype
from tensorside_client.http import Download

# NumPy and torch share no small float, so those cross as integers of their size.
_BITS = {1: "uint8", 2: "int16"}


def from_torch(tensor: torch.Tensor) -> Values:
    """A dense tensor on the CPU is not copied. A quantized one gives its real values."""
    _check_has_values(tensor)
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    name = dtype_name(tensor.dtype)
    try:
        if name not in SMALL_FLOATS:
            return Values(tensor.numpy(force=True))
        size = SMALL_FLOATS[name]
        bits = tensor.cpu().resolve_neg().view(getattr(torch, _BITS[size]))
        return Values(bits.numpy().view(f"V{size}"), name)
    except TypeError:
        raise UnsupportedDtype(
            f"a tensor cannot hold {tensor.dtype}; convert it, or send its view(torch.uint8)"
        ) from None
    except RuntimeError as error:  # a subclass that keeps its values elsewhere, such as a DTensor
        raise InvalidRequest(
            f"torch gives no values for this {type(tensor).__name__}: {error}"
        ) from None


def as_torch(array: Array) -> torch.Tensor:
    """The same memory."""
    name = array.dtype.name
    if name not in SMALL_FLOATS:
        return torch.from_numpy(array)
    return _from_bits(array.view(_BITS[array.itemsize]), name)


def received_torch(download: Download) -> torch.Tensor:
    """The tensor of a `format=raw` response."""
    name = download.header("tensor-dtype")
    if name not in SMALL_FLOATS:
        return torch.from_numpy(received_as(name, download))
    return _from_bits(received_as(_BITS[SMALL_FLOATS[name]], download), name)


def _from_bits(bits: Array, name: str) -> torch.Tensor:
    if not hasattr(torch, name):
        raise UnsupportedDtype(f"torch {torch.__version__} has no {name}; upgrade it")
    return torch.from_numpy(bits).view(getattr(torch, name))


def _check_has_values(tensor: torch.Tensor) -> None:
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        raise InvalidRequest("this tensor has no values: it is on the meta device, or still lazy")
    if tensor.is_nested:
        raise InvalidRequest("a nested tensor has no one shape; send its to_padded_tensor(VALUE)")
    if torch.masked.is_masked_tensor(tensor):
        raise InvalidRequest("a masked tensor would lose its mask; send its to_tensor(VALUE)")
