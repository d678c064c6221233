"""Writing a few rows into a large file on a disk.

Linux caches a file in folios of up to 2 MiB. A store through a mapping sends its whole folio to the
disk, where pwrite sends only the blocks that it touched: for 1,000 rows, 400 MB against 5.
"""

import math

import numpy as np

from core.dtypes import Array, as_bytes
from core.storage import disk
from core.tensor import TensorInfo

_BYTES_A_CALL = 16 << 10  # what a disk writes in the time of one system call
_FEW_CALLS = 64
_MOST_CALLS = 1 << 20  # each has its offset in memory


def is_sparse(target: TensorInfo, index: Array) -> bool:
    """Whether a call for each run of bytes costs less than writing the whole tensor back."""
    axes, points = index.shape
    calls: int = points * math.prod(target.shape[axes : _first_dense_axis(target, axes)])
    return calls <= max(_FEW_CALLS, min(target.span_bytes // _BYTES_A_CALL, _MOST_CALLS))


def write_points(fd: int, target: TensorInfo, index: Array, values: Array) -> None:
    """As `core.blocks.put_points`. `values` is contiguous, and in the tensor's dtype."""
    axes, dense_from = len(index), _first_dense_axis(target, len(index))
    offsets = target.offset_bytes + np.array(target.strides_bytes[:axes], np.int64) @ index
    for axis in range(axes, dense_from):
        offsets = np.add.outer(offsets, np.arange(target.shape[axis]) * target.strides_bytes[axis])
    data, run_bytes = as_bytes(values), math.prod(target.shape[dense_from:]) * values.itemsize
    for number, offset in enumerate(offsets.flat):
        disk.write_at(fd, data[number * run_bytes : (number + 1) * run_bytes], int(offset))


def _first_dense_axis(target: TensorInfo, axes: int) -> int:
    """From this axis on, the elements at one point follow each other with no gap."""
    run_bytes = target.dtype.itemsize
    for axis in reversed(range(axes, len(target.shape))):
        if target.shape[axis] > 1 and target.strides_bytes[axis] != run_bytes:
            return axis + 1
        run_bytes *= target.shape[axis]
    return axes
