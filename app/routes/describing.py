"""A stored tensor as its JSON descriptor."""

from app.http.request import Call
from app.http.responses import Answer, json_answer
from core.dtypes import NAMES
from core.quantization import Quantization
from core.storage.entry import Versioned
from core.storage.folder import DataFolder


def descriptor(tensor: Versioned, folder: DataFolder) -> dict[str, object]:
    entry, info = tensor.entry, tensor.entry.info
    return {
        "name": info.name,
        "id": entry.id,
        "dtype": NAMES[info.dtype],
        "shape": info.shape,
        "layout": info.layout,
        "padding": entry.padding,
        "parent": entry.parent and entry.parent.name,
        "origin": entry.parent and entry.parent.origin,
        "quantization": info.quantization and _quantization(info.quantization),
        "strides": info.strides_bytes,
        "offset": info.offset_bytes,
        "size": info.size_bytes,
        "contiguous": info.contiguous,
        "read_only": entry.read_only,
        "version": tensor.version,
        "path": folder.buffer_path(entry.file),
        "shm_key": folder.shm_key(entry.file),
    }


def descriptor_answer(call: Call, tensor: Versioned) -> Answer:
    return json_answer(
        descriptor(tensor, call.service.store.folder), 201 if tensor.created else 200
    )


def _quantization(quantization: Quantization) -> dict[str, object]:
    scales, zero_points, axis = quantization.scales, quantization.zero_points, quantization.axis
    if axis is None:
        return {"scale": scales[0], "zero_point": zero_points[0]}
    return {"scale": scales, "zero_point": zero_points, "axis": axis}
