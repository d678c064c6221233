"""Tensors in buffers: describe one, load a .npy file into it, read it. No web framework needed."""

from core.definition import define, sub_tensor
from core.errors import TensorError
from core.loader import NumPyBinLoader
from core.quantization import Quantization
from core.reader import Reader, View
from core.selection import Selection
from core.tensor import TensorInfo

__all__ = [
    "NumPyBinLoader",
    "Quantization",
    "Reader",
    "Selection",
    "TensorError",
    "TensorInfo",
    "View",
    "define",
    "sub_tensor",
]
